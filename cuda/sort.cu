// Sorts the digits of an MSM's scalars by bucket, in two passes: into coarse bins, then within each bin.
//
// The result is a list of entries, `point index << 1 | negate`, and each bucket's offset in it. Zero
// digits are dropped. Bins and buckets are numbered from the first window of the group being sorted.
#include "runs.cuh"
#include "scan.cuh"
#include "windows.cuh"

// A block reads a tile at a time.
constexpr u32 THREADS = 1024, TILE = SORT_TILE, ITEMS = TILE / THREADS, BINS = 1 << MOST_COARSE_BITS;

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
    WindowGroup group;
    // A bin is 2^fine_bits buckets.
    u32 fine_bits;

    // Where the scalars of a window's vector begin.
    INLINE size_t first_scalar(u32 window) const { return size_t(window / group.period) * ((count + 31) / 32 * 32); }

    // The digits of a thread's scalars in the tile from `first` on. Without branches, the loads overlap.
    INLINE void get(u32 first, u32 window, i32* digits) const {
        const u32* vector = words + 8 * first_scalar(window);
        window %= group.period;
        UNROLL for (u32 i = 0; i < ITEMS; i++) {
            const u32 scalar = first + i * THREADS + threadIdx.x;
            digits[i] = group.windows.digit(vector + first_word(min(scalar, count - 1)), 32, window) & -i32(scalar < count);
        }
    }
    INLINE u32 first_bin(u32 window) const { return group.first_bucket(window) >> fine_bits; }
};

// How many items a block has for each bin or bucket, and then where the next of them goes.
template <u32 SIZE> struct Tally {
    static constexpr u32 OWNED = SIZE / THREADS;
    u32 of[SIZE];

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
static_assert(sizeof(Tally<BINS>) + THREADS / 8 <= COARSE_BYTES && sizeof(Tally<1 << MOST_FINE_BITS>) + THREADS / 8 <= FINE_BYTES);

// Counts each bin's entries. A block takes `span` scalars of one window, and its neighbours take the same scalars, so
// that those come from the cache.
KERNEL(THREADS, 1, sort_count, Digits digits, u32 span, u32* totals) {
    __shared__ Tally<BINS> tally;
    const u32 window = digits.group.first + blockIdx.x;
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
    __shared__ Tally<BINS> tally;
    constexpr u32 OWNED = BINS / THREADS;
    const u32* const points = digits.points ? digits.points + digits.first_scalar(first_window + blockIdx.y) : nullptr;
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
        binned.entries[place] = (points ? points[scalar] : scalar) << 1 | (key & 1);
        binned.buckets[place] = key >> 1 & ((1 << digits.fine_bits) - 1);
    }
}

// A block sorts one bin into the runs, and writes the offsets of its buckets. It takes them in a few rounds, each of which
// is put together in `room` words of shared memory, and a 32nd more. Entries past that are written one by one.
KERNEL(THREADS, 1, sort_fine, Binned binned, const u32* starts, u32 first_bin, u32 fine_bits, u32 room, Runs runs) {
    constexpr u32 MOST_ROUNDS = 8, AHEAD = 2 * ITEMS;
    __shared__ Tally<1 << MOST_FINE_BITS> tally;
    u32* const words = dynamic_shared<u32>(4 * (room + room / 32));
    // The gaps spread the entries of one step over the banks.
    const auto staged = [&](u32 index) -> u32& { return words[index + index / 32]; };
    const u32 bin = first_bin + blockIdx.x, start = starts[bin], count = starts[bin + 1] - start, length = runs.length();
    const u32* const binned_entries = binned.entries + (start - starts[first_bin]);
    const uint16_t* const binned_buckets = binned.buckets + (start - starts[first_bin]);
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
    for (u32 i = threadIdx.x; i >> fine_bits == 0; i += THREADS) runs.offsets[(bin << fine_bits) + i] = start + tally.of[i];

    const u32 rounds = min(count / (room - room / 32) + 1, MOST_ROUNDS);
    for (u32 round = 0; round < rounds; round++) {
        const u32 low = (round << fine_bits) / rounds, high = ((round + 1) << fine_bits) / rounds;
        const u32 from = tally.of[low], taken = min((high >> fine_bits ? count : tally.of[high]) - from, room);
        __syncthreads();
        for (u32 first = threadIdx.x; taken && first < count; first += AHEAD * THREADS) {
            load(binned_buckets, first, bucket), load(binned_entries, first, entry);
            UNROLL for (u32 i = 0; i < AHEAD; i++) {
                if (bucket[i] - low >= high - low) continue;
                const u32 place = atomicAdd(&tally.of[bucket[i]], 1u);
                if (place - from < room) staged(place - from) = entry[i];
                else runs.entry(start + place) = entry[i];
            }
        }
        __syncthreads();
        const u32 position = start + from;
        if (!runs.interleaved) {
            for (u32 i = threadIdx.x; i < taken; i += THREADS) runs.entries[position + i] = staged(i);
            continue;
        }
        // A warp takes one step of neighbouring runs, which begin where a sector of the memory does.
        for (u32 step = threadIdx.x / 32; taken && step < length; step += THREADS / 32)
            for (u32 run = position / length / 8 * 8 + threadIdx.x % 32; run * length < position + taken; run += 32)
                if (const u32 i = run * length + step - position; i < taken) runs.entries[step * runs.count + run] = staged(i);
    }
}
