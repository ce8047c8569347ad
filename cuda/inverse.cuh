// Inversion in Fp by Bernstein and Yang's division steps (eprint.iacr.org/2019/266), thirty at a time.
// It loads the multiplier about as much as thirty products do, where a power would take 460.
#pragma once
#include "field.cuh"

namespace gcd {

constexpr int DIGITS = 13;
constexpr i32 LOW = (1 << 30) - 1;

// Base 2^30. The top digit holds the sign, and the others are not negative.
struct Signed {
    i32 d[DIGITS];

    static INLINE Signed from(const u32* w) {
        Signed out;
        UNROLL for (int i = 0; i < DIGITS; i++) {
            const int word = 30 * i / 32;
            out.d[i] = __funnelshift_r(w[word], word < 11 ? w[word + 1] : 0, 30 * i % 32) & LOW;
        }
        return out;
    }

    // The value must be in [0, p).
    INLINE Fp pack() const {
        Fp out;
        UNROLL for (int i = 0; i < 12; i++) out.w[i] = u32(d[i]) >> 2 * i | u32(d[i + 1]) << (30 - 2 * i);
        return out;
    }

    INLINE i32 sign() const { return d[DIGITS - 1] >> 31; }

    INLINE bool is_zero() const {
        i32 any = 0;
        UNROLL for (int i = 0; i < DIGITS; i++) any |= d[i];
        return any == 0;
    }

    // Negates the value where `flip` is all ones, then adds p where `add` is.
    INLINE void adjust(i32 flip, i32 add, const Signed& p) {
        i32 carry = 0;
        UNROLL for (int i = 0; i < DIGITS; i++) {
            carry += (d[i] ^ flip) - flip + (p.d[i] & add);
            d[i] = i < DIGITS - 1 ? carry & LOW : carry;
            carry >>= 30;
        }
    }
};

// 2^30 times the new (f, g) is (ff f + fg g, gf f + gg g).
struct Transition {
    i32 ff, fg, gf, gg;
};

// Thirty steps depend on the low thirty bits alone. `delta` is twice the paper's, started at 1/2.
INLINE Transition steps(i32& delta, u32 f, u32 g) {
    u32 ff = 1, fg = 0, gf = 0, gg = 1;
    UNROLL for (int i = 0; i < 30; i++) {
        const bool odd = g & 1, swap = odd && delta > 0;
        const u32 next_f = swap ? g : f, next_ff = swap ? gf : ff, next_fg = swap ? gg : fg;
        const u32 times = swap ? -1 : odd;
        g = (g + times * f) >> 1, gf += times * ff, gg += times * fg;
        f = next_f, ff = 2 * next_ff, fg = 2 * next_fg;
        delta = swap ? 2 - delta : 2 + delta;
    }
    return {i32(ff), i32(fg), i32(gf), i32(gg)};
}

// Applies a transition to (x, y) and divides by 2^30: exactly, or modulo p. Values modulo p stay in
// (-2p, p), because a negative one is first raised by p.
template <bool MODULAR> INLINE void apply(const Transition& t, Signed& x, Signed& y, const Signed& p) {
    i32 px = 0, py = 0;
    if (MODULAR) {
        const u32 inverse = -BasePrime::NEG_INVERSE;
        px = (t.ff & x.sign()) + (t.fg & y.sign());
        py = (t.gf & x.sign()) + (t.gg & y.sign());
        px -= (inverse * (u32(t.ff) * x.d[0] + u32(t.fg) * y.d[0]) + px) & LOW;
        py -= (inverse * (u32(t.gf) * x.d[0] + u32(t.gg) * y.d[0]) + py) & LOW;
    }
    i64 sum_x = 0, sum_y = 0;
    UNROLL for (int i = 0; i < DIGITS; i++) {
        sum_x += i64(t.ff) * x.d[i] + i64(t.fg) * y.d[i] + i64(px) * p.d[i];
        sum_y += i64(t.gf) * x.d[i] + i64(t.gg) * y.d[i] + i64(py) * p.d[i];
        if (i) x.d[i - 1] = i32(sum_x) & LOW, y.d[i - 1] = i32(sum_y) & LOW;
        sum_x >>= 30, sum_y >>= 30;
    }
    x.d[DIGITS - 1] = i32(sum_x), y.d[DIGITS - 1] = i32(sum_y);
}

} // namespace gcd

// 1 / a, and 0 for 0.
static CALLED Fp invert(Fp a) {
    using namespace gcd;
    const Signed p = Signed::from(BasePrime::modulus().w);
    // Throughout, d a = f R^2 and e a = g R^2 modulo p, as integers. At the end f is 1 or -1.
    Signed f = p, g = Signed::from(a.w), d = {}, e = Signed::from(BasePrime::r_squared().w);
    i32 delta = 1;
    while (!g.is_zero()) {
        const Transition t = steps(delta, f.d[0], g.d[0]);
        apply<false>(t, f, g, p);
        apply<true>(t, d, e, p);
    }
    d.adjust(0, d.sign(), p);
    d.adjust(f.sign(), 0, p);
    d.adjust(0, d.sign(), p);
    return d.pack();
}
