// A sorted list of entries, cut into runs of equal length whatever the sizes of its buckets.
//
// The piece of a bucket that holds its first entry is summed into that bucket's slot. A piece that
// begins with a run, in mid-bucket, is summed into the run's own slot, which follows those of the buckets.
#pragma once
#include "platform.cuh"

struct Runs {
    const u32* entries;
    // One for each bucket, and then the number of entries.
    const u32* offsets;
    // The bucket of each run's first entry, and then `last_piece`.
    u32* first_buckets;
    u32 buckets, count;

    INLINE u32 total() const { return offsets[buckets]; }
    // The highest number that a piece has within its bucket.
    INLINE u32& last_piece() const { return first_buckets[count]; }
    INLINE u32 length() const { return (total() + count - 1) / count; }

    // The bucket of an entry, which is `low` or later, and most often just there.
    INLINE u32 bucket_of(u32 entry, u32 low) const {
        if (offsets[low + 1] > entry) return low;
        for (u32 high = buckets; high - low > 1;) {
            const u32 middle = low + (high - low) / 2;
            if (offsets[middle] <= entry) low = middle;
            else high = middle;
        }
        return low;
    }
};

// Steps through one run.
struct Walk {
    u32 run, start, end, at, bucket = 0, bucket_end = 0;

    INLINE Walk(const Runs& runs, u32 run, u32 skipped) : run(run) {
        start = min(run * runs.length(), runs.total());
        end = min(start + runs.length(), runs.total());
        at = start + skipped;
    }

    INLINE bool more() const { return at < end; }

    // Must come first, with a bucket that is not after the next entry's.
    INLINE void seek(const Runs& runs, u32 low) {
        bucket = runs.bucket_of(at, low);
        bucket_end = min(runs.offsets[bucket + 1], end);
    }

    // Passes an entry. Gives the slot for the sum so far if that entry ends a piece, and else NONE.
    INLINE u32 pass(const Runs& runs) {
        if (++at < bucket_end) return NONE;
        const u32 slot = runs.offsets[bucket] >= start ? bucket : runs.buckets + run;
        if (more()) seek(runs, bucket + 1);
        return slot;
    }
};
