// The numbers on which the kernels and the host must agree. The build makes a Rust constant of each.
#pragma once
#include "platform.cuh"

// rows.cu: longer rows get a warp each.
constexpr u32 LONG_ROW = 96;
constexpr u32 ROW_THREADS = 128;

// ntt.cu: a block works on a tile.
constexpr u32 NTT_TILE_BITS = 10;
constexpr u32 NTT_TILE = 1 << NTT_TILE_BITS;
// What `ntt_combine` makes of a value v and a kept value k: v + k, v * k, or k * power - v.
constexpr u32 COMBINE_ADD = 0;
constexpr u32 COMBINE_MULTIPLY = 1;
constexpr u32 COMBINE_UNWRAP = 2;

// ntt_matrix.cu: the stages of a pass, and a block's shared memory.
constexpr u32 MATRIX_STAGES = 6;
constexpr u32 MATRIX_BYTES = 147456;

// sort.cu: the scalars that a block reads at a time, and the shared memory that it has without asking, in either pass.
constexpr u32 SORT_TILE = 8192;
constexpr u32 COARSE_BYTES = 8448;
constexpr u32 FINE_BYTES = 16640;
// The most buckets in a bin, and the most bins in a window.
constexpr u32 MOST_FINE_BITS = 12;
constexpr u32 MOST_COARSE_BITS = 11;

// accumulate.cuh: a block's threads times the bytes of a coordinate. Two blocks fit 100 KiB of shared memory.
constexpr u32 ADD_BLOCK_BYTES = 128 * 48;
// The dynamic shared memory of a batch-affine warp.
constexpr u32 AFFINE_WARP_BYTES = 2176;
// What a batch-affine run keeps from step to step.
constexpr u32 G1_KEPT_BYTES = 96;
constexpr u32 G2_KEPT_BYTES = 288;
// merge.cu: the number of the first point that is a sum of others.
constexpr u32 FIRST_MERGED = 1 << 30;
// reduce.cuh: the pieces of a bucket that one thread folds in the end. It is a power of 4.
constexpr u32 LAST_PIECES = 16;
// The points that share an inversion in `to_affine`.
constexpr u32 AFFINE_BATCH = 16;


// g1_fft.cu: a twiddle is the product of two entries, for so many low bits of its exponent and for the others.
constexpr u32 GROUP_TABLE_BITS = 16;
