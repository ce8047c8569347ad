// The additions of an MSM: each run's points are summed into slots (see runs.cuh).
// The including file defines the field F, NAMED(kernel), and the launch bound ADD_BLOCKS.
#pragma once
#include "curve.cuh"
#include "runs.cuh"

// As many as have room for their operands in 48 KiB of shared memory.
constexpr u32 ADD_THREADS = 128 * sizeof(Fp) / sizeof(F);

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

// What one affine addition reads. The first three are kept for each run from step to step.
enum Operand { SUM_X, SUM_Y, PREFIX, POINT_X, POINT_Y, FOLLOWING_X, OPERANDS };

// The kept operands of a warp's runs are interleaved, so that its accesses coalesce.
static INLINE uint4* kept_at(uint4* kept, u32 run, Operand operand) {
    return kept + (size_t(run / 32) * 3 + operand) * PARTS * 32 + run % 32;
}

static __device__ const Affine<F> NOTHING = {};

static INLINE const uint4* point_at(const Affine<F>* points, u32 entry) {
    return reinterpret_cast<const uint4*>(entry == NONE ? &NOTHING : &points[entry >> 1]);
}

namespace {

// Fetches operands into shared memory, well ahead of their use and without holding registers.
class Operands {
    static INLINE u32 stride(Operand operand) { return operand <= PREFIX ? 32 : 1; }
    static INLINE uint4* place(Operand operand) {
        __shared__ uint4 staged[OPERANDS][PARTS][ADD_THREADS];
        return &staged[operand][0][threadIdx.x];
    }

  public:
    INLINE void order(Operand operand, const uint4* from) {
        UNROLL for (u32 i = 0; i < PARTS; i++) start_copy(place(operand) + i * ADD_THREADS, from + i * stride(operand));
    }
    INLINE void await() { finish_copies(); }
    INLINE F get(Operand operand) const { return gather(place(operand), ADD_THREADS); }

    INLINE void order_addition(uint4* kept, u32 run, const uint4* point) {
        order(PREFIX, kept_at(kept, run, PREFIX));
        order(SUM_X, kept_at(kept, run, SUM_X)), order(SUM_Y, kept_at(kept, run, SUM_Y));
        order(POINT_X, point), order(POINT_Y, point + PARTS);
    }
};

} // namespace

// Whether a sum and a point with this x might be anything but two different points. It is rarely true,
// except when a sum starts from the identity.
static INLINE bool maybe_special(const F& sum_x, const F& x) {
    return sum_x.sample() == 0 || x.sample() == 0 || sum_x.sample() == x.sample();
}

// The denominator of the slope between a run's sum and an entry's point, whose x are given. It is 1 where
// the addition needs no slope, so that the shared product never vanishes.
static INLINE F denominator(const F& sum_x, const F& x, uint4* kept, u32 run, const Affine<F>* points, u32 entry) {
    F difference = x - sum_x;
    if (maybe_special(sum_x, x)) {
        if (sum_x.is_zero() || x.is_zero()) {
            difference = F::one();
        } else if (difference.is_zero()) {
            const F y = gather(kept_at(kept, run, SUM_Y), 32);
            difference = fetch(points, entry).y == y ? y + y : F::one();
        }
    }
    return difference;
}

// Affine additions, six products each. A thread advances many runs by one step with one inverse.
// It visits them back and forth, so that the pass which uses one step's prefix products also makes
// the next step's. The number of runs is a multiple of the number of threads.
KERNEL(ADD_THREADS, ADD_BLOCKS, NAMED(add_affine), Runs runs, u32 first_step, u32 steps, const uint2* schedule,
       const Affine<F>* points, uint4* kept, Point<F>* slots) {
    if (first_step >= runs.length()) return;
    steps = min(steps, runs.length() - first_step);
    const u32 threads = gridDim.x * ADD_THREADS, batch = runs.count / threads;
    u32 run = thread_index(), stride = threads;

    // The two running products wait in shared memory, which leaves the registers to the multiplications.
    __shared__ uint4 running[2][PARTS][ADD_THREADS];
    uint4 *const inverse = &running[0][0][threadIdx.x], *const product = &running[1][0][threadIdx.x];
    const auto multiply = [](uint4* total, const F& by) {
        scatter(total, ADD_THREADS, loose_product(gather(total, ADD_THREADS), by));
    };
    const auto extend_product = [&](const F& sum_x, const F& x, u32 entry) {
        scatter(kept_at(kept, run, PREFIX), 32, gather(product, ADD_THREADS));
        multiply(product, denominator(sum_x, x, kept, run, points, entry));
    };

    scatter(product, ADD_THREADS, F::one());
    NO_UNROLL for (u32 i = 0, entry = schedule[run].x; i < batch; i++, run += stride) {
        const u32 next = i + 1 < batch ? schedule[run + stride].x : NONE;
        if (first_step == 0) scatter(kept_at(kept, run, SUM_X), 32, F::zero());
        const F sum_x = gather(kept_at(kept, run, SUM_X), 32), x = gather(point_at(points, entry), 1);
        prefetch(point_at(points, next)), prefetch(point_at(points, next) + PARTS - 1);
        extend_product(sum_x, x, entry);
        entry = next;
    }

    Operands operands;
    NO_UNROLL for (u32 step = 0; step < steps; step++, schedule += runs.count) {
        const bool last = step + 1 == steps;
        stride = -stride, run += stride;
        uint2 task = schedule[run];
        operands.order_addition(kept, run, point_at(points, task.x));
        // An inversion costs the same for one lane as for all. So the warps take turns at inverting for the block.
        __syncthreads();
        if (threadIdx.x / 32 == (step + blockIdx.x) % (ADD_THREADS / 32)) {
            uint4 *const inverses = &running[0][0][threadIdx.x % 32], *const products = &running[1][0][threadIdx.x % 32];
            F all = gather(products, ADD_THREADS);
            NO_UNROLL for (u32 other = 32; other < ADD_THREADS; other += 32)
                scatter(inverses + other, ADD_THREADS, all), all = loose_product(all, gather(products + other, ADD_THREADS));
            all = invert(tightened(all));
            NO_UNROLL for (u32 other = ADD_THREADS - 32; other; other -= 32)
                multiply(inverses + other, all), all = loose_product(all, gather(products + other, ADD_THREADS));
            scatter(inverses, ADD_THREADS, all);
        }
        __syncthreads();
        scatter(product, ADD_THREADS, F::one());
        operands.await();
        NO_UNROLL for (u32 i = 0; i < batch; i++, run += stride) {
            const bool more = i + 1 < batch;
            const uint2 next = more ? schedule[run + stride] : task;
            const u32 following = last ? NONE : schedule[runs.count + run].x;
            const F over_run = loose_product(gather(inverse, ADD_THREADS), operands.get(PREFIX));
            multiply(inverse, denominator(operands.get(SUM_X), operands.get(POINT_X), kept, run, points, task.x));

            Affine<F> sum = {operands.get(SUM_X), operands.get(SUM_Y)};
            const Affine<F> point = Affine<F>{operands.get(POINT_X), operands.get(POINT_Y)}.negated_if(task.x & 1);
            const F both_x = sum.x + point.x;
            F rise = point.y - sum.y;
            bool has_slope = true;
            if (maybe_special(sum.x, point.x)) {
                if (sum.is_identity()) sum = point, has_slope = false;
                else if (point.is_identity()) has_slope = false;
                else if (point.x == sum.x && rise.is_zero()) rise = square(sum.x), rise = rise + rise + rise;
                else if (point.x == sum.x) sum.x = F::zero(), has_slope = false;
            }
            if (more) operands.order_addition(kept, run + stride, point_at(points, next.x));
            operands.order(FOLLOWING_X, point_at(points, following));

            const F slope = loose_product(rise, over_run), x = square(slope) - both_x, fall = sum.x - x;
            if (has_slope) sum.x = x;
            const F y = slope * fall - sum.y;
            if (has_slope) sum.y = y;
            if (task.y != NONE) slots[task.y] = Point<F>::from(sum), sum.x = F::zero();
            scatter(kept_at(kept, run, SUM_X), 32, sum.x), scatter(kept_at(kept, run, SUM_Y), 32, sum.y);
            operands.await();
            if (!last) extend_product(sum.x, operands.get(FOLLOWING_X), following);
            task = next;
        }
    }
}
