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
// One copy of the function, so that big formulas compile quickly and fit the instruction cache.
#define CALLED __device__ __noinline__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
// `threads` a block, with few enough registers that `blocks` of them share a multiprocessor.
#define KERNEL(threads, blocks, name, ...) \
    extern "C" __global__ void __launch_bounds__(threads, blocks) name(__VA_ARGS__)
#define DYNAMIC_SHARED(type, name)          \
    extern __shared__ uint4 shared_bytes[]; \
    type& name = *reinterpret_cast<type*>(shared_bytes)
#else
#include "host/threads.h"
#endif

// Marks a list entry or a destination that is not there.
constexpr u32 NONE = 0xffffffff;

INLINE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

// The low `bits` bits of `x`, mirrored.
INLINE u32 reverse_bits(u32 x, u32 bits) { return bits ? __brev(x) >> (32 - bits) : 0; }
