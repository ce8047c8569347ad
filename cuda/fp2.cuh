// Fp[i] / (i^2 + 1), the coordinates of G2.
#pragma once
#include "inverse.cuh"

struct Fp2 {
    Fp re, im;

    static INLINE Fp2 zero() { return {}; }
    static INLINE Fp2 one() { return {Fp::one(), Fp::zero()}; }

    INLINE bool is_zero() const { return re.is_zero() && im.is_zero(); }
    INLINE bool operator==(const Fp2& other) const { return re == other.re && im == other.im; }
    INLINE Fp2 operator+(const Fp2& other) const { return {re + other.re, im + other.im}; }
    INLINE Fp2 operator-(const Fp2& other) const { return {re - other.re, im - other.im}; }
    INLINE Fp2 operator-() const { return {-re, -im}; }
    INLINE Fp2 flipped() const { return -*this; }
    INLINE u32 sample() const { return re.sample(); }
};

// Three products and two reductions. The sums are below 2 p and need no reducing, and the imaginary
// part, re im' + im re', is neither negative nor above 2 p^2.
static CALLED Fp2 operator*(Fp2 a, Fp2 b) {
    FpWide real = FpWide::product(a.re, b.re), imaginary = FpWide::product(a.im, b.im), both;
    add_words<24>(both.w, real.w, imaginary.w);
    const Fp re = (real - imaginary).reduce();
    add_words<12>(a.re.w, a.re.w, a.im.w);
    add_words<12>(b.re.w, b.re.w, b.im.w);
    imaginary = FpWide::product(a.re, b.re);
    sub_words<24>(imaginary.w, imaginary.w, both.w);
    return {re, imaginary.reduce()};
}

INLINE Fp2 tightened(const Fp2& a) { return a; }

INLINE bool may_be_loose(const Fp2&) { return false; }

INLINE Fp2 square(const Fp2& a) { return {(a.re + a.im) * (a.re - a.im), (a.re + a.re) * a.im}; }

INLINE Fp2 cross(const Fp2& a, const Fp2& b, const Fp2& c, const Fp2& d) { return a * b - c * d; }

INLINE Fp2 invert(const Fp2& a) {
    const Fp scale = invert(square(a.re) + square(a.im));
    return {a.re * scale, -(a.im * scale)};
}
