// The bookkeeping of runs, which both groups share.
#include "runs.cuh"

// `last_piece` must be 0 before.
KERNEL(256, 4, runs_begin, Runs runs) {
    const u32 run = thread_index();
    if (run >= runs.count) return;
    const Walk walk(runs, run, 0);
    if (!walk.more()) return;
    const u32 bucket = runs.first_buckets[run] = runs.bucket_of(walk.at, 0);
    const u32 piece = run - runs.offsets[bucket] / runs.length();
    if (piece > runs.last_piece() && runs.offsets[bucket + 1] <= walk.end) atomicMax(&runs.last_piece(), piece);
}

// Lays out `steps` steps of every run for the batch-affine kernel: step by step, so that its reads
// coalesce, each as an entry and the slot that it completes. `buckets` carries over between launches.
KERNEL(256, 4, runs_schedule, Runs runs, u32 first_step, u32 steps, u32* buckets, uint2* schedule) {
    const u32 run = thread_index(), length = runs.length();
    if (run >= runs.count || first_step >= length) return;
    steps = min(steps, length - first_step);
    Walk walk(runs, run, first_step);
    if (walk.more()) walk.seek(runs, first_step ? buckets[run] : runs.first_buckets[run]);
    // Entries are read several at a time, while their sector is still in the cache.
    constexpr u32 AHEAD = 8;
    for (u32 step = 0; step < steps; step += AHEAD) {
        u32 entry[AHEAD];
        UNROLL for (u32 i = 0; i < AHEAD; i++) entry[i] = walk.at + i < walk.end ? runs.entries[walk.at + i] : NONE;
        UNROLL for (u32 i = 0; i < AHEAD; i++)
            if (step + i < steps)
                schedule[size_t(step + i) * runs.count + run] = {entry[i], walk.more() ? walk.pass(runs) : NONE};
    }
    buckets[run] = walk.bucket;
}
