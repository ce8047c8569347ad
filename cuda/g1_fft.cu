// Butterflies over G1, for deriving a key.
#include "g1_times.cuh"
#include "shapes.cuh"

constexpr u32 THREADS = 128, BLOCKS = 4, TABLE_BITS = GROUP_TABLE_BITS;

// A power of the table's root, as a plain scalar.
static INLINE Fr twiddle(const Fr* twiddles, u32 exponent) {
    return twiddles[exponent % (1 << TABLE_BITS)] * twiddles[(1 << TABLE_BITS) + (exponent >> TABLE_BITS)] * Fr{{1}};
}

// (p, q) becomes (p + q, p - q), which share an inversion unless p is q or its opposite.
static CALLED void sum_and_difference(Affine<Fp>& p, Affine<Fp>& q) {
    if (q.is_identity()) {
        q = p;
    } else if (p.is_identity()) {
        p = q, q.y = -q.y;
    } else if (p.x == q.x) {
        const Jacobian<Fp> both = twice({p.x, p.y, Fp::one()});
        const bool equal = p.y == q.y;
        p = scaled(both, invert(both.z)), q = p;
        (equal ? q : p) = Affine<Fp>::identity();
    } else {
        const Fp over_run = invert(q.x - p.x), both_x = p.x + q.x;
        const auto through = [&](const Fp& y) {
            const Fp slope = (y - p.y) * over_run, x = square(slope) - both_x;
            return Affine<Fp>{x, slope * (p.x - x) - p.y};
        };
        const Affine<Fp> sum = through(q.y), difference = through(-q.y);
        p = sum, q = difference;
    }
}

// One stage. Neighbouring threads take the same place in different blocks of `2 * half` points, so that
// whole warps share a twiddle. If the points are only parts of a block's halves, those begin at `first_place`.
KERNEL(THREADS, BLOCKS, g1_butterflies, Affine<Fp>* points, u32 first, u32 pairs, u32 half, u32 first_place,
       const Fr* twiddles, u32 in_time) {
    const u32 pair = first + thread_index(), blocks = pairs / half, place = first_place + pair / blocks;
    if (pair >= pairs) return;
    points += size_t(pair % blocks) * 2 * half + pair / blocks;
    Affine<Fp> p = points[0], q = points[half];
    if (!in_time) sum_and_difference(p, q);
    if (place) q = times(q, twiddle(twiddles, place), blocks >= 32);
    if (in_time) sum_and_difference(p, q);
    points[0] = p, points[half] = q;
}

// The stages of `half` and of twice that at once: three multiplications and a quarter turn for four points,
// where one stage after the other takes four multiplications. The table's root has the order `4 * half`.
KERNEL(THREADS, BLOCKS, g1_quartets, Affine<Fp>* points, u32 first, u32 quartets, u32 half, const Fr* twiddles, u32 in_time) {
    const u32 quartet = first + thread_index(), blocks = quartets / half, place = quartet / blocks;
    if (quartet >= quartets) return;
    points += size_t(quartet % blocks) * 4 * half + place;
    Affine<Fp> v[4];
    NO_UNROLL for (u32 i = 0; i < 4; i++) v[i] = points[size_t(i) * half];
    const auto stage = [&](u32 apart) { sum_and_difference(v[0], v[apart]), sum_and_difference(v[3 - apart], v[3]); };
    // Of the two square roots of -1, Z^3 is the even one.
    const auto turn = [&] { v[3] = quarter_turned(v[3]).negated_if(twiddle(twiddles, half).w[0] & 1); };
    if (!in_time) stage(2), turn(), stage(1);
    NO_UNROLL for (u32 i = 1; i < 4 && place; i++) v[i] = times(v[i], twiddle(twiddles, place * reverse_bits(i, 2)), blocks >= 32);
    if (in_time) stage(1), turn(), stage(2);
    NO_UNROLL for (u32 i = 0; i < 4; i++) points[size_t(i) * half] = v[i].is_identity() ? Affine<Fp>::identity() : v[i];
}

// Multiplies each point by a plain scalar, or by its bit-reversed index among `total`, of which these are `first` and on.
KERNEL(THREADS, BLOCKS, g1_scale, Affine<Fp>* points, u32 count, u32 first, u32 total, Fr plain, u32 by_index) {
    const u32 at = thread_index();
    if (at < count) points[at] = times(points[at], by_index ? Fr{{reverse_bits(first + at, 31 - __clz(total))}} : plain, !by_index);
}

// Scott's test for G1: the two ways of multiplying by Z^2 agree on exactly r points of the curve. Any other sets `stray`.
KERNEL(THREADS, BLOCKS, g1_find_strays, const Affine<Fp>* points, u32 count, u32* stray) {
    if (thread_index() >= count || points[thread_index()].is_identity()) return;
    const Affine<Fp> point = points[thread_index()];
    const Jacobian<Fp> once = times_z(point), again = times_z({once.x, once.y});
    const Fp z = once.z * again.z;
    const Affine<Fp> expected = scaled({times_z_squared(point).x, -point.y, z}, z);
    if (z.is_zero() || !(again.x == expected.x && again.y == expected.y)) *stray = 1;
}
