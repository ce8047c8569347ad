// Unsigned integers of several 32-bit words, least significant first.
#pragma once
#include "carry.cuh"

template <int N> struct Words {
    u32 w[N];
};

// out = a + b over N words. The carry stays in the flag.
template <int N> INLINE void add_words(u32* out, const u32* a, const u32* b) {
    UNROLL for (int i = 0; i < N; i++) out[i] = add_carry(a[i], b[i], i > 0);
}

// out = a - b over N words. The borrow stays in the flag.
template <int N> INLINE void sub_words(u32* out, const u32* a, const u32* b) {
    UNROLL for (int i = 0; i < N; i++) out[i] = sub_borrow(a[i], b[i], i > 0);
}

// The flag after an addition, as 0 or 1.
INLINE u32 carried() { return add_carry(0, 0, true); }

// The flag after a subtraction, as 0 or all ones.
INLINE u32 borrowed() { return sub_borrow(0, 0, true); }

// A sum of products of N-word numbers and single words.
//
// The multiplier adds a 64-bit product to an aligned pair of registers in one instruction. So products
// that start at an even word and at an odd word are summed apart, and the two sums meet at the end.
template <int N> struct Products {
    // Both are indexed by the word's place in the whole sum.
    u32 part[2][2 * N] = {};

    // Adds a[from..N) * b at word `at`. Rows must come in order of `at`. The chain of odd words of `a`
    // takes the flag if `in`, and cannot overflow, since its top pair holds little more than a carry.
    INLINE void row(int at, const u32* a, u32 b, bool in = false, int from = 0) {
        u32 *even = part[at & 1] + at, *odd = part[~at & 1] + at;
        const int first_odd = from | 1, first_even = (from + 1) & ~1;
        UNROLL for (int j = 1; j < N; j += 2)
            if (j >= first_odd) multiply_add(odd[j], odd[j + 1], a[j], b, in || j > first_odd);
        UNROLL for (int j = 0; j < N; j += 2)
            if (j >= first_even) multiply_add(even[j], even[j + 1], a[j], b, j > first_even);
        if (first_even < N) even[N] = add_carry(even[N], 0, true);
    }

    // Gathers word `at` into the part whose pairs start there. The carry stays in the flag, for `row`.
    INLINE u32 gather(int at) { return part[at & 1][at] = add_carry(part[0][at], part[1][at], false); }

    // Words [from, from + M) of the sum, given that no carry comes from below.
    template <int M> INLINE void total(u32* out, int from) { add_words<M>(out, part[0] + from, part[1] + from); }
};

// out[0..2N) = a * b, by N^2 products.
template <int N> INLINE void multiply_plainly(u32* out, const u32* a, const u32* b) {
    Products<N> sum;
    UNROLL for (int i = 0; i < N; i++) sum.row(i, a, b[i]);
    out[0] = sum.part[0][0];
    sum.template total<2 * N - 1>(out + 1, 1);
}

// out[0..2N) = a * b, by Karatsuba's three half products. The multiplier is the scarcer unit, but the
// extra sums cost most of what is saved: an H100 gains up to 5%.
template <int N> INLINE void multiply_wide(u32* out, const u32* a, const u32* b) {
    constexpr int H = N / 2;
    u32 sum_a[H], sum_b[H], middle[N + 1];
    add_words<H>(sum_a, a, a + H);
    const u32 over_a = carried();
    add_words<H>(sum_b, b, b + H);
    const u32 over_b = carried();
    multiply_plainly<H>(middle, sum_a, sum_b);
    middle[N] = over_a & over_b;
    static_assert(H == 6);
    add_six_if(over_a, middle + H, sum_b), add_six_if(over_b, middle + H, sum_a);

    UNROLL for (int half = 0; half < 2; half++) {
        multiply_plainly<H>(out + half * N, a + half * H, b + half * H);
        sub_words<N>(middle, middle, out + half * N);
        middle[N] = sub_borrow(middle[N], 0, true);
    }
    UNROLL for (int i = 0; i < N + H; i++) out[H + i] = add_carry(out[H + i], i <= N ? middle[i] : 0, i > 0);
}

// out[0..2N) = a * a, by N (N + 1) / 2 products.
template <int N> INLINE void square_wide(u32* out, const u32* a) {
    Products<N> sum;
    UNROLL for (int i = 0; i < N - 1; i++) sum.row(i, a, a[i], false, i + 1);
    out[0] = 0;
    sum.template total<2 * N - 1>(out + 1, 1);
    add_words<2 * N - 1>(out + 1, out + 1, out + 1);
    UNROLL for (int i = 0; i < N; i++) multiply_add(out[2 * i], out[2 * i + 1], a[i], a[i], i > 0);
}
