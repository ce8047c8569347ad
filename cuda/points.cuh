// Points as parameter files hold them: reading and writing them, and making test ones.
// The including file defines the field F and NAMED(kernel).
#pragma once
#include "curve.cuh"
#include "windows.cuh"

// A file holds a coordinate as one big-endian number, so in Fp2 the imaginary part comes first.
template <class T> INLINE T mirrored(const T& value) {
    constexpr int N = sizeof(T) / 4;
    u32 in[N], out[N];
    memcpy(in, &value, sizeof in);
    UNROLL for (int i = 0; i < N; i++) out[i] = __byte_perm(in[N - 1 - i], 0, 0x0123);
    T result;
    memcpy(&result, out, sizeof out);
    return result;
}

// The three flag bits lie above the modulus, so this also refuses the identity and compressed points.
INLINE bool in_range(const Fp& a) { return a.reduced() == a; }
INLINE bool in_range(const Fp2& a) { return in_range(a.re) && in_range(a.im); }

static INLINE Fp scale(const Fp& a, const Fp& by) { return a * by; }
static INLINE Fp2 scale(const Fp2& a, const Fp& by) { return {a.re * by, a.im * by}; }

// b / 4, where y^2 = x^3 + b.
INLINE Fp quarter_b(const Fp&) { return Fp::one(); }
INLINE Fp2 quarter_b(const Fp2&) { return {Fp::one(), Fp::one()}; }

// Converts points `first` and on of a list. Any that is not on the curve lowers `first_bad`, and becomes the
// identity. They go to `out` in order, which may be `in`; or if `mirror_bits` is not 0, each to its index in
// the list with that many bits reversed.
KERNEL(128, 2, NAMED(decode), const Affine<F>* in, u32 count, u32 first, u32 mirror_bits, Affine<F>* out, u32* first_bad) {
    if (thread_index() >= count) return;
    const u32 index = first + thread_index();
    const F plain_x = mirrored(in[thread_index()].x), plain_y = mirrored(in[thread_index()].y);
    const Fp r_squared = Fp::from(BasePrime::r_squared());
    const F x = scale(plain_x, r_squared), y = scale(plain_y, r_squared), half_b = quarter_b(x) + quarter_b(x);
    const bool good = in_range(plain_x) && in_range(plain_y) && square(y) == square(x) * x + half_b + half_b;
    if (!good) atomicMin(first_bad, index);
    out[mirror_bits ? reverse_bits(index, mirror_bits) : thread_index()] = {good ? x : F::zero(), y};
}

// A point as a file holds it.
static INLINE Affine<F> encoded(const Affine<F>& point) {
    return {mirrored(scale(point.x, Fp{{1}})), mirrored(scale(point.y, Fp{{1}}))};
}

// Undoes `decode` for points `first` and on of a whole list.
KERNEL(128, 2, NAMED(encode), const Affine<F>* list, u32 count, u32 first, u32 mirror_bits, Affine<F>* out) {
    if (thread_index() >= count) return;
    const u32 index = first + thread_index();
    out[thread_index()] = encoded(list[mirror_bits ? reverse_bits(index, mirror_bits) : index]);
}

// Fills a table with a point for each bucket: its digit times its window's base.
KERNEL(128, 2, NAMED(fill_table), const Affine<F>* bases, Windows windows, Affine<F>* table) {
    const u32 window = blockIdx.y, digit = thread_index() + 1;
    if (digit > 1u << (windows.width(window) - 1)) return;
    Point<F> sum = Point<F>::identity();
    NO_UNROLL for (u32 bit = windows.width(window); bit--;) {
        sum = sum.doubled();
        if (digit >> bit & 1) sum += bases[window];
    }
    table[windows.first_bucket(window) + digit - 1] = sum.affine();
}

// Multiplies the table's point by each scalar, giving the file's encoding if `standard`.
KERNEL(128, 2, NAMED(multiples), const Fr* scalars, u32 count, const Affine<F>* table, Windows windows, Fr halves,
       u32 standard, Affine<F>* out) {
    if (thread_index() >= count) return;
    const Fr biased = Windows::biased(scalars[thread_index()] * Fr{{1}}, halves);
    Point<F> sum = Point<F>::identity();
    NO_UNROLL for (u32 window = 0; windows.position(window) < 255; window++)
        if (const i32 digit = windows.digit(biased.w, 1, window))
            sum += table[windows.first_bucket(window) + abs(digit) - 1].negated_if(digit < 0);
    Affine<F> point = sum.affine();
    if (standard) point = encoded(point);
    out[thread_index()] = point;
}
