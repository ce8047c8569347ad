// The part of CUDA C++ that the kernels use, for a host compiler. driver.cpp runs the threads.
#pragma once
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <functional>
#include <tuple>
#include <utility>

#define INLINE inline __attribute__((always_inline))
#define CONSTANT constexpr
#define CALLED __attribute__((noinline, unused))
#define UNROLL _Pragma("GCC unroll 24")
#define NO_UNROLL
// One block runs at a time.
#define __shared__ static
#define __device__

struct alignas(8) uint2 {
    u32 x, y;
};
struct alignas(16) uint4 {
    u32 x, y, z, w;
};
struct Place {
    u32 x, y;
};
inline Place threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

inline void* dynamic_shared;
inline size_t dynamic_shared_bytes;
// How many each thread of the block has made.
inline u32 exchanges[1024];

struct Kernel {
    u32 most_threads;
    // Copies the arguments, and gives what each thread runs.
    std::function<void()> (*bind)(void** arguments);
};

// Makes a kernel known by name.
bool enrol(const char* name, Kernel kernel);

template <auto KERNEL> struct Adapter;
template <class... Arguments, void (*KERNEL)(Arguments...)> struct Adapter<KERNEL> {
    template <size_t... I> static auto copy(void** arguments, std::index_sequence<I...>) {
        return std::tuple(*static_cast<Arguments*>(arguments[I])...);
    }
    static std::function<void()> bind(void** arguments) {
        return [copies = copy(arguments, std::index_sequence_for<Arguments...>())] { std::apply(KERNEL, copies); };
    }
};

} // namespace emulator

#define QUOTED(name) #name
#define JOINED(a, b) a##b
#define KERNEL(threads, blocks, name, ...)                                                                  \
    static void name(__VA_ARGS__);                                                                          \
    static const bool JOINED(name, _enrolled) =                                                             \
        emulator::enrol(QUOTED(name), {threads, emulator::Adapter<name>::bind});                            \
    static void name(__VA_ARGS__)

template <class T> T* dynamic_shared(size_t bytes = sizeof(T)) {
    if (bytes > emulator::dynamic_shared_bytes) abort();
    return static_cast<T*>(emulator::dynamic_shared);
}

void __syncthreads();

// Every thread of the block must make these calls, which the kernels do.
inline void __syncwarp() { __syncthreads(); }

namespace emulator {

struct Offer {
    u32 w[6];
};

// What each lane of this warp offers. Calls alternate between two buffers, so that a thread which runs ahead to the next
// one overwrites nothing that is still to be read.
inline const Offer* exchange(const Offer& own) {
    static Offer offers[2][1024];
    Offer* buffer = offers[exchanges[threadIdx.x]++ % 2];
    buffer[threadIdx.x] = own;
    __syncthreads();
    return buffer + threadIdx.x / 32 * 32;
}

} // namespace emulator

inline u32 __shfl_up_sync(u32, u32 value, u32 step) {
    const emulator::Offer* lanes = emulator::exchange({{value}});
    return threadIdx.x % 32 >= step ? lanes[threadIdx.x % 32 - step].w[0] : value;
}

// It answers for the whole block, since all of its threads must make the same calls here.
inline bool any_lane(bool holds) {
    const emulator::Offer* all = emulator::exchange({{holds}}) - threadIdx.x / 32 * 32;
    return std::any_of(all, all + blockDim.x, [](const emulator::Offer& offer) { return offer.w[0]; });
}

using std::max;
using std::min;
inline u64 atomicAdd(unsigned long long* at, u64 value) { return std::exchange(*at, *at + value); }
inline u32 atomicCAS(u32* at, u32 expected, u32 value) { return std::exchange(*at, *at == expected ? value : *at); }
inline u32 atomicAdd(u32* at, u32 value) { return std::exchange(*at, *at + value); }
inline u32 atomicMin(u32* at, u32 value) { return std::exchange(*at, min(*at, value)); }
inline u32 atomicMax(u32* at, u32 value) { return std::exchange(*at, std::max(*at, value)); }
inline u32 __popcll(u64 x) { return __builtin_popcountll(x); }
inline int __clz(u32 x) { return x ? __builtin_clz(x) : 32; }
inline u32 __umulhi(u32 a, u32 b) { return u32(u64(a) * b >> 32); }
inline int __ffs(u32 x) { return __builtin_ffs(x); }
inline u32 __funnelshift_r(u32 low, u32 high, u32 shift) { return u32((u64(high) << 32 | low) >> shift % 32); }

inline u32 __byte_perm(u32 low, u32 high, u32 selector) {
    u32 out = 0;
    for (int i = 0; i < 4; i++) out |= u32((u64(high) << 32 | low) >> (selector >> 4 * i & 7) * 8 & 255) << 8 * i;
    return out;
}

inline u32 __brev(u32 x) {
    u32 out = 0;
    for (int i = 0; i < 32; i++) out |= (x >> i & 1) << (31 - i);
    return out;
}
