// A prefix sum over the threads of a block.
#pragma once
#include "platform.cuh"

struct Scanned {
    u32 before, total;
};

// Every thread of the block must call it. It is also a barrier.
template <int THREADS> INLINE Scanned block_scan(u32 value) {
    __shared__ u32 warp_totals[THREADS / 32];
    const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    u32 through = value;
    UNROLL for (u32 step = 1; step < 32; step *= 2) {
        const u32 below = __shfl_up_sync(0xffffffff, through, step);
        if (lane >= step) through += below;
    }
    if (lane == 31) warp_totals[warp] = through;
    __syncthreads();
    Scanned out = {through - value, 0};
    UNROLL for (u32 other = 0; other < THREADS / 32; other++) {
        out.total += warp_totals[other];
        if (other < warp) out.before += warp_totals[other];
    }
    __syncthreads();
    return out;
}
