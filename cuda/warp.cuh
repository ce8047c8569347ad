// Products in Fp and Fp2 that all lanes of a warp make at once, with the reduction on the tensor cores.
//
// More than half of a product's multiplications are those of its reduction, by constants. But the low half of a wide
// product only counts modulo p: its byte j stands for 256^j / 2^352. Those numbers are the rows of a matrix of bytes,
// whose product with the low halves leaves one word of Montgomery's reduction to do, instead of twelve.
#pragma once
#include "fp2.cuh"
#include "matrix.cuh"

// The matrix, as the lanes hold it: six tiles of 8 columns for the first 32 rows, and then for the other 16.
struct Reducer {
    u32 w[18][32] = {};

    CONSTANT Reducer() {
        Words<12> row = {{1 << 24}};
        for (int byte = 47; byte >= 0; byte--) {
            // The columns are so ordered that a lane gets 12 neighbouring sums.
            for (int column = 0; column < 48; column++) {
                const int tile = column % 12 / 2, lane = column / 12 * 8 + column % 2 * 4 + byte / 4 % 4;
                w[byte < 32 ? 2 * tile + byte / 16 : 12 + tile][lane] |= (row.w[column / 4] >> column % 4 * 8 & 255) << byte % 4 * 8;
            }
            // Divides the row by 256.
            const u64 multiple = row.w[0] * BasePrime::NEG_INVERSE & 255;
            u64 carry = 0;
            for (int i = 0; i < 12; i++) {
                carry += row.w[i] + multiple * BasePrime::modulus().w[i];
                if (i) row.w[i - 1] |= u32(carry) << 24;
                row.w[i] = u32(carry) >> 8, carry >>= 32;
            }
            row.w[11] |= u32(carry) << 24;
        }
    }
};

static __device__ constexpr Reducer REDUCER;

// What a lane needs for these products. It stays in registers.
class Warp {
    // Two more cells than lanes, so that neither way of writing them meets a bank twice.
    static constexpr u32 LINE = 34;
    Cell own, rows, quarters;
    u32 matrix[18];

  public:
    // Through which the lanes pass their numbers to the tensor cores, and back.
    using Exchange = uint4[4][LINE];

    INLINE explicit Warp(Exchange& cells, u32 lane = threadIdx.x % 32)
        : own(&cells[0][lane]), rows(&cells[lane / 16][lane % 16]), quarters(&cells[lane % 4][lane / 4]) {
        UNROLL for (int i = 0; i < 18; i++) matrix[i] = REDUCER.w[i][lane];
    }

    // Divides by R. That leaves less than wide / R + 1.0001 p, so below 2 p for any product here.
    INLINE Fp reduce_loosely(const FpWide& wide) const {
#ifndef __CUDACC__
        // The twins are a hundred times as slow, so the emulator takes a sample: the same in all threads of a block.
        static u32 calls[2048];
        if (calls[blockDim.x + threadIdx.x]++ % 127) return wide.reduce_loosely();
#endif
        UNROLL for (int i = 0; i < 3; i++) own.write(i * LINE, wide.w + 4 * i);
        __syncwarp();
        u32 left[12];
        rows.read_rows(0, left), rows.read_rows(16, left + 4), own.read_rows(2 * LINE, left + 8);
        __syncwarp();
        UNROLL for (int half = 0; half < 2; half++) {
            u32 sums[2][12];
            UNROLL for (int tile = 0; tile < 6; tile++) {
                u32 four[4] = {};
                multiply_32(four, left + 4 * half, matrix + 2 * tile), multiply_16(four, left + 8 + 2 * half, matrix[12 + tile]);
                UNROLL for (int i = 0; i < 4; i++) sums[i / 2][2 * tile + i % 2] = four[i];
            }
            UNROLL for (int row = 0; row < 2; row++) {
                u32 words[4];
                carry_bytes<3>(words, sums[row]);
                quarters.write(16 * half + 8 * row, words);
            }
        }
        __syncwarp();

        // Each quarter has three words, and a fourth that overlaps the next.
        u32 got[4][4];
        UNROLL for (int i = 0; i < 4; i++) own.read(i * LINE, got[i]);
        Products<12> sum;
        UNROLL for (int i = 0; i < 12; i++) sum.part[0][i] = got[i / 3][i % 3], sum.part[1][i + 1] = wide.w[12 + i];
        UNROLL for (int i = 3; i <= 12; i++) sum.part[0][i] = add_carry(sum.part[0][i], i % 3 ? 0 : got[i / 3 - 1][3], i > 3);
        sum.row(0, BasePrime::modulus().w, got[0][0] * BasePrime::NEG_INVERSE);
        Fp out;
        sum.total<12>(out.w, 1);
        return out;
    }
};

// As their namesakes in field.cuh and fp2.cuh.
static CALLED Fp loose_product(Warp warp, Fp a, Fp b) { return warp.reduce_loosely(FpWide::product(a, b)); }

static CALLED Fp loose_square(Warp warp, Fp a) {
    FpWide wide;
    square_wide<12>(wide.w, a.w);
    return warp.reduce_loosely(wide);
}

static INLINE Fp square(const Warp& warp, const Fp& a) { return tightened(loose_square(warp, a)); }

// In Fp2 they are made of calls of the one above. A copy of its own would save a reduction, but is a tenth slower: the
// loop no longer fits the instruction cache.
static INLINE Fp2 loose_product(const Warp& warp, const Fp2& a, const Fp2& b) {
    const Fp re = tightened(loose_product(warp, a.re, b.re)), im = tightened(loose_product(warp, a.im, b.im));
    Fp sum_a, sum_b;
    add_words<12>(sum_a.w, a.re.w, a.im.w), add_words<12>(sum_b.w, b.re.w, b.im.w);
    return {re - im, tightened(loose_product(warp, sum_a, sum_b)) - re - im};
}

static INLINE Fp2 loose_square(const Warp& warp, const Fp2& a) {
    return {tightened(loose_product(warp, a.re + a.im, a.re - a.im)), tightened(loose_product(warp, a.re + a.re, a.im))};
}

// re^2 + im^2.
static CALLED Fp loose_norm(Warp warp, Fp2 a) {
    FpWide sum, other;
    square_wide<12>(sum.w, a.re.w), square_wide<12>(other.w, a.im.w);
    add_words<24>(sum.w, sum.w, other.w);
    return warp.reduce_loosely(sum);
}
