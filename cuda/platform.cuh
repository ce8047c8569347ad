// What lets the same source build with nvcc and, for tests, with a host compiler.
#pragma once
#include <stddef.h>
#include <stdint.h>

using u32 = uint32_t;
using u64 = uint64_t;
using i32 = int32_t;
using i64 = int64_t;

#ifdef __CUDACC__
#define INLINE __device__ __forceinline__
// The compiler may also call it, to fill a table.
#define CONSTANT __host__ __device__ __forceinline__ constexpr
// One copy of the function, so that big formulas compile quickly and fit the instruction cache.
#define CALLED __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
// `threads` a block, with few enough registers that `blocks` of them share a multiprocessor.
#define KERNEL(threads, blocks, name, ...) \
    extern "C" __global__ void __launch_bounds__(threads, blocks) name(__VA_ARGS__)
// The shared memory that the launch has asked for. The emulator checks that it has so many bytes.
template <class T> INLINE T* dynamic_shared(size_t = sizeof(T)) {
    extern __shared__ uint4 shared_bytes[];
    return reinterpret_cast<T*>(shared_bytes);
}
// Whether this holds for some lane of the warp. All lanes must ask together.
INLINE bool any_lane(bool holds) { return __any_sync(0xffffffff, holds); }
#else
#include "host/threads.h"
#endif

// Marks a list entry or a destination that is not there.
constexpr u32 NONE = 0xffffffff;

INLINE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// The low `bits` bits of `x`, mirrored.
INLINE u32 reverse_bits(u32 x, u32 bits) { return bits ? __brev(x) >> (32 - bits) : 0; }
