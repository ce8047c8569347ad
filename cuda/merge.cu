// Finds equal scalars, so that an MSM can add their points first and multiply the sum once.
//
// Merkle paths share their upper hashes, so a witness repeats many values. The first of a set of equal ones to be seen
// leads it. A layer of the grid takes one vector of scalars.
#include "field.cuh"
#include "runs.cuh"
#include "scan.cuh"

// Only scalars of one region are compared, which keeps its part of the hash table in the cache.
constexpr u32 THREADS = 256, REGION = 1 << 21, MOST_PROBES = 16;

struct Repeats {
    Fr* scalars;
    // For each scalar: its leader, and its place in their set, where the leader's own is 0.
    uint2* links;
    // For each leader the number of its followers, and then that of its set, from 1. It stays 0 without followers.
    u32* sets;
    // Of one vector, and from each to the next.
    u32 count, stride;

    INLINE u32 index() const { return blockIdx.y * stride + thread_index(); }
};

// `table` has two words for each scalar, all NONE. Each gets a position in the region, below some bits of the hash.
KERNEL(THREADS, 4, merge_find, Repeats repeats, u32* table) {
    if (thread_index() >= repeats.count) return;
    const u32 index = repeats.index(), own = thread_index() % REGION, first = index - own;
    const u32 size = 2 * min(repeats.count - (thread_index() - own), REGION);
    const Fr scalar = repeats.scalars[index];
    uint2 link = {index, 0};
    // Words in Montgomery form are as good as random. If they are not, giving up costs only the gain.
    for (u32 probe = 0; probe < MOST_PROBES && !scalar.is_zero(); probe++) {
        const u32 tag = scalar.w[1] / REGION * REGION, place = (__umulhi(scalar.w[0] ^ scalar.w[3], size) + probe) % size;
        const u32 found = atomicCAS(&table[2 * first + place], NONE, tag + own);
        if (found == NONE) break;
        if (found - tag >= REGION || !(repeats.scalars[first + found - tag] == scalar)) continue;
        link.x = first + found - tag, link.y = atomicAdd(&repeats.sets[link.x], 1u) + 1;
        break;
    }
    repeats.links[index] = link;
}

// Numbers the sets, and gives each its offset among all their members. `totals` counts the sets in its upper half, and
// the members in its lower.
KERNEL(THREADS, 4, merge_number, Repeats repeats, u64* totals, u32* offsets) {
    __shared__ u64 before;
    const u32 followers = thread_index() < repeats.count ? repeats.sets[repeats.index()] : 0;
    const Scanned sets = block_scan<THREADS>(followers > 0), members = block_scan<THREADS>(followers + (followers > 0));
    if (threadIdx.x == 0 && sets.total) before = atomicAdd(reinterpret_cast<unsigned long long*>(totals), u64(sets.total) << 32 | members.total);
    __syncthreads();
    if (!followers) return;
    const u32 set = (before >> 32) + sets.before;
    offsets[set] = u32(before) + members.before, repeats.sets[repeats.index()] = set + 1;
}

// Lists the points of each set as a bucket, clears the followers, and writes each scalar's point to `out`.
// Its point so far is in `points`, or else its position.
KERNEL(THREADS, 4, merge_list, Repeats repeats, const u32* points, Runs runs, u32* out) {
    if (thread_index() >= repeats.count) return;
    const u32 index = repeats.index(), point = points ? points[index] : thread_index();
    const uint2 link = repeats.links[index];
    const u32 set = repeats.sets[link.x];
    if (set) runs.entry(runs.offsets[set - 1] + link.y) = point << 1;
    if (link.y) repeats.scalars[index] = Fr::zero();
    out[index] = set ? FIRST_MERGED + set - 1 : point;
}
