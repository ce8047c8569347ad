// Multiples of a point of G1, by the method of Gallant, Lambert and Vanstone (GLV).
//
// (x, y) -> (beta x, y) multiplies a point by lambda = z^2 - 1, about the square root of r. So a scalar
// is two halves, which share their doublings.
#pragma once
#include "curve.cuh"

// The curve's parameter, without its sign.
constexpr u64 Z = 0xd201000000010000;
static INLINE Words<4> lambda() { return {{0xffffffff, 0x00000000, 0x0001a402, 0xac45a401}}; }
// 2^255 / lambda, rounded down.
static INLINE Words<4> reciprocal() { return {{0x7b67f718, 0xb1fb7291, 0xf00fd56e, 0xbe35f678}}; }
static INLINE Fp beta() {
    return {{0x8671f071, 0xcd03c9e4, 0x1fcda5d2, 0x5dab2246, 0xd3851b95, 0x587042af,
             0x01bacb9e, 0x8eb60ebe, 0x83d050d2, 0x03f97d6e, 0x54638741, 0x18f02065}};
}

// A number below 2^130, as signed digits. Each is 0, or counts the entries of a table of eight multiples from 1.
//
// `sparse` digits are odd and up to 15, and one in six is not 0. They suit a warp whose threads share a scalar.
// The others are up to 8 and stand at every fourth place, which keeps the threads in step whatever their scalars.
struct GlvHalf {
    static constexpr u32 PLACES = 131;
    int8_t digits[PLACES] = {};

    INLINE GlvHalf(const Words<5>& number, bool sparse) {
        const u32 width = sparse ? 5 : 4;
        NO_UNROLL for (u32 place = 0, carry = 0; place < PLACES;) {
            const u32 word = place / 32, above = word < 4 ? number.w[word + 1] : 0;
            const i32 window = (__funnelshift_r(number.w[word], above, place % 32) & ((1 << width) - 1)) + carry;
            if (sparse && window % 2 == 0) {
                place++;
                continue;
            }
            carry = window > 1 << (width - 1);
            const i32 size = carry ? (1 << width) - window : window, entry = sparse ? size / 2 + 1 : size;
            digits[place] = carry ? -entry : entry, place += width;
        }
    }
};

// plain = low + lambda high. The quotient may be a little low, which the remainder has room for.
static INLINE void halve(const Fr& plain, Words<5>& low, Words<5>& high) {
    u32 top[4], product[8];
    UNROLL for (int i = 0; i < 4; i++) top[i] = __funnelshift_r(plain.w[3 + i], plain.w[4 + i], 31);
    multiply_plainly<4>(product, top, reciprocal().w);
    high = {{product[4], product[5], product[6], product[7], 0}};
    multiply_plainly<4>(product, high.w, lambda().w);
    sub_words<5>(low.w, plain.w, product);
}

// As `cross`. That would save a reduction, but a third kind of product makes the loop longer and 3% slower.
static INLINE Fp crossed(const Fp& a, const Fp& b, const Fp& c, const Fp& d) { return tight_difference(loose_product(a, b), c * d); }

// Three products and four squares: a quarter cheaper than doubling a Point.
static INLINE Jacobian<Fp> doubled(const Jacobian<Fp>& p) {
    const Fp xx = square(p.x), m = xx + xx + xx, yy = square(p.y), yy2 = yy + yy, yy4 = yy2 + yy2, s = p.x * yy4;
    const Fp x = square(m) - s - s;
    return {x, crossed(m, s - x, yy2, yy4), (p.y + p.y) * p.z};
}

// A sum meets its own point only by rare chance, so this stays out of the loops.
static CALLED Jacobian<Fp> twice(Jacobian<Fp> p) { return doubled(p); }

static INLINE Jacobian<Fp> plus(const Jacobian<Fp>& p, const Affine<Fp>& q) {
    if (p.z.is_zero()) return {q.x, q.y, Fp::one()};
    const Fp zz = square(p.z), run = q.x * zz - p.x, rise = q.y * (zz * p.z) - p.y;
    if (run.is_zero() && rise.is_zero()) return twice(p);
    const Fp run2 = square(run), run3 = run * run2, v = p.x * run2, x = square(rise) - run3 - v - v;
    return {x, crossed(rise, v - x, p.y, run3), p.z * run};
}

static INLINE Affine<Fp> scaled(const Jacobian<Fp>& p, const Fp& over_z) {
    const Fp over_zz = square(over_z);
    return {p.x * over_zz, p.y * (over_zz * over_z)};
}

// The point times a plain scalar. A short scalar costs less, and so does one that the whole warp `shares`.
//
// No formula has the curve's constant in it. So points with the same z count as affine, and z returns at the end.
static CALLED Affine<Fp> times(Affine<Fp> point, Fr plain, bool shares) {
    if (point.is_identity()) return point;
    Words<5> low, high;
    halve(plain, low, high);
    const GlvHalf halves[2] = {{low, shares}, {high, shares}};

    Jacobian<Fp> step = {point.x, point.y, Fp::one()}, table[8];
    if (shares) point = scaled(step, point.y + point.y), step = doubled(step);
    // `spare` has the product of the z before each entry, and then beta x.
    Fp spare[8];
    table[0] = {point.x, point.y, Fp::one()}, spare[0] = Fp::one();
    NO_UNROLL for (u32 i = 1; i < 8; i++) {
        table[i] = plus(table[i - 1], {step.x, step.y});
        spare[i] = spare[i - 1] * table[i - 1].z;
    }
    Fp z = Fp::one();
    NO_UNROLL for (u32 i = 8; i--;) {
        const Affine<Fp> multiple = scaled(table[i], z * spare[i]);
        z = z * table[i].z;
        table[i].x = multiple.x, table[i].y = multiple.y, spare[i] = multiple.x * beta();
    }
    table[0].z = z * step.z;

    Jacobian<Fp> sum = {};
    NO_UNROLL for (u32 place = GlvHalf::PLACES; place--;) {
        if (!sum.z.is_zero()) sum = doubled(sum);
        NO_UNROLL for (u32 half = 0; half < 2; half++) {
            const i32 digit = halves[half].digits[place], entry = abs(digit) - 1;
            if (digit) sum = plus(sum, Affine<Fp>{half ? spare[entry] : table[entry].x, table[entry].y}.negated_if(digit < 0));
        }
    }
    return scaled(sum, invert(sum.z * table[0].z));
}

// Z has 64 bits, of which six are set.
static CALLED Jacobian<Fp> times_z(Affine<Fp> point) {
    Jacobian<Fp> sum = {point.x, point.y, Fp::one()};
    NO_UNROLL for (u32 bit = 63; bit--;) {
        sum = doubled(sum);
        if (Z >> bit & 1) sum = plus(sum, point);
    }
    return sum;
}

// The point times -lambda^2, which in G1 is Z^2.
static INLINE Affine<Fp> times_z_squared(const Affine<Fp>& point) { return {-(point.x + point.x * beta()), -point.y}; }

// The point times Z^3, a square root of -1 since r = Z^4 - Z^2 + 1. That takes a third of the usual work.
static CALLED Affine<Fp> quarter_turned(Affine<Fp> point) {
    if (point.is_identity()) return point;
    const Jacobian<Fp> sum = times_z(times_z_squared(point));
    return scaled(sum, invert(sum.z));
}
