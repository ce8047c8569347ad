// The additions in G1, where most of a proof's time goes.
#define F Fp
#define NAMED(name) g1_##name
#define XYZZ_BLOCKS 3
#define AFFINE_BLOCKS 3
#define TENSOR_BLOCKS 2
#include "accumulate.cuh"

// As `add_runs`, with the reductions on the tensor cores. The formula is madd-2008-s, as in curve.cuh. All lanes must make
// each product, so one that has a special case deals with that apart, and ignores them.
KERNEL(ADD_THREADS, TENSOR_BLOCKS, g1_add_runs_tensor, Runs runs, u32 first_run, const Affine<Fp>* points, const Affine<Fp>* merged,
       Point<Fp>* slots) {
    __shared__ Warp::Exchange exchanges[ADD_THREADS / 32];
    const Warp warp(exchanges[threadIdx.x / 32]);
    const auto times = [&](const Fp& a, const Fp& b) { return tightened(loose_product(warp, a, b)); };
    add_in_xyzz(runs, first_run + thread_index(), points, merged, slots, [&](Point<Fp>& sum, const Affine<Fp>& point) {
        bool is_plain = !sum.is_identity() && !point.is_identity();
        if (sum.is_identity()) sum = Point<Fp>::from(point);
        const Fp delta_x = times(point.x, sum.zz) - sum.x, delta_y = times(point.y, sum.zzz) - sum.y;
        if (is_plain && delta_x.is_zero()) sum = delta_y.is_zero() ? Point<Fp>::twice(sum) : Point<Fp>::identity(), is_plain = false;
        const auto set = [&](Fp& coordinate, const Fp& value) { if (is_plain) coordinate = value; };
        const Fp squared = square(warp, delta_x), cubed = times(delta_x, squared);
        set(sum.zz, times(sum.zz, squared));
        const Fp q = times(sum.x, squared);
        set(sum.zzz, times(sum.zzz, cubed));
        set(sum.y, times(sum.y, cubed));
        set(sum.x, square(warp, delta_y) - cubed - q - q);
        set(sum.y, times(delta_y, q - sum.x) - sum.y);
    });
}
