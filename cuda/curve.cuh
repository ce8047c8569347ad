// Points of y^2 = x^3 + b over Fp (G1) or Fp2 (G2).
#pragma once
#include "fp2.cuh"

// x = 0 stands for the identity: the curves' own points with x = 0 have order 3 and are in neither group.
template <class F> struct Affine {
    F x, y;

    static INLINE Affine identity() { return {}; }
    INLINE bool is_identity() const { return x.is_zero(); }

    // The identity's y may be anything.
    INLINE Affine negated_if(bool negate) const {
        Affine out = *this;
        if (negate) out.y = y.flipped();
        return out;
    }
};

// The point (x / z^2, y / z^3), which is how blst keeps one.
template <class F> struct Jacobian {
    F x, y, z;
};

// The point (x / zz, y / zzz) with zz^3 = zzz^2, or the identity if zz = 0. The formulas are
// dbl-2008-s-1, madd-2008-s and add-2008-s of the Explicit-Formulas Database.
template <class F> struct Point {
    F x, y, zz, zzz;

    static INLINE Point identity() { return {}; }
    INLINE bool is_identity() const { return zz.is_zero(); }

    static INLINE Point from(const Affine<F>& p) {
        const F z = p.is_identity() ? F::zero() : F::one();
        return {p.x, p.y, z, z};
    }

    INLINE Affine<F> affine(const F& over_zzz) const { return {x * square(zz * over_zzz), y * over_zzz}; }
    INLINE Affine<F> affine() const { return affine(invert(zzz)); }

    INLINE Jacobian<F> jacobian() const { return {x * zz, y * zzz, zz}; }

    // Neither curve has a point of order 2, and the identity stays itself.
    INLINE Point doubled() const {
        const F u = y + y, v = square(u), w = u * v, s = x * v, xx = square(x), m = xx + xx + xx;
        const F new_x = square(m) - s - s;
        return {new_x, cross(m, s - new_x, w, y), v * zz, w * zzz};
    }

    INLINE void operator+=(const Affine<F>& p) {
        if (p.is_identity()) return;
        if (is_identity()) *this = from(p);
        else finish_sum(p.x * zz - x, p.y * zzz - y);
    }

    INLINE void operator+=(const Point& p) {
        if (p.is_identity()) return;
        if (is_identity()) {
            *this = p;
            return;
        }
        F other_x = p.x, other_y = p.y;
        if (!is_affine()) other_x = other_x * zz, other_y = other_y * zzz;
        if (!p.is_affine()) x = x * p.zz, y = y * p.zzz, zz = zz * p.zz, zzz = zzz * p.zzz;
        finish_sum(other_x - x, other_y - y);
    }

  private:
    // Out of line, since a sum almost never meets its own point.
    static CALLED Point twice(Point p) { return p.doubled(); }

    // As the batch-affine kernel leaves its sums.
    INLINE bool is_affine() const { return zz == F::one() && zzz == F::one(); }

    // Adds the point (x + run, y + rise, zz, zzz).
    INLINE void finish_sum(const F& run, const F& rise) {
        if (run.is_zero()) {
            *this = rise.is_zero() ? twice(*this) : identity();
            return;
        }
        const F run2 = square(run), run3 = run * run2, q = x * run2;
        zz = zz * run2, zzz = zzz * run3;
        x = square(rise) - run3 - q - q;
        y = cross(rise, q - x, y, run3);
    }
};
