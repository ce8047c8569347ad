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

// sort.cu: the scalars that a block reads at a time, and the shared memory that it has without asking.
constexpr u32 SORT_TILE = 8192;
constexpr u32 TALLY_BYTES = 8448;

// accumulate.cuh: a block's threads times the bytes of a coordinate. Their operands fill 48 KiB of shared memory.
constexpr u32 ADD_BLOCK_BYTES = 128 * 48;
// warp.cuh: the shared memory through which a warp reaches the tensor cores.
constexpr u32 EXCHANGE_BYTES = 2176;

// g1_fft.cu: a twiddle is the product of two entries, for so many low bits of its exponent and for the others.
constexpr u32 GROUP_TABLE_BITS = 16;
