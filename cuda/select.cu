// Picks the points of a parameter list that a witness uses: those of its set bits, or of its values.
#include "scan.cuh"
#include "witness.cuh"

constexpr u32 THREADS = 256;

// The variables from word `first_word` on and below `end` that have a point in a list.
struct Members {
    const u64* present;
    // For each 64 variables, the number of the list's points before them.
    const u32* ranks;
    u32 first_word, end;
};

// Appends to `out`, in no particular order, and counts in `taken`. With `scalars` null: an entry for each
// set bit. Otherwise: the point's index for each value, and the value. Indices start from `first_word`.
KERNEL(THREADS, 4, select_points, Members members, Witness witness, u32* taken, u32* out, Fr* scalars) {
    __shared__ u64 picks[THREADS];
    __shared__ u32 places[THREADS], base;
    const u32 first = members.first_word + blockIdx.x * THREADS, mine = first + threadIdx.x;
    u64 pick = 0;
    if (64 * mine < members.end) {
        pick = members.present[mine] & (scalars ? witness.planes[mine].mask : witness.planes[mine].bits);
        pick &= ~u64(0) >> (64 - min(members.end - 64 * mine, 64u));
    }
    const Scanned scanned = block_scan<THREADS>(__popcll(pick));
    picks[threadIdx.x] = pick, places[threadIdx.x] = scanned.before;
    if (threadIdx.x == 0) base = atomicAdd(taken, scanned.total);
    __syncthreads();

    // A thread for each variable now, so that the writes coalesce.
    const u32 bit = threadIdx.x % 64, first_point = members.ranks[members.first_word];
    for (u32 i = threadIdx.x / 64; i < THREADS; i += THREADS / 64) {
        if (!(picks[i] >> bit & 1)) continue;
        const u32 word = first + i, place = base + places[i] + rank_in(picks[i], bit);
        const u32 point = members.ranks[word] - first_point + rank_in(members.present[word], bit);
        out[place] = scalars ? point : point << 1;
        if (scalars) scalars[place] = witness.value(64 * word + bit, witness.planes[word].mask);
    }
}
