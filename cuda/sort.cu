// Sorts the digits of an MSM's scalars by bucket, in two passes: into coarse bins, then within each bin.
//
// The result is a list of entries, `point index << 1 | negate`, and each bucket's offset in it. Zero
// digits are dropped. Bins and buckets are numbered from the first window of the group being sorted.
// Several vectors of scalars may share the points. The windows of each then follow those of the one before.
#include "scan.cuh"
#include "shapes.cuh"
#include "windows.cuh"

// A block reads a tile at a time.
constexpr u32 THREADS = 1024, TILE = SORT_TILE, ITEMS = TILE / THREADS, BINS = 2048, OWNED = BINS / THREADS;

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

// How many items a block has for each bin or bucket, and then where the next of them goes.
struct Tally {
    u32 of[BINS];

    INLINE void clear() {
        UNROLL for (u32 i = 0; i < OWNED; i++) of[i * THREADS + threadIdx.x] = 0;
        __syncthreads();
    }

    // Counts the digits of `span` scalars by bin.
    INLINE void count(const Digits& digits, u32 window, u32 first, u32 span) {
        clear();
        for (u32 at = 0; at < span; at += TILE) {
            i32 digit[ITEMS];
            digits.get(first + at, window, digit);
            UNROLL for (u32 i = 0; i < ITEMS; i++)
                if (digit[i]) atomicAdd(&of[(abs(digit[i]) - 1) >> digits.fine_bits], 1u);
        }
        __syncthreads();
    }

    // Replaces the counts by starts, and gives their sum.
    INLINE u32 scan() {
        u32 counts[OWNED], sum = 0;
        UNROLL for (u32 i = 0; i < OWNED; i++) sum += counts[i] = of[OWNED * threadIdx.x + i];
        Scanned scanned = block_scan<THREADS>(sum);
        UNROLL for (u32 i = 0; i < OWNED; i++) of[OWNED * threadIdx.x + i] = scanned.before, scanned.before += counts[i];
        __syncthreads();
        return scanned.total;
    }
};

// The rest is for `block_scan`.
static_assert(sizeof(Tally) + THREADS / 8 <= TALLY_BYTES);

// Counts each bin's entries. A block takes `span` scalars of one window, and its neighbours take the same scalars, so
// that those come from the cache.
KERNEL(THREADS, 1, sort_count, Digits digits, u32 span, u32* totals) {
    __shared__ Tally tally;
    const u32 window = digits.group_window + blockIdx.x;
    tally.count(digits, window, blockIdx.y * span, span);
    for (u32 bin = threadIdx.x; bin < BINS; bin += THREADS)
        if (tally.of[bin]) atomicAdd(&totals[digits.first_bin(window) + bin], tally.of[bin]);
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

// Entries in order of their bins, and the bucket of each within its bin.
struct Binned {
    u32* entries;
    uint16_t* buckets;
};

// Deals the windows from `first_window` on into their bins. `binned` starts with that window's first bin. A block takes
// `span` scalars, up to 2^16, and groups them in six bytes of shared memory each, so that they leave in runs.
KERNEL(THREADS, 1, sort_coarse, Digits digits, u32 first_window, u32 span, const u32* starts, u32* cursors, Binned binned) {
    __shared__ Tally tally;
    // Each one's bucket and sign, and its position in the span.
    u32* const keys = dynamic_shared<u32>(6 * span);
    uint16_t* const positions = reinterpret_cast<uint16_t*>(keys + span);
    const u32 window = first_window + blockIdx.y, first = blockIdx.x * span, base = starts[digits.first_bin(first_window)];
    tally.count(digits, window, first, span);

    // Neighbouring lanes reserve in neighbouring bins, since all blocks wait for these few lines.
    u32 counts[OWNED], places[OWNED];
    UNROLL for (u32 i = 0; i < OWNED; i++) {
        counts[i] = tally.of[i * THREADS + threadIdx.x];
        places[i] = counts[i] ? atomicAdd(&cursors[digits.first_bin(window) + i * THREADS + threadIdx.x], counts[i]) : 0;
    }
    const u32 total = tally.scan();
    for (u32 at = 0; at < span; at += TILE) {
        i32 digit[ITEMS];
        digits.get(first + at, window, digit);
        UNROLL for (u32 i = 0; i < ITEMS; i++) {
            if (!digit[i]) continue;
            const u32 bucket = abs(digit[i]) - 1, place = atomicAdd(&tally.of[bucket >> digits.fine_bits], 1u);
            keys[place] = bucket << 1 | (digit[i] < 0), positions[place] = at + i * THREADS + threadIdx.x;
        }
    }
    __syncthreads();
    UNROLL for (u32 i = 0; i < OWNED; i++) {
        u32& end = tally.of[i * THREADS + threadIdx.x];
        end = places[i] - base + counts[i] - end;
    }
    __syncthreads();
    for (u32 i = threadIdx.x; i < total; i += THREADS) {
        const u32 key = keys[i], scalar = first + positions[i], place = tally.of[key >> (digits.fine_bits + 1)] + i;
        binned.entries[place] = (digits.points ? digits.points[scalar] : scalar) << 1 | (key & 1);
        binned.buckets[place] = key >> 1 & ((1 << digits.fine_bits) - 1);
    }
}

// A block sorts one bin into `entries`, and writes the offsets of its buckets. It takes them in a few rounds, each of
// which is put together in `room` words of shared memory. Entries past that are written one by one.
KERNEL(THREADS, 1, sort_fine, Binned binned, const u32* starts, u32 first_bin, u32 fine_bits, u32 room, u32* offsets,
       u32* entries) {
    constexpr u32 MOST_ROUNDS = 8, AHEAD = 2 * ITEMS;
    __shared__ Tally tally;
    u32* const staged = dynamic_shared<u32>(4 * room);
    const u32 bin = first_bin + blockIdx.x, start = starts[bin], count = starts[bin + 1] - start;
    const u32* const binned_entries = binned.entries + (start - starts[first_bin]);
    const uint16_t* const binned_buckets = binned.buckets + (start - starts[first_bin]);
    entries += start;
    const auto load = [&](const auto* from, u32 first, u32* items) {
        UNROLL for (u32 i = 0; i < AHEAD; i++) items[i] = first + i * THREADS < count ? from[first + i * THREADS] : NONE;
    };

    u32 bucket[AHEAD], entry[AHEAD];
    tally.clear();
    for (u32 first = threadIdx.x; first < count; first += AHEAD * THREADS) {
        load(binned_buckets, first, bucket);
        UNROLL for (u32 i = 0; i < AHEAD; i++)
            if (bucket[i] != NONE) atomicAdd(&tally.of[bucket[i]], 1u);
    }
    __syncthreads();
    tally.scan();
    for (u32 i = threadIdx.x; i >> fine_bits == 0; i += THREADS) offsets[(bin << fine_bits) + i] = start + tally.of[i];

    const u32 rounds = min(count / (room - room / 32) + 1, MOST_ROUNDS);
    for (u32 round = 0; round < rounds; round++) {
        const u32 low = (round << fine_bits) / rounds, high = ((round + 1) << fine_bits) / rounds;
        const u32 from = tally.of[low], taken = min(tally.of[high] - from, room);
        __syncthreads();
        for (u32 first = threadIdx.x; taken && first < count; first += AHEAD * THREADS) {
            load(binned_buckets, first, bucket), load(binned_entries, first, entry);
            UNROLL for (u32 i = 0; i < AHEAD; i++) {
                if (bucket[i] - low >= high - low) continue;
                const u32 place = atomicAdd(&tally.of[bucket[i]], 1u);
                if (place - from < room) staged[place - from] = entry[i];
                else entries[place] = entry[i];
            }
        }
        __syncthreads();
        for (u32 i = threadIdx.x; i < taken; i += THREADS) entries[from + i] = staged[i];
    }
}
