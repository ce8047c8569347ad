// Sorts the digits of an MSM's scalars by bucket, in two passes: into coarse bins, then within each bin.
//
// The result is a list of entries, `point index << 1 | negate`, and each bucket's offset in it. Zero
// digits are dropped. Bins and buckets are numbered from the first window of the group being sorted.
// Several vectors of scalars may share the points. The windows of each then follow those of the one before.
#include "scan.cuh"
#include "windows.cuh"

constexpr u32 THREADS = 512, ITEMS = 12, TILE = THREADS * ITEMS, BINS = 2048, OWNED = BINS / THREADS;

// Replaces `count` scalars by the biased form of `scalar * factor / R`. The buffer is padded to 32 of them.
KERNEL(256, 4, sort_recode, Fr* scalars, u32 count, Fr factor, Fr halves) {
    const u32 index = thread_index();
    Fr biased = Fr::zero();
    if (index < count) biased = Windows::biased(scalars[index] * factor, halves);
    __syncthreads();
    if (index >= count) return;
    UNROLL for (int i = 0; i < 8; i++) reinterpret_cast<u32*>(scalars)[first_word(index) + 32 * i] = biased.w[i];
}

struct Digits {
    // Each vector is padded to 32 scalars.
    const u32* words;
    // Each scalar's point, or null if it is the scalar's own position.
    const u32* points;
    u32 count;
    Windows windows;
    u32 group_window;
    // A bin is 2^fine_bits buckets.
    u32 fine_bits;
    // The windows of one vector.
    u32 period;

    // The digits of a thread's scalars in the tile from `first` on. Without branches, the loads overlap.
    INLINE void get(u32 first, u32 window, i32* digits) const {
        const u32* vector = words + window / period * first_word((count + 31) / 32 * 32);
        window %= period;
        UNROLL for (u32 i = 0; i < ITEMS; i++) {
            const u32 scalar = first + i * THREADS + threadIdx.x;
            digits[i] = windows.digit(vector + first_word(min(scalar, count - 1)), 32, window) & -i32(scalar < count);
        }
    }
    INLINE u32 first_bucket(u32 window) const {
        return window / period * windows.first_bucket(period) + windows.first_bucket(window % period);
    }
    INLINE u32 first_bin(u32 window) const { return (first_bucket(window) - first_bucket(group_window)) >> fine_bits; }
};
static_assert(sizeof(Digits) == 40);

// Counts each bin's entries. A block takes `span` scalars of one window.
KERNEL(THREADS, 3, sort_count, Digits digits, u32 span, u32* totals) {
    __shared__ u32 counts[BINS];
    const u32 window = digits.group_window + blockIdx.y;
    for (u32 bin = threadIdx.x; bin < BINS; bin += THREADS) counts[bin] = 0;
    __syncthreads();
    for (u32 at = 0; at < span; at += TILE) {
        i32 digit[ITEMS];
        digits.get(blockIdx.x * span + at, window, digit);
        UNROLL for (u32 i = 0; i < ITEMS; i++)
            if (digit[i]) atomicAdd(&counts[(abs(digit[i]) - 1) >> digits.fine_bits], 1u);
    }
    __syncthreads();
    for (u32 bin = threadIdx.x; bin < BINS; bin += THREADS)
        if (counts[bin]) atomicAdd(&totals[digits.first_bin(window) + bin], counts[bin]);
}

// One block turns the counts in `cursors` into starts, there and in `starts`, which has one more.
KERNEL(THREADS, 1, sort_starts, u32* cursors, u32 bins, u32* starts, u32* last_offset) {
    u32 total = 0;
    for (u32 first = 0; first < bins; first += THREADS) {
        const u32 bin = first + threadIdx.x;
        const Scanned scanned = block_scan<THREADS>(bin < bins ? cursors[bin] : 0);
        if (bin < bins) starts[bin] = cursors[bin] = total + scanned.before;
        total += scanned.total;
    }
    if (threadIdx.x == 0) starts[bins] = *last_offset = total;
}

// A tile of (bucket, entry) pairs is grouped in shared memory first, so that it leaves in runs.
struct Tile {
    uint2 pairs[TILE];
    u32 bins[BINS];

    INLINE void clear() {
        UNROLL for (u32 i = 0; i < OWNED; i++) bins[OWNED * threadIdx.x + i] = 0;
        __syncthreads();
    }

    // Replaces the counts by starts. A thread owns OWNED neighbouring bins, and keeps their counts.
    INLINE u32 scan(u32* counts) {
        __syncthreads();
        u32 sum = 0;
        UNROLL for (u32 i = 0; i < OWNED; i++) sum += counts[i] = bins[OWNED * threadIdx.x + i];
        Scanned scanned = block_scan<THREADS>(sum);
        UNROLL for (u32 i = 0; i < OWNED; i++) bins[OWNED * threadIdx.x + i] = scanned.before, scanned.before += counts[i];
        __syncthreads();
        return scanned.total;
    }

    // Deals each thread's items out by `item.x >> shift`, skipping those with x = NONE. `reserve(i, n)`
    // gives the place for n items of the thread's i-th bin, and `write(place, item)` stores one.
    template <class Reserve, class Write> INLINE void deal(const uint2* items, u32 shift, Reserve reserve, Write write) {
        clear();
        u32 counts[OWNED], places[OWNED];
        UNROLL for (u32 i = 0; i < ITEMS; i++)
            if (items[i].x != NONE) atomicAdd(&bins[items[i].x >> shift], 1u);
        const u32 total = scan(counts);
        UNROLL for (u32 i = 0; i < OWNED; i++) places[i] = counts[i] ? reserve(i, counts[i]) : 0;
        UNROLL for (u32 i = 0; i < ITEMS; i++)
            if (items[i].x != NONE) pairs[atomicAdd(&bins[items[i].x >> shift], 1u)] = items[i];
        __syncthreads();
        UNROLL for (u32 i = 0; i < OWNED; i++) bins[OWNED * threadIdx.x + i] = places[i] + counts[i] - bins[OWNED * threadIdx.x + i];
        __syncthreads();
        for (u32 i = threadIdx.x; i < total; i += THREADS) write(bins[pairs[i].x >> shift] + i, pairs[i]);
        __syncthreads();
    }
};
static_assert(sizeof(Tile) == 57344);

// Deals the windows from `first_window` on into their bins. `binned` starts with that window's first bin.
KERNEL(THREADS, 2, sort_coarse, Digits digits, u32 first_window, const u32* starts, u32* cursors, uint2* binned) {
    DYNAMIC_SHARED(Tile, tile);
    const u32 window = first_window + blockIdx.y, base = starts[digits.first_bin(first_window)];
    uint2 items[ITEMS];
    i32 digit[ITEMS];
    digits.get(blockIdx.x * TILE, window, digit);
    UNROLL for (u32 i = 0; i < ITEMS; i++) items[i].y = min(blockIdx.x * TILE + i * THREADS + threadIdx.x, digits.count - 1);
    if (digits.points) UNROLL for (u32 i = 0; i < ITEMS; i++) items[i].y = digits.points[items[i].y];
    // A zero digit gives NONE.
    UNROLL for (u32 i = 0; i < ITEMS; i++) items[i] = {u32(abs(digit[i]) - 1), items[i].y << 1 | (digit[i] < 0)};
    u32* owned = cursors + digits.first_bin(window) + OWNED * threadIdx.x;
    tile.deal(
        items, digits.fine_bits, [&](u32 i, u32 count) { return atomicAdd(owned + i, count) - base; },
        [&](u32 place, uint2 item) { binned[place] = {item.x & ((1 << digits.fine_bits) - 1), item.y}; });
}

// A block sorts one bin into `entries`, and writes the offsets of its buckets.
KERNEL(THREADS, 2, sort_fine, const uint2* binned, const u32* starts, u32 first_bin, u32 fine_bits, u32* offsets,
       u32* entries) {
    DYNAMIC_SHARED(Tile, tile);
    const u32 bin = first_bin + blockIdx.x, start = starts[bin], count = starts[bin + 1] - start;
    binned += start - starts[first_bin];
    uint2 items[ITEMS];
    const auto load = [&](u32 first) {
        UNROLL for (u32 i = 0; i < ITEMS; i++) {
            const u32 at = first + i * THREADS + threadIdx.x;
            items[i] = at < count ? binned[at] : uint2{NONE, 0};
        }
    };

    tile.clear();
    for (u32 first = 0; first < count; first += TILE) {
        load(first);
        UNROLL for (u32 i = 0; i < ITEMS; i++)
            if (items[i].x != NONE) atomicAdd(&tile.bins[items[i].x], 1u);
    }
    u32 cursor[OWNED];
    tile.scan(cursor);
    UNROLL for (u32 i = 0; i < OWNED; i++) {
        const u32 bucket = OWNED * threadIdx.x + i;
        cursor[i] = start + tile.bins[bucket];
        if (bucket >> fine_bits == 0) offsets[(bin << fine_bits) + bucket] = cursor[i];
    }
    for (u32 first = 0; first < count; first += TILE) {
        load(first);
        if (first + TILE + 16 * threadIdx.x < count && 16 * threadIdx.x < TILE) prefetch(&binned[first + TILE + 16 * threadIdx.x]);
        tile.deal(
            items, 0, [&](u32 i, u32 taken) { return (cursor[i] += taken) - taken; },
            [&](u32 place, uint2 item) { entries[place] = item.y; });
    }
}
