// The tensor cores' products of byte matrices, in inline PTX, and a portable twin of each instruction.
//
// A warp holds each matrix together. Lane 4 g + t has parts of rows g and g + 8 of the left factor and of the result, and
// of column g of the right factor. A word of a factor is four neighbouring terms of a sum. All lanes make every call.
#pragma once
#include "carry.cuh"

#ifdef __CUDACC__

// sums += left * right over 16 terms. `left` has word t of both rows, and `right` that of the column. `sums` has
// columns 2 t and 2 t + 1 of one row, and then of the other.
INLINE void multiply_16(u32* sums, const u32* left, u32 right) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k16.row.col.s32.u8.u8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3]) : "r"(left[0]), "r"(left[1]), "r"(right));
#else
    UNROLL for (int i = 0; i < 2; i++)
        asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.u8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+r"(sums[2 * i]), "+r"(sums[2 * i + 1]) : "r"(left[i]), "r"(right));
#endif
}

// The same over 32 terms: words 4 + t follow.
INLINE void multiply_32(u32* sums, const u32* left, const u32* right) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
#else
    multiply_16(sums, left, right[0]), multiply_16(sums, left + 2, right[1]);
#endif
}

// Four words of shared memory. Unlike a pointer, it is still known to be there after it is passed to a function.
struct Cell {
    u32 address;

    // Hidden, so that it stays in a register instead of being worked out at each use.
    INLINE explicit Cell(uint4* place) : address(opaque(__cvta_generic_to_shared(place))) {}

    INLINE void write(u32 offset, const u32* w) const {
        asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};"
                     : : "r"(address + 16 * offset), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
    }
    INLINE void read(u32 offset, u32* w) const {
        asm volatile("ld.shared.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(address + 16 * offset) : "memory");
    }
    // Word i is word t of the cell of lane 8 i + g.
    INLINE void read_rows(u32 offset, u32* w) const {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "r"(address + 16 * offset) : "memory");
    }
};

#else

template <int WORDS> void multiply_terms(u32* sums, const u32* left, const u32* right) {
    emulator::Offer own = {};
    for (int i = 0; i < WORDS; i++) own.w[i] = left[2 * i], own.w[2 + i] = left[2 * i + 1], own.w[4 + i] = right[i];
    const emulator::Offer* lanes = emulator::exchange(own);
    // Both rows, and both columns.
    uint8_t terms[4][16 * WORDS];
    UNROLL for (u32 t = 0; t < 4; t++)
        UNROLL for (u32 i = 0; i < 2; i++) {
            memcpy(terms[i] + 4 * WORDS * t, lanes[(threadIdx.x & 28) + t].w + 2 * i, 4 * WORDS);
            memcpy(terms[2 + i] + 4 * WORDS * t, lanes[threadIdx.x % 4 * 8 + 4 * i + t].w + 4, 4 * WORDS);
        }
    for (u32 i = 0; i < 4; i++) {
        u32 sum = 0;
        for (u32 k = 0; k < 16 * WORDS; k++) sum += terms[i / 2][k] * terms[2 + i % 2][k];
        sums[i] += sum;
    }
}

inline void multiply_16(u32* sums, const u32* left, u32 right) { multiply_terms<1>(sums, left, &right); }

inline void multiply_32(u32* sums, const u32* left, const u32* right) { multiply_terms<2>(sums, left, right); }

struct Cell {
    uint4* place;

    explicit Cell(uint4* place) : place(place) {}

    void write(u32 offset, const u32* w) const { memcpy(place + offset, w, 16); }
    void read(u32 offset, u32* w) const { memcpy(w, place + offset, 16); }
    void read_rows(u32 offset, u32* w) const {
        emulator::Offer own = {};
        read(offset, own.w);
        const emulator::Offer* lanes = emulator::exchange(own);
        for (u32 i = 0; i < 4; i++) w[i] = lanes[8 * i + threadIdx.x % 32 / 4].w[threadIdx.x % 4];
    }
};

#endif

// The N + 1 words of a number that is given in base 256 by 4 N sums, each below 2^23.
template <int N> INLINE void carry_bytes(u32* words, const u32* sums) {
    u32 even[N], odd[N];
    UNROLL for (int i = 0; i < N; i++) even[i] = sums[4 * i] + (sums[4 * i + 1] << 8), odd[i] = sums[4 * i + 2] + (sums[4 * i + 3] << 8);
    words[0] = add_carry(even[0], odd[0] << 16, false);
    UNROLL for (int i = 1; i < N; i++) words[i] = add_carry(even[i], __funnelshift_r(odd[i - 1], odd[i], 16), true);
    words[N] = add_carry(0, odd[N - 1] >> 16, true);
}
