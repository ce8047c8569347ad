// The bookkeeping of runs, which both groups share.
#include "runs.cuh"
#include "windows.cuh"

// `last_piece` must be 0 before. Interleaved runs are filled up with NONE, and get a cursor each.
KERNEL(256, 4, runs_begin, Runs runs, uint2* cursors) {
    const u32 run = thread_index(), length = runs.length();
    if (run >= runs.count) return;
    const uint2 cursor = runs.cursor(run * length, 0);
    if (runs.interleaved) {
        cursors[run] = cursor;
        if (runs.total() + run < runs.count * length) runs.entry(runs.total() + run) = NONE;
    }
    if (!cursor.y) return;
    runs.first_buckets[run] = cursor.x;
    const u32 piece = run - runs.offsets[cursor.x] / length;
    if (piece > runs.last_piece() && cursor.y <= (run + 1) * length) atomicMax(&runs.last_piece(), piece);
}

// Weighing by prefix sums, where a run's sum is never reset. Let S(x) be that sum just before position x. It is in the
// slot of the bucket that ends there, or else of the run that begins there. For a window of N buckets, which ends at x,
//
//   sum of (j + 1) B_j  =  N S(x)  -  sum of S(offsets[j])  +  sum of (j + 1) S(t)
//
// over the runs that begin in it, at t and in bucket j. docs/mathematics.md derives this. The right side is a smaller MSM
// over the slots, with two unsigned digits of `bits` each. A layer of the grid takes a window.
struct Weights {
    const Runs& runs;
    u32 first, count, bits;

    INLINE Weights(const Runs& runs, const WindowGroup& group, u32 bits) : runs(runs), bits(bits) {
        first = group.first_bucket(group.first + blockIdx.y);
        count = group.first_bucket(group.first + blockIdx.y + 1) - first;
    }

    // The smaller MSM's bucket for a digit of 1, in the lower place.
    INLINE u32 ones() const { return 2 * blockIdx.y << bits; }

    // The entry for S(offsets[bucket]).
    INLINE u32 sum_before(u32 bucket, bool negate) const {
        const u32 position = runs.offsets[bucket];
        if (!position) return NONE;
        return (runs.offsets[bucket - 1] < position ? bucket - 1 : runs.bucket_of(position - 1, 0)) << 1 | negate;
    }

    // Calls `visit(bucket, entry)` for each digit of this thread's share of the first and the last term.
    template <class Visit> INLINE void each_digit(Visit visit) const {
        const auto term = [&](u32 weight, u32 entry) {
            if (const u32 low = weight & ((1 << bits) - 1)) visit(ones() + low - 1, entry);
            if (const u32 high = weight >> bits) visit(ones() + (1 << bits) + high - 1, entry);
        };
        const u32 length = max(runs.length(), 1u), end = (runs.offsets[first + count] + length - 1) / length;
        for (u32 run = (runs.offsets[first] + length - 1) / length + thread_index(); run < end; run += gridDim.x * blockDim.x) {
            const u32 bucket = runs.first_buckets[run];
            term(bucket - first + 1, runs.offsets[bucket] < run * length ? (runs.buckets + run) << 1 : sum_before(bucket, false));
        }
        if (thread_index() == 0) term(count, sum_before(first + count, false));
    }
};

// Counts the entries of each bucket of the smaller MSM.
KERNEL(256, 4, weights_count, Runs runs, WindowGroup group, u32 bits, u32* counts) {
    const Weights weights(runs, group, bits);
    weights.each_digit([&](u32 bucket, u32) { atomicAdd(&counts[bucket], 1u); });
    if (thread_index() == 0) atomicAdd(&counts[weights.ones()], weights.count);
}

// Writes those entries. The middle term comes first in its bucket.
KERNEL(256, 4, weights_list, Runs runs, WindowGroup group, u32 bits, u32* cursors, Runs smaller) {
    const Weights weights(runs, group, bits);
    weights.each_digit([&](u32 bucket, u32 entry) {
        smaller.entry(atomicAdd(&cursors[bucket], 1u) + (bucket == weights.ones() ? weights.count : 0)) = entry;
    });
    for (u32 j = thread_index(); j < weights.count; j += gridDim.x * blockDim.x)
        smaller.entry(smaller.offsets[weights.ones()] + j) = weights.sum_before(weights.first + j, true);
}
