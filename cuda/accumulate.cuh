// The additions of an MSM: each run's points are summed into slots (see runs.cuh).
// The including file defines the field F, NAMED(kernel) and the launch bounds ADD_BLOCKS and AFFINE_BLOCKS.
#pragma once
#include "curve.cuh"
#include "runs.cuh"

constexpr u32 ADD_THREADS = 128;

static INLINE Affine<F> fetch(const Affine<F>* points, u32 entry) {
    return entry == NONE ? Affine<F>::identity() : points[entry >> 1].negated_if(entry & 1);
}

// One thread a run, with the sum in registers: ten products an addition, and almost no memory traffic.
KERNEL(ADD_THREADS, ADD_BLOCKS, NAMED(add_runs), Runs runs, u32 first_run, const Affine<F>* points, Point<F>* slots) {
    Walk walk(runs, first_run + thread_index(), 0);
    if (!walk.more()) return;
    walk.seek(runs, runs.first_buckets[walk.run]);
    Point<F> sum = Point<F>::identity();
    u32 next = runs.entries[walk.at];
    while (walk.more()) {
        const Affine<F> point = fetch(points, next);
        if (walk.at + 1 < walk.end) next = runs.entries[walk.at + 1];
        sum += point;
        const u32 slot = walk.pass(runs);
        if (slot != NONE) slots[slot] = sum, sum = Point<F>::identity();
    }
}

// What the batch-affine kernel keeps for each run: three field elements, interleaved with those of the
// warp's other threads 16 bytes at a time.
class Kept {
    static constexpr u32 PARTS = sizeof(F) / 16;
    uint4* first;

  public:
    enum Element { X, Y, PREFIX };

    INLINE Kept(uint4* all, u32 run) : first(all + size_t(run / 32) * (3 * PARTS * 32) + run % 32) {}

    INLINE F get(Element element) const {
        uint4 parts[PARTS];
        UNROLL for (u32 i = 0; i < PARTS; i++) parts[i] = first[(element * PARTS + i) * 32];
        F value;
        memcpy(&value, parts, sizeof value);
        return value;
    }

    INLINE void set(Element element, const F& value) const {
        uint4 parts[PARTS];
        memcpy(parts, &value, sizeof value);
        UNROLL for (u32 i = 0; i < PARTS; i++) first[(element * PARTS + i) * 32] = parts[i];
    }

    INLINE void prefetch() const {
        UNROLL for (u32 i = 0; i < 3 * PARTS; i++) ::prefetch(&first[i * 32]);
    }

    INLINE Affine<F> sum() const { return {get(X), get(Y)}; }
    INLINE void set_sum(const Affine<F>& sum) const { set(X, sum.x), set(Y, sum.y); }
};

static INLINE F fetch_x(const Affine<F>* points, u32 entry) { return entry == NONE ? F::zero() : points[entry >> 1].x; }

// Whether a sum and a point with this x might be anything but two different points. It is rarely true,
// except when a sum starts from the identity.
static INLINE bool maybe_special(const F& sum_x, const F& x) {
    return sum_x.sample() == 0 || x.sample() == 0 || sum_x.sample() == x.sample();
}

// The denominator of the slope between `sum` and an entry's point, whose x is given. It is 1 where the
// addition needs no slope, so that the shared product never vanishes.
static INLINE F denominator(const Affine<F>& sum, const F& x, const Affine<F>* points, u32 entry) {
    F run = x - sum.x;
    if (maybe_special(sum.x, x)) {
        if (sum.is_identity() || x.is_zero()) run = F::one();
        else if (run.is_zero()) run = fetch(points, entry).y == sum.y ? sum.y + sum.y : F::one();
    }
    return run;
}

// Affine additions, six products each. A thread advances many runs by one step with one inversion.
// It visits them back and forth, so that the pass which uses one step's prefix products also makes
// the next step's. The number of runs is a multiple of the number of threads.
KERNEL(ADD_THREADS, AFFINE_BLOCKS, NAMED(add_affine), Runs runs, u32 first_step, u32 steps, const uint2* schedule,
       const Affine<F>* points, uint4* kept_all, Point<F>* slots) {
    if (first_step >= runs.length()) return;
    steps = min(steps, runs.length() - first_step);
    const u32 threads = gridDim.x * ADD_THREADS, batch = runs.count / threads;
    u32 run = thread_index(), stride = threads;

    F product = F::one();
    NO_UNROLL for (u32 i = 0; i < batch; i++, run += stride) {
        const Kept kept(kept_all, run);
        const u32 entry = schedule[run].x;
        if (first_step == 0) kept.set_sum(Affine<F>::identity());
        kept.set(Kept::PREFIX, product);
        if (first_step) product = loose_product(product, denominator(kept.sum(), fetch_x(points, entry), points, entry));
    }

    NO_UNROLL for (u32 step = 0; step < steps; step++, schedule += runs.count) {
        const bool last = step + 1 == steps;
        F inverse = invert(tightened(product));
        product = F::one();
        stride = -stride, run += stride;
        uint2 ahead = schedule[run];
        u32 following_ahead = last ? NONE : schedule[runs.count + run].x;
        NO_UNROLL for (u32 i = 0; i < batch; i++, run += stride) {
#ifdef SYNC
            __syncthreads();
#endif
            const u32 entry = ahead.x, slot = ahead.y, following = following_ahead;
            const Kept kept(kept_all, run);
            const F prefix = kept.get(Kept::PREFIX);
            Affine<F> sum = kept.sum();
            Affine<F> point = entry == NONE ? Affine<F>::identity() : points[entry >> 1];
            if (i + 1 < batch) {
                ahead = schedule[run + stride];
                if (!last) following_ahead = schedule[runs.count + (run + stride)].x;
            }
#ifdef PREFETCH
            if (following != NONE) prefetch(&points[following >> 1]), prefetch(reinterpret_cast<const char*>(&points[following >> 1]) + sizeof(F) - 4);
#endif
            const F over_run = loose_product(inverse, prefix);
#if PREFETCH > 1
            if (i + 1 < batch) {
                Kept(kept_all, run + stride).prefetch();
                if (ahead.x != NONE) UNROLL for (u32 at = 0; at < 2 * sizeof(F); at += 32) prefetch(reinterpret_cast<const char*>(&points[ahead.x >> 1]) + at);
            }
#endif
            point = point.negated_if(entry & 1);
            const F run_x = denominator(sum, point.x, points, entry), both_x = sum.x + point.x;
            F rise = point.y - sum.y;
            bool has_slope = true;
            if (maybe_special(sum.x, point.x)) {
                if (sum.is_identity()) sum = point, has_slope = false;
                else if (point.is_identity()) has_slope = false;
                else if (point.x == sum.x && rise.is_zero()) rise = square(sum.x), rise = rise + rise + rise;
                else if (point.x == sum.x) sum = Affine<F>::identity(), has_slope = false;
            }
            inverse = loose_product(inverse, run_x);
            const F slope = loose_product(rise, over_run);
            const F x = square(slope) - both_x;
            const F following_x = fetch_x(points, following);
            const F y = slope * (sum.x - x) - sum.y;
            if (has_slope) sum = {x, y};

            if (slot != NONE) slots[slot] = Point<F>::from(sum), sum.x = F::zero();
            kept.set_sum(sum);
            if (last) continue;
            kept.set(Kept::PREFIX, product);
            product = loose_product(product, denominator(sum, following_x, points, following));
        }
    }
}
