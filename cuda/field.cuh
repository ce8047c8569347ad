// The prime fields, in Montgomery form. Every element is fully reduced, so equal values have equal words.
//
// Products in Fp are called, not inlined: a loop with six copies of one runs slower, and compiles slowly.
#pragma once
#include "constants.cuh"

template <class Prime> struct alignas(16) Field {
    static constexpr int N = Prime::N;
    u32 w[N];

    static INLINE Field from(const Words<N>& words) {
        Field out;
        UNROLL for (int i = 0; i < N; i++) out.w[i] = words.w[i];
        return out;
    }
    static INLINE Field zero() { return {}; }
    static INLINE Field one() { return from(Prime::r()); }

    INLINE bool is_zero() const { return *this == zero(); }

    INLINE bool operator==(const Field& other) const {
        u32 differ = 0;
        UNROLL for (int i = 0; i < N; i++) differ |= w[i] ^ other.w[i];
        return differ == 0;
    }

    // Brings words that are below twice the modulus into range.
    INLINE Field reduced() const {
        Field out;
        sub_words<N>(out.w, w, Prime::modulus().w);
        const bool below = borrowed();
        UNROLL for (int i = 0; i < N; i++) out.w[i] = below ? w[i] : out.w[i];
        return out;
    }

    // Both moduli leave the top bit free, so the sum cannot carry.
    INLINE Field operator+(const Field& other) const {
        Field sum;
        add_words<N>(sum.w, w, other.w);
        return sum.reduced();
    }

    INLINE Field operator-(const Field& other) const {
        Field difference;
        sub_words<N>(difference.w, w, other.w);
        if (borrowed()) add_words<N>(difference.w, difference.w, Prime::modulus().w);
        return difference;
    }

    INLINE Field operator-() const { return zero() - *this; }

    // The negative of an element that is not zero.
    INLINE Field flipped() const {
        Field out;
        sub_words<N>(out.w, Prime::modulus().w, w);
        return out;
    }

    // Equal elements have equal samples, and zero's is 0. Others seldom do, so it makes a cheap first test.
    INLINE u32 sample() const { return w[0]; }
};

using Fp = Field<BasePrime>;
using Fr = Field<ScalarPrime>;

// A product in Fp before its reduction. It stays below p R.
struct FpWide {
    u32 w[24];

    static INLINE FpWide product(const Fp& a, const Fp& b) {
        FpWide out;
        multiply_wide<12>(out.w, a.w, b.w);
        return out;
    }

    // Of products of reduced elements. Adding 2^381 p keeps it positive, and below p R / 4.
    INLINE FpWide operator-(const FpWide& other) const {
        const Words<12> p = BasePrime::modulus();
        FpWide out;
        sub_words<24>(out.w, w, other.w);
        UNROLL for (int i = 0; i <= 12; i++)
            out.w[11 + i] = add_carry(out.w[11 + i], (i < 12 ? p.w[i] << 29 : 0) | (i ? p.w[i - 1] >> 3 : 0), i > 0);
        return out;
    }

    // Divides by R, which leaves less than 2 p. Each high word joins the sum when a row first reaches it.
    INLINE Fp reduce_loosely() const {
        Products<12> sum;
        UNROLL for (int i = 0; i < 12; i++) sum.part[0][i] = w[i];
        UNROLL for (int i = 0; i < 12; i++) {
            const u32 low = i ? sum.gather(i) : w[0];
            sum.part[i & 1][12 + i] = w[12 + i];
            sum.row(i, BasePrime::modulus().w, low * BasePrime::NEG_INVERSE, i > 0);
            if (i < 11) sum.part[i & 1][13 + i] = carried();
        }
        Fp out;
        sum.total<12>(out.w, 12);
        return out;
    }

    INLINE Fp reduce() const { return reduce_loosely().reduced(); }
};

// A product that is only below 2 p, and so may only be multiplied further or `tightened`. Its factors may
// be such products too, since 4 p^2 is below p R.
static CALLED Fp loose_product(Fp a, Fp b) { return FpWide::product(a, b).reduce_loosely(); }

INLINE Fp tightened(const Fp& loose) { return loose.reduced(); }

INLINE bool may_be_loose(const Fp& a) { return a.w[11] >= BasePrime::modulus().w[11]; }

// A loose product is at most a little above p, so that it is seldom still loose after a subtraction.
INLINE Fp tight_difference(const Fp& loose, const Fp& other) {
    Fp difference = loose - other;
    if (may_be_loose(difference)) difference = tightened(difference);
    return difference;
}

static INLINE Fp operator*(const Fp& a, const Fp& b) { return tightened(loose_product(a, b)); }

static CALLED Fp square(Fp a) {
    FpWide wide;
    square_wide<12>(wide.w, a.w);
    return wide.reduce();
}

// a b - c d, with one reduction.
static CALLED Fp cross(Fp a, Fp b, Fp c, Fp d) { return (FpWide::product(a, b) - FpWide::product(c, d)).reduce(); }

// Adds the multiple of r that clears word `at`. The low words of r are 1 and 2^32 - 1, so the
// multiplier is minus that word, and two of the eight products are mere sums.
INLINE void clear_word(Products<8>& sum, int at) {
    u32 *even = sum.part[at & 1] + at, *odd = sum.part[~at & 1] + at;
    const Words<8> r = ScalarPrime::modulus();
    const u32 low = even[0], m = opaque(sub_borrow(0, low, false)), high = sub_borrow(m, 0, true);
    odd[1] = add_carry(odd[1], low, false);
    odd[2] = add_carry(odd[2], high, true);
    UNROLL for (int j = 3; j < 8; j += 2) multiply_add(odd[j], odd[j + 1], r.w[j], m, true);
    add_carry(low, m, false);
    even[1] = add_carry(even[1], 0, true);
    UNROLL for (int j = 2; j < 8; j += 2) multiply_add(even[j], even[j + 1], r.w[j], m, true);
    even[8] = add_carry(even[8], 0, true);
}

// a b / 2^(32 M), for an integer b of M words. With a below r, the sum stays below 2 r after each row.
template <int M> INLINE Fr montgomery(const Fr& a, const u32* b) {
    Products<8> sum;
    UNROLL for (int i = 0; i < M; i++) {
        if (i) sum.gather(i);
        sum.row(i, a.w, b[i], i > 0);
        clear_word(sum, i);
    }
    Fr out;
    sum.total<8>(out.w, M);
    return out.reduced();
}

INLINE Fr operator*(Fr a, Fr b) { return montgomery<8>(a, b.w); }
