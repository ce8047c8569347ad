// The additions of an MSM: each run's points are summed into slots (see runs.cuh).
// The including file defines the field F, NAMED(kernel), and the launch bound ADD_BLOCKS.
#pragma once
#include "curve.cuh"
#include "runs.cuh"
#include "warp.cuh"

constexpr u32 ADD_THREADS = ADD_BLOCK_BYTES / sizeof(F);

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

constexpr u32 PARTS = sizeof(F) / 16;

// An element whose 16-byte parts lie `stride` apart.
static INLINE F gather(const uint4* first, u32 stride) {
    uint4 parts[PARTS];
    UNROLL for (u32 i = 0; i < PARTS; i++) parts[i] = first[i * stride];
    F value;
    memcpy(&value, parts, sizeof value);
    return value;
}

static INLINE void scatter(uint4* first, u32 stride, const F& value) {
    uint4 parts[PARTS];
    memcpy(parts, &value, sizeof value);
    UNROLL for (u32 i = 0; i < PARTS; i++) first[i * stride] = parts[i];
}

// What one affine addition reads. The first two are kept for each run from step to step. RISE is the slope's numerator,
// times the denominators of the thread's earlier runs. If the point is the identity it is the sum's y instead, and if
// the point is the sum's opposite it is 0.
enum Operand { SUM_X, RISE, POINT_X, POINT_Y, FOLLOWING_X, FOLLOWING_Y, OPERANDS };

// The kept operands of a warp's runs are interleaved, so that its accesses coalesce.
static INLINE uint4* kept_at(uint4* kept, u32 run, Operand operand) {
    return kept + (size_t(run / 32) * 2 + operand) * PARTS * 32 + run % 32;
}

static __device__ const Affine<F> NOTHING = {};

static INLINE const Affine<F>* point_at(const Affine<F>* points, u32 entry) {
    return entry == NONE ? &NOTHING : &points[entry >> 1];
}

namespace {

// Fetches operands into shared memory, well ahead of their use and without holding registers.
class Operands {
    static INLINE uint4* place(Operand operand) {
        __shared__ uint4 staged[OPERANDS][PARTS][ADD_THREADS];
        return &staged[operand][0][threadIdx.x];
    }

  public:
    INLINE void order_kept(uint4* kept, u32 run) {
        const uint4* from = kept_at(kept, run, SUM_X);
        UNROLL for (u32 i = 0; i < 2 * PARTS; i++) start_copy<false>(place(SUM_X) + i * ADD_THREADS, from + i * 32);
    }
    INLINE void order_point(const Affine<F>* point, Operand x = POINT_X) {
        const uint4* from = reinterpret_cast<const uint4*>(point);
        UNROLL for (u32 i = 0; i < 2 * PARTS; i++) start_copy<true>(place(x) + i * ADD_THREADS, from + i);
    }
    INLINE void await() { finish_copies(); }
    INLINE F get(Operand operand) const { return gather(place(operand), ADD_THREADS); }
    INLINE Affine<F> point(u32 entry, Operand x = POINT_X) const { return Affine<F>{get(x), get(Operand(x + 1))}.negated_if(entry & 1); }
};

} // namespace

// Whether a sum and a point with this x might be anything but two different points. It is rarely true,
// except when a sum starts from the identity.
static INLINE bool maybe_special(const F& sum_x, const F& x) {
    return sum_x.sample() == 0 || x.sample() == 0 || sum_x.sample() == x.sample();
}

// Gives each thread the inverse of its product. An inversion costs the same for one lane as for all, so one warp inverts
// for the block.
static INLINE void invert_all(uint4* inverses, const uint4* products, u32 turn) {
    __syncthreads();
    if (threadIdx.x / 32 == turn % (ADD_THREADS / 32)) {
        inverses += threadIdx.x % 32, products += threadIdx.x % 32;
        F all = gather(products, ADD_THREADS);
        NO_UNROLL for (u32 other = 32; other < ADD_THREADS; other += 32)
            scatter(inverses + other, ADD_THREADS, all), all = loose_product(all, gather(products + other, ADD_THREADS));
        all = invert(tightened(all));
        NO_UNROLL for (u32 other = ADD_THREADS - 32; other; other -= 32) {
            scatter(inverses + other, ADD_THREADS, loose_product(gather(inverses + other, ADD_THREADS), all));
            all = loose_product(all, gather(products + other, ADD_THREADS));
        }
        scatter(inverses, ADD_THREADS, all);
    }
    __syncthreads();
}

// Affine additions, six products each. A thread advances many runs by one step with one inverse.
// It visits them back and forth, so that the pass which ends one step also prepares the next. A denominator is 1 where
// an addition needs no slope, so that their product never vanishes. The number of runs is a multiple of the threads'.
KERNEL(ADD_THREADS, ADD_BLOCKS, NAMED(add_affine), Runs runs, u32 first_step, u32 steps, const uint2* schedule,
       const Affine<F>* points, uint4* kept, Point<F>* slots) {
    if (first_step >= runs.length()) return;
    steps = min(steps, runs.length() - first_step);
    const u32 threads = gridDim.x * ADD_THREADS, batch = runs.count / threads;
    u32 run = thread_index(), stride = threads;
    Warp::Exchange* const exchanges = dynamic_shared<Warp::Exchange>(ADD_THREADS / 32 * sizeof(Warp::Exchange));
    const Warp warp(exchanges[threadIdx.x / 32]);
    Operands operands;

    // The two running products wait in shared memory, which leaves the registers to the multiplications.
    __shared__ uint4 running[2][PARTS][ADD_THREADS];
    uint4 *const inverse = &running[0][0][threadIdx.x], *const product = &running[1][0][threadIdx.x];
    // Multiplies a running product by a denominator, and gives what it was times `rise`.
    const auto advance = [&](uint4* total, const F& across, const F& rise) {
        const F scaled = loose_product(warp, gather(total, ADD_THREADS), rise);
        scatter(total, ADD_THREADS, loose_product(warp, gather(total, ADD_THREADS), across));
        return scaled;
    };
    const auto prepare = [&](const Affine<F>& sum, const Affine<F>& point) {
        uint4* const kept_rise = kept_at(kept, run, RISE);
        F across = point.x - sum.x, rise = point.y - sum.y;
        bool has_slope = true;
        if (maybe_special(sum.x, point.x)) {
            if (sum.is_identity() || point.is_identity()) has_slope = false, scatter(kept_rise, 32, sum.y);
            else if (across.is_zero() && rise.is_zero()) across = sum.y + sum.y, rise = square(sum.x), rise = rise + rise + rise;
            else if (across.is_zero()) has_slope = false, scatter(kept_rise, 32, F::zero());
            if (!has_slope) across = F::one();
        }
        rise = advance(product, across, rise);
        if (has_slope) scatter(kept_rise, 32, rise);
    };

    scatter(product, ADD_THREADS, F::one());
    if (first_step == 0) {
        NO_UNROLL for (u32 i = 0; i < batch; i++, run += stride) scatter(kept_at(kept, run, SUM_X), 32, F::zero());
    } else {
        u32 entry = schedule[run].x;
        operands.order_kept(kept, run), operands.order_point(point_at(points, entry));
        NO_UNROLL for (u32 i = 1; i <= batch; i++, run += stride) {
            const u32 next = i < batch ? schedule[run + stride].x : NONE;
            operands.await();
            const Affine<F> sum = {operands.get(SUM_X), operands.get(RISE)}, point = operands.point(entry);
            if (i < batch) operands.order_kept(kept, run + stride), operands.order_point(point_at(points, next));
            prepare(sum, point);
            entry = next;
        }
    }

    NO_UNROLL for (u32 step = 0; step < steps; step++, schedule += runs.count) {
        const bool last = step + 1 == steps;
        stride = -stride, run += stride;
        uint2 task = schedule[run];
        operands.order_kept(kept, run), operands.order_point(point_at(points, task.x));
        invert_all(running[0][0], running[1][0], step + blockIdx.x);
        scatter(product, ADD_THREADS, F::one());
        operands.await();
        NO_UNROLL for (u32 i = 0; i < batch; i++, run += stride) {
            const bool more = i + 1 < batch;
            const uint2 next = more ? schedule[run + stride] : task;
            const u32 following = last ? NONE : schedule[runs.count + run].x;

            const F sum_x = operands.get(SUM_X), point_x = operands.get(POINT_X);
            F across = point_x - sum_x;
            bool has_slope = true;
            if (maybe_special(sum_x, point_x)) {
                has_slope = !sum_x.is_zero() && !point_x.is_zero() && !(across.is_zero() && operands.get(RISE).is_zero());
                if (!has_slope) across = F::one();
                else if (across.is_zero()) across = operands.point(task.x).y, across = across + across;
            }
            const F slope = advance(inverse, across, operands.get(RISE));

            // The new sum is found from the point, whose y is at hand.
            Affine<F> sum = operands.point(task.x);
            const F both_x = operands.get(SUM_X) + sum.x;
            if (!has_slope && !operands.get(SUM_X).is_zero())
                sum = {sum.is_identity() ? operands.get(SUM_X) : F::zero(), operands.get(RISE)};
            if (more) operands.order_kept(kept, run + stride), operands.order_point(point_at(points, next.x));
            operands.order_point(point_at(points, following), FOLLOWING_X);

            const F x = square(warp, slope) - both_x, fall = sum.x - x;
            if (has_slope) sum.x = x;
            const F y = tightened(loose_product(warp, slope, fall)) - sum.y;
            if (has_slope) sum.y = y;
            if (task.y != NONE) slots[task.y] = Point<F>::from(sum), sum.x = F::zero();
            scatter(kept_at(kept, run, SUM_X), 32, sum.x);
            operands.await();
            if (last) scatter(kept_at(kept, run, RISE), 32, sum.y);
            else prepare(sum, operands.point(following, FOLLOWING_X));
            task = next;
        }
    }
}
