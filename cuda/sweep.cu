// What a chunk of a list's points means to several witnesses at once. Each kernel has a thread for each
// variable of a range.
#include "windows.cuh"
#include "witness.cuh"

constexpr u32 THREADS = 256;

// A set of variables, cut to the range [first, end), and numbered from its first member there.
struct Subset {
    const u64* bits;
    // For each 64 variables, the number of members before them.
    const u32* ranks;
    u32 first, end, first_rank;

    INLINE u32 variable() const { return first + thread_index(); }

    // The number of this thread's variable, or NONE.
    INLINE u32 rank() const {
        const u32 word = variable() / 64, bit = variable() % 64;
        if (variable() >= end || !(bits[word] >> bit & 1)) return NONE;
        return ranks[word] + rank_in(bits[word], bit) - first_rank;
    }
};

// Writes each point's pattern, which has a bit from each witness, as a biased scalar of one window. Unless it
// is 0, it is filled up to `bits` from the point's number, so that the sort's bins share the work evenly.
KERNEL(THREADS, 4, sweep_patterns, Subset present, const Witness* witnesses, u32 count, u32 bits, u32* words) {
    const u32 point = present.rank(), variable = present.variable();
    if (point == NONE) return;
    u32 pattern = 0;
    for (u32 i = 0; i < count; i++) pattern |= u32(witnesses[i].planes[variable / 64].bits >> variable % 64 & 1) << i;
    if (pattern) pattern |= point << count & ((1 << bits) - 1);
    words[first_word(point)] = pattern | 1 << bits;
}

// Copies the points of the `valued` variables, `parts` 16-byte parts each. Both subsets have the same range.
KERNEL(THREADS, 4, sweep_gather, Subset present, Subset valued, const uint4* points, u32 parts, uint4* out) {
    const u32 to = valued.rank();
    if (to == NONE) return;
    const u32 from = present.rank();
    for (u32 i = 0; i < parts; i++) out[size_t(to) * parts + i] = points[size_t(from) * parts + i];
}

// Writes each witness's scalars for the gathered points, `stride` apart. One is 0 where its witness has a bit.
KERNEL(THREADS, 4, sweep_scalars, Subset valued, const Witness* witnesses, u32 count, u32 stride, Fr* out) {
    const u32 to = valued.rank(), variable = valued.variable();
    if (to == NONE) return;
    for (u32 i = 0; i < count; i++) {
        const u64 mask = witnesses[i].planes[variable / 64].mask;
        out[size_t(i) * stride + to] = mask >> variable % 64 & 1 ? witnesses[i].value(variable, mask) : Fr::zero();
    }
}
