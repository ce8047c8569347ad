// The additions of an MSM: each run's points are summed into slots (see runs.cuh).
// The including file defines the field F, NAMED(kernel), and the launch bounds XYZZ_BLOCKS and AFFINE_BLOCKS.
#pragma once
#include "curve.cuh"
#include "runs.cuh"
#include "warp.cuh"

constexpr u32 ADD_THREADS = ADD_BLOCK_BYTES / sizeof(F);

static __device__ const Affine<F> NOTHING = {};

// From number FIRST_MERGED on, the points are sums that merge.cu has made.
static INLINE const Affine<F>* point_at(const Affine<F>* points, const Affine<F>* merged, u32 entry) {
    return entry == NONE ? &NOTHING : (entry >> 1 < FIRST_MERGED ? points : merged) + (entry >> 1) % FIRST_MERGED;
}

// One thread's way through its run, with a sum in XYZZ coordinates: ten products an addition, and almost no memory traffic.
// `Sum` holds a Point<F>.
template <class Sum> class Walk {
    const Runs& runs;
    const Affine<F>*points, *merged;
    Point<F>* slots;
    u32 run, position, end, place, next = NONE;
    uint2 cursor = {};

  public:
    Sum sum;

    INLINE Walk(const Runs& runs, u32 run, const Affine<F>* points, const Affine<F>* merged, Point<F>* slots)
        : runs(runs), points(points), merged(merged), slots(slots), run(run), position(run * runs.length()),
          end(min(position + runs.length(), runs.total())), place(runs.interleaved ? run : position) {
        if (position < end) next = runs.entries[place], cursor = runs.cursor(position, runs.first_buckets[run]);
        sum = Point<F>::identity();
    }

    INLINE bool has_more() const { return position < end; }

    // The point that is to be added next.
    INLINE Affine<F> take() {
        const Affine<F> point = point_at(points, merged, next)->negated_if(next & 1);
        if (position + 1 < end) next = runs.entries[place += runs.interleaved ? runs.count : 1];
        return point;
    }

    // Leaves a point that is in the sum, and stores that at the end of a bucket or of the run.
    INLINE void pass() {
        if (++position != cursor.y && position != end) return;
        slots[position == cursor.y ? cursor.x : runs.buckets + run + 1] = sum;
        sum = Point<F>::identity();
        if (position < end) cursor = runs.cursor(position, cursor.x + 1);
    }
};

KERNEL(ADD_THREADS, XYZZ_BLOCKS, NAMED(add_runs), Runs runs, u32 first_run, const Affine<F>* points, const Affine<F>* merged,
       Point<F>* slots) {
    Walk<Point<F>> walk(runs, first_run + thread_index(), points, merged, slots);
    while (walk.has_more()) walk.sum += walk.take(), walk.pass();
}

// An element whose 16-byte parts lie `stride` apart.
template <class T> static INLINE T gather(const uint4* first, u32 stride) {
    uint4 parts[sizeof(T) / 16];
    UNROLL for (u32 i = 0; i < sizeof(T) / 16; i++) parts[i] = first[i * stride];
    T value;
    memcpy(&value, parts, sizeof value);
    return value;
}

template <class T> static INLINE void scatter(uint4* first, u32 stride, const T& value) {
    uint4 parts[sizeof(T) / 16];
    memcpy(parts, &value, sizeof value);
    UNROLL for (u32 i = 0; i < sizeof(T) / 16; i++) first[i * stride] = parts[i];
}

constexpr u32 PARTS = sizeof(F) / 16, KEPT = (sizeof(F) == sizeof(Fp) ? G1_KEPT_BYTES : G2_KEPT_BYTES) / sizeof(F);

// What one affine addition reads. The first KEPT are kept for each run from step to step. DELTA_Y is the slope's numerator
// as `Slopes::defer` leaves it. If the point is the identity it is the sum's y instead, and if the point is the sum's
// opposite it is 0.
enum Operand { SUM_X, DELTA_Y, NORMS, POINT_X = KEPT, POINT_Y, OPERANDS };

// The kept operands of a warp's runs are interleaved, so that its accesses coalesce.
static INLINE uint4* kept_at(uint4* kept, u32 run, Operand operand) {
    return kept + (size_t(run / 32) * KEPT + operand) * PARTS * 32 + run % 32;
}

namespace {

// Fetches operands into shared memory, well ahead of their use and without holding registers.
struct Operands {
    static INLINE uint4* place(Operand operand) {
        __shared__ uint4 staged[OPERANDS][PARTS][ADD_THREADS];
        return &staged[operand][0][threadIdx.x];
    }
    static INLINE void order_kept(uint4* kept, u32 run) {
        const uint4* from = kept_at(kept, run, SUM_X);
        UNROLL for (u32 i = 0; i < KEPT * PARTS; i++) start_copy<false>(place(SUM_X) + i * ADD_THREADS, from + i * 32);
    }
    static INLINE void order_point(const Affine<F>* point) {
        const uint4* from = reinterpret_cast<const uint4*>(point);
        UNROLL for (u32 i = 0; i < 2 * PARTS; i++) start_copy<true>(place(POINT_X) + i * ADD_THREADS, from + i);
    }
    template <class T = F> static INLINE T get(Operand operand, u32 index = 0) {
        return gather<T>(place(operand) + index * sizeof(T) / 16 * ADD_THREADS, ADD_THREADS);
    }
    static INLINE Affine<F> point(u32 entry) { return Affine<F>{get(POINT_X), get(POINT_Y)}.negated_if(entry & 1); }
};

// Montgomery's trick: a thread's slopes share one inversion. `defer` multiplies their denominators up, and once that
// product is inverted, `finish` takes them in the opposite order. In Fp2, 1 / d is d's conjugate over its norm, so that
// the running products are in Fp there too. They wait in shared memory, which leaves the registers to the multiplications.
struct Slopes {
    enum Running { INVERSE, PRODUCT };
    Warp warp;

    static INLINE uint4* place(Running which, u32 thread) {
        __shared__ uint4 running[2][sizeof(Fp) / 16][ADD_THREADS];
        return &running[which][0][thread];
    }
    static INLINE Fp get(Running which, u32 thread = threadIdx.x) { return gather<Fp>(place(which, thread), ADD_THREADS); }
    static INLINE void set(Running which, const Fp& value, u32 thread = threadIdx.x) { scatter(place(which, thread), ADD_THREADS, value); }

    // Multiplies a running product by a denominator, and gives what it was times `factor`.
    INLINE Fp advance(Running which, const Fp& denominator, const Fp& factor) const {
        const Fp scaled = loose_product(warp, get(which), factor);
        set(which, loose_product(warp, get(which), denominator));
        return scaled;
    }

    INLINE Fp defer(const Fp& delta_x, const Fp& delta_y, uint4*) const { return advance(PRODUCT, delta_x, delta_y); }
    INLINE Fp finish(const Fp& delta_x) const { return advance(INVERSE, delta_x, Operands::get<Fp>(DELTA_Y)); }

    INLINE Fp2 defer(const Fp2& delta_x, const Fp2& delta_y, uint4* kept_norms) const {
        const Fp norm = loose_norm(warp, delta_x);
        scatter(kept_norms, 32, Fp2{norm, get(PRODUCT)});
        set(PRODUCT, loose_product(warp, get(PRODUCT), norm));
        return loose_product(warp, delta_y, {delta_x.re, -delta_x.im});
    }
    INLINE Fp2 finish(const Fp2&) const {
        const Fp over_norm = advance(INVERSE, Operands::get<Fp>(NORMS), Operands::get<Fp>(NORMS, 1));
        const auto part = [&](u32 index) { return tightened(loose_product(warp, Operands::get<Fp>(DELTA_Y, index), over_norm)); };
        return {part(0), part(1)};
    }

    // Inverts each thread's product. That costs the same for one lane as for all, so one warp inverts for the block.
    static INLINE void invert_all(u32 turn) {
        __syncthreads();
        if (threadIdx.x / 32 == turn % (ADD_THREADS / 32)) {
            const u32 lane = threadIdx.x % 32;
            Fp all = get(PRODUCT, lane);
            NO_UNROLL for (u32 other = lane + 32; other < ADD_THREADS; other += 32)
                set(INVERSE, all, other), all = loose_product(all, get(PRODUCT, other));
            all = invert(tightened(all));
            NO_UNROLL for (u32 other = lane + ADD_THREADS - 32; other > lane; other -= 32)
                set(INVERSE, loose_product(get(INVERSE, other), all), other), all = loose_product(all, get(PRODUCT, other));
            set(INVERSE, all, lane);
        }
        __syncthreads();
    }
};

} // namespace

// Whether a sum and a point with this x might be anything but two different points. It is rarely true,
// except when a sum starts from the identity.
static INLINE bool maybe_special(const F& sum_x, const F& x) {
    return sum_x.sample() == 0 || x.sample() == 0 || sum_x.sample() == x.sample();
}

// Batch-affine additions, six products each. With the slope m = delta_y / delta_x from the sum to the point,
//
//   x' = m^2 - sum.x - point.x,   y' = m (point.x - x') - point.y.
//
// A thread advances many runs by one step with one inverse. It visits them back and forth, so that the pass which ends one
// step also prepares the next. A denominator is 1 where an addition needs no slope, so that their product never vanishes.
// Each thread has a `batch` of the first runs, and `first_step` is even. Given `prefixes` in place of `slots`, a sum
// is not reset at the end of a bucket (see runs.cu).
KERNEL(ADD_THREADS, AFFINE_BLOCKS, NAMED(add_affine), Runs runs, u32 batch, u32 first_step, u32 steps, const Affine<F>* points,
       const Affine<F>* merged, Progress progress, Point<F>* slots, Affine<F>* prefixes) {
    const u32 length = runs.length(), threads = gridDim.x * ADD_THREADS;
    if (first_step >= length) return;
    static_assert(sizeof(Warp::Exchange) == AFFINE_WARP_BYTES);
    Warp::Exchange* const exchanges = dynamic_shared<Warp::Exchange>(ADD_THREADS / 32 * sizeof(Warp::Exchange));
    const Slopes slopes = {Warp(exchanges[threadIdx.x / 32])};
    const Warp& warp = slopes.warp;
    uint4* const kept = progress.kept;
    u32 run = thread_index() - threads, stride = -threads;

    const auto prepare = [&](const Affine<F>& sum, const Affine<F>& point) {
        uint4* const kept_delta = kept_at(kept, run, DELTA_Y);
        F delta_x = point.x - sum.x, delta_y = point.y - sum.y;
        bool has_slope = true;
        if (maybe_special(sum.x, point.x)) {
            if (sum.is_identity() || point.is_identity()) {
                has_slope = false, scatter(kept_delta, 32, sum.y);
            } else if (delta_x.is_zero() && delta_y.is_zero()) {
                delta_x = sum.y + sum.y, delta_y = square(sum.x), delta_y = delta_y + delta_y + delta_y;
            } else if (delta_x.is_zero()) {
                has_slope = false, scatter(kept_delta, 32, F::zero());
            }
            if (!has_slope) delta_x = F::one();
        }
        delta_y = slopes.defer(delta_x, delta_y, kept_at(kept, run, NORMS));
        if (has_slope) scatter(kept_delta, 32, delta_y);
    };

    // Ends a run's step: stores the sum if it is wanted, and prepares the next addition, whose point has been ordered.
    // Then the point of entry `next` can take its place.
    const auto leave = [&](Affine<F> sum, u32 slot, u32 following, bool last, u32 next) {
        if (slot != NONE && prefixes) prefixes[slot] = sum;
        else if (slot != NONE) slots[slot] = Point<F>::from(sum), sum.x = F::zero();
        finish_copies();
        const Affine<F> point = Operands::point(following);
        Operands::order_point(point_at(points, merged, next));
        if (!last) scatter(kept_at(kept, run, SUM_X), 32, sum.x), prepare(sum, point);
        finish_copies();
    };
    // Moves a run's cursor past a step, and gives the slot that this completes.
    const auto pass = [&](uint2 cursor, u32 step) {
        const u32 position = run * length + step + 1;
        if (cursor.y != position) return step + 1 == length && cursor.y ? runs.buckets + run + 1 : NONE;
        const u32 end = runs.offsets[min(cursor.x + 2, runs.buckets)];
        progress.cursors[run] = end > position ? uint2{cursor.x + 1, end} : runs.cursor(position, cursor.x + 1);
        return cursor.x;
    };

    Slopes::set(Slopes::PRODUCT, first_step ? gather<Fp>(progress.products + thread_index(), threads) : Fp::one());
    // In the first step, the sum is the point.
    if (first_step == 0) {
        stride = threads, run += stride;
        NO_UNROLL for (u32 i = 0; i < batch; i++, run += stride) {
            const u32 entry = runs.entries[run], following = length > 1 ? runs.entries[runs.count + run] : NONE;
            Operands::order_point(point_at(points, merged, following));
            leave(point_at(points, merged, entry)->negated_if(entry & 1), pass(progress.cursors[run], 0), following, length == 1, NONE);
        }
    }
    NO_UNROLL for (u32 step = max(first_step, 1u); step < min(first_step + steps, length); step++) {
        const bool last = step + 1 == length;
        stride = -stride, run += stride;
        u32 entry = runs.entries[step * runs.count + run];
        uint2 cursor = progress.cursors[run];
        Operands::order_kept(kept, run), Operands::order_point(point_at(points, merged, entry));
        Slopes::invert_all(step + blockIdx.x);
        Slopes::set(Slopes::PRODUCT, Fp::one());
        finish_copies();
        NO_UNROLL for (u32 i = 0; i < batch; i++, run += stride) {
            const bool more = i + 1 < batch;
            const u32 next = more ? runs.entries[step * runs.count + run + stride] : NONE;
            const u32 following = last ? NONE : runs.entries[(step + 1) * runs.count + run];
            const uint2 own = cursor;
            if (more) cursor = progress.cursors[run + stride];
            const u32 slot = pass(own, step);

            const F sum_x = Operands::get(SUM_X), point_x = Operands::get(POINT_X);
            F delta_x = point_x - sum_x;
            bool has_slope = true;
            if (maybe_special(sum_x, point_x)) {
                has_slope = !sum_x.is_zero() && !point_x.is_zero() && !(delta_x.is_zero() && Operands::get(DELTA_Y).is_zero());
                if (!has_slope) delta_x = F::one();
                else if (delta_x.is_zero()) delta_x = Operands::point(entry).y, delta_x = delta_x + delta_x;
            }
            const F slope = slopes.finish(delta_x);

            // The new sum is found from the point, whose y is at hand.
            Affine<F> sum = Operands::point(entry);
            const F both_x = Operands::get(SUM_X) + sum.x;
            if (!has_slope && !Operands::get(SUM_X).is_zero())
                sum = {sum.is_identity() ? Operands::get(SUM_X) : F::zero(), Operands::get(DELTA_Y)};
            if (more) Operands::order_kept(kept, run + stride);
            Operands::order_point(point_at(points, merged, following));

            // As in `tight_difference`, whose rare branch also serves where there is no slope.
            const auto settled = [&](F loose, const F& otherwise) {
                if (!has_slope || may_be_loose(loose)) {
                    if (!has_slope) loose = otherwise;
                    loose = tightened(loose);
                }
                return loose;
            };
            const F x = settled(loose_square(warp, slope) - both_x, sum.x), fall = sum.x - x;
            sum = {x, settled(loose_product(warp, slope, fall) - sum.y, sum.y)};
            leave(sum, slot, following, last, next);
            entry = next;
        }
    }
    scatter(progress.products + thread_index(), threads, Slopes::get(Slopes::PRODUCT));
}
