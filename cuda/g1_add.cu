// The additions in G1, where most of a proof's time goes.
#define F Fp
#define NAMED(name) g1_##name
#define XYZZ_BLOCKS 3
#define AFFINE_BLOCKS 3
#include "accumulate.cuh"

namespace {

enum Denominator { ZZ, ZZZ };

// A Point<Fp> whose denominators wait in shared memory, which leaves the registers to the multiplications. They may be loose.
struct SplitSum {
    Fp x, y;
    bool is_empty;

    static INLINE uint4* place(Denominator which) {
        __shared__ uint4 denominators[2][PARTS][ADD_THREADS];
        return &denominators[which][0][threadIdx.x];
    }
    static INLINE Fp get(Denominator which) { return gather<Fp>(place(which), ADD_THREADS); }
    static INLINE void set(Denominator which, const Fp& value) { scatter(place(which), ADD_THREADS, value); }

    INLINE void operator=(const Point<Fp>& p) { x = p.x, y = p.y, set(ZZ, p.zz), set(ZZZ, p.zzz), is_empty = p.is_identity(); }
    INLINE operator Point<Fp>() const { return {x, y, tightened(get(ZZ)), tightened(get(ZZZ))}; }
};

} // namespace

// As `add_runs`, with the reductions on the tensor cores. The formula is madd-2008-s, as in curve.cuh. All lanes must make
// each product, so one that is idle or has a special case makes them too, and ignores them.
KERNEL(ADD_THREADS, XYZZ_BLOCKS, g1_add_runs_tensor, Runs runs, u32 first_run, const Affine<Fp>* points, const Affine<Fp>* merged,
       Point<Fp>* slots) {
    __shared__ Warp::Exchange exchanges[ADD_THREADS / 32];
    const Warp warp(exchanges[threadIdx.x / 32]);
    const auto times = [&](const Fp& a, const Fp& b) { return loose_product(warp, a, b); };
    Walk<SplitSum> walk(runs, first_run + thread_index(), points, merged, slots);
    SplitSum& sum = walk.sum;
    Fp &x = sum.x, &y = sum.y;
    for (;;) {
        Affine<Fp> point = {};
        // An identity and the first point of a bucket take no products.
        for (; walk.has_more(); walk.pass()) {
            point = walk.take();
            if (sum.is_empty) sum = Point<Fp>::from(point);
            else if (!point.is_identity()) break;
        }
        const bool is_busy = walk.has_more();
        if (!any_lane(is_busy)) return;
        Fp delta_x = tight_difference(times(point.x, sum.get(ZZ)), x);
        Fp delta_y = tight_difference(times(point.y, sum.get(ZZZ)), y);
        // A doubling takes the tangent's slope. With the sum's opposite, delta_x makes zz zero.
        const bool meets = is_busy && delta_x.is_zero();
        bool doubles = false;
        if (any_lane(meets)) {
            const Fp xx = square(warp, x);
            doubles = meets && delta_y.is_zero(), sum.is_empty = meets && !doubles;
            if (doubles) delta_x = y + y, delta_y = xx + xx + xx;
        }
        const Fp squared = loose_square(warp, delta_x), cubed = tightened(times(delta_x, squared));
        sum.set(ZZ, times(sum.get(ZZ), squared));
        const Fp q = tightened(times(x, squared));
        sum.set(ZZZ, times(sum.get(ZZZ), cubed));
        y = tightened(times(y, cubed));
        x = tight_difference(loose_square(warp, delta_y), q) - q;
        if (!doubles) x = x - cubed;
        y = tight_difference(times(delta_y, q - x), y);
        if (is_busy) walk.pass();
    }
}
