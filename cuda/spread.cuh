// Products in Fr by a factor that is known ahead: 82 multiplications, where Montgomery's takes 112.
//
// The factor w is spread into W[j] = w 2^(64 j + 96) mod r. Each 64-bit limb of x then meets its own W[j] at
// the same place, and the sum is so short that three words of reduction are enough.
#pragma once
#include "field.cuh"

// A factor whose four parts lie `stride` apart.
struct Spread {
    const Fr* parts;
    u32 stride;
};

INLINE Fr operator*(const Fr& x, Spread factor) {
    // As in Products, pairs start at even words in one part and at odd words in the other. The carries out of
    // word 7 of the first wait in `late`, since they would run through a pair.
    u32 part[2][11] = {}, late = 0;
    const auto chain = [&](int at, const u32* a, int first, u32 b, bool in) {
        UNROLL for (int j = first; j < 8; j += 2) {
            u32* pair = part[(at + j) & 1] + at + j;
            multiply_add(pair[0], pair[1], a[j], b, in || j > first);
        }
        const int end = at + 8 + first % 2;
        if (end == 8) late = add_carry(late, 0, true);
        else if (end < 11) part[end & 1][end] = add_carry(part[end & 1][end], 0, true);
    };
    UNROLL for (int j = 0; j < 4; j++) {
        const Fr w = factor.parts[j * factor.stride];
        UNROLL for (int i = 0; i < 4; i++) chain(i / 2, w.w, i % 2, x.w[2 * j + i / 2], false);
    }

    // As in clear_word, with the carry that gathering the word leaves.
    UNROLL for (int at = 0; at < 3; at++) {
        u32 *even = part[at & 1] + at, *odd = part[~at & 1] + at;
        const u32 low = at ? add_carry(even[0], odd[0], false) : even[0], m = opaque(-low);
        odd[1] = add_carry(odd[1], low, at > 0);
        odd[2] = add_carry(odd[2], low ? ~low : 0, true);
        chain(at, ScalarPrime::modulus().w, 3, m, true);
        add_carry(low, m, false);
        even[1] = add_carry(even[1], 0, true);
        chain(at, ScalarPrime::modulus().w, 2, m, true);
    }
    UNROLL for (int i = 8; i < 11; i++) part[0][i] = add_carry(part[0][i], i == 8 ? late : 0, i > 8);
    Fr out;
    add_words<8>(out.w, part[0] + 3, part[1] + 3);
    // It is below r (1 + 2^-30), so it is seldom out of range.
    if (out.w[7] >= ScalarPrime::modulus().w[7]) out = out.reduced();
    return out;
}
