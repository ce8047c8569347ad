// A sorted list of entries, cut into runs of equal length whatever the sizes of its buckets.
//
// A bucket that lies in several runs is summed in pieces. One goes to the bucket's slot, and one to the slot of each run
// that begins in mid-bucket. The runs' slots follow those of the buckets.
#pragma once
#include "shapes.cuh"

struct Runs {
    // Each is `point << 1 | negate`, or NONE.
    u32* entries;
    // One for each bucket, and then the number of entries.
    u32* offsets;
    // The bucket of each run's first entry, and then `last_piece`.
    u32* first_buckets;
    u32 buckets, count;
    // Whether the entries lie step by step instead of run by run, so that a warp's reads coalesce.
    u32 interleaved;

    INLINE u32 total() const { return offsets[buckets]; }
    // The highest number that a piece has within its bucket.
    INLINE u32& last_piece() const { return first_buckets[count]; }
    INLINE u32 length() const { return (total() + count - 1) / count; }

    // The entry at a position of the sorted list.
    INLINE u32& entry(u32 position) const {
        return entries[interleaved ? position % length() * count + position / length() : position];
    }

    // The bucket of a position, which is `low` or later, and most often near it.
    INLINE u32 bucket_of(u32 position, u32 low) const {
        u32 high = low + 1;
        for (u32 step = 2; offsets[high] <= position; step *= 8) low = high, high = min(low + step, buckets);
        while (high - low > 1) {
            const u32 middle = low + (high - low) / 2;
            (offsets[middle] <= position ? low : high) = middle;
        }
        return low;
    }

    // That bucket and its end, or zeros past the list.
    INLINE uint2 cursor(u32 position, u32 low) const {
        if (position >= total()) return {0, 0};
        const u32 bucket = bucket_of(position, low);
        return {bucket, offsets[bucket + 1]};
    }
};

// What the batch-affine kernel keeps between steps.
struct Progress {
    // For each run.
    uint2* cursors;
    uint4* kept;
    // For each thread, the product of its denominators.
    uint4* products;
};
