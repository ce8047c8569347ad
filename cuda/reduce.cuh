// The end of an MSM: from the slots of runs.cuh to a few points for the host.
// The including file defines the field F and NAMED(kernel).
#pragma once
#include "curve.cuh"
#include "runs.cuh"
#include "witness.cuh"

// Folds the pieces of each bucket that several runs share. Piece 0 is the bucket's slot. After a launch
// only the first `width` pieces count, and the next launch has a quarter of that width, down to LAST_PIECES.
KERNEL(128, 2, NAMED(fold_pieces), Runs runs, u32 width, Point<F>* slots) {
    if (width > runs.last_piece()) return;
    const u32 run = thread_index(), length = runs.length();
    if (run >= runs.count || run * length >= runs.total()) return;
    const u32 bucket = runs.first_buckets[run], first_run = runs.offsets[bucket] / length, piece = run - first_run;
    if (piece < width || piece >= 2 * width) return;
    const u32 pieces = min((runs.offsets[bucket + 1] - 1) / length - first_run + 1, 4 * width);
    Point<F>* later = slots + runs.buckets + first_run;
    Point<F>& target = piece == width ? slots[bucket] : later[piece - width];
    Point<F> sum = target;
    NO_UNROLL for (u32 other = piece; other < pieces; other += width) sum += later[other];
    target = sum;
}

// Ends that, with a thread for each bucket. Where most have several pieces, this keeps a warp's lanes busy.
KERNEL(128, 2, NAMED(fold_last_pieces), Runs runs, Point<F>* slots) {
    const u32 bucket = thread_index(), length = runs.length();
    if (bucket >= runs.buckets || runs.offsets[bucket] == runs.offsets[bucket + 1]) return;
    const u32 first_run = runs.offsets[bucket] / length;
    const u32 pieces = min((runs.offsets[bucket + 1] - 1) / length - first_run + 1, LAST_PIECES);
    if (pieces == 1) return;
    Point<F> sum = slots[bucket];
    NO_UNROLL for (u32 piece = 1; piece < pieces; piece++) sum += slots[runs.buckets + first_run + piece];
    slots[bucket] = sum;
}

// For n neighbouring buckets B_1 to B_n: the sum of j B_j, and n times the sum of B_j.
template <class F> struct Stretch {
    Point<F> weighted, scaled;
};

// A thread makes the stretch of 2^bits buckets.
KERNEL(128, 2, NAMED(weigh_buckets), Runs runs, const Point<F>* slots, u32 bits, Stretch<F>* out) {
    const u32 index = thread_index();
    if (index >= runs.buckets >> bits) return;
    Point<F> sum = Point<F>::identity(), weighted = sum;
    NO_UNROLL for (u32 bucket = (index + 1) << bits; bucket-- > index << bits;) {
        if (runs.offsets[bucket] != runs.offsets[bucket + 1]) sum += slots[bucket];
        weighted += sum;
    }
    out[index].weighted = weighted;
    NO_UNROLL for (u32 i = 0; i < bits; i++) sum = sum.doubled();
    out[index].scaled = sum;
}

// Joins neighbouring stretches into `count` of twice the length. Each half of one has its own thread,
// because these launches are short chains of dependent additions.
KERNEL(128, 2, NAMED(join_stretches), const Stretch<F>* in, u32 count, Stretch<F>* out) {
    const u32 index = thread_index();
    if (index >= count) return;
    const Stretch<F> &low = in[2 * index], &high = in[2 * index + 1];
    Point<F> sum = high.scaled;
    NO_UNROLL for (u32 i = 0; i < 2 - blockIdx.y; i++) sum += blockIdx.y ? low.scaled : i ? high.weighted : low.weighted;
    if (blockIdx.y) out[index].scaled = sum.doubled();
    else out[index].weighted = sum;
}

KERNEL(128, 2, NAMED(to_jacobian), const Point<F>* in, u32 count, Jacobian<F>* out) {
    if (thread_index() < count) out[thread_index()] = in[thread_index()].jacobian();
}

// A thread converts up to AFFINE_BATCH points with one inversion. `out` holds the running products meanwhile.
KERNEL(128, 2, NAMED(to_affine), const Point<F>* in, u32 count, Affine<F>* out) {
    const u32 stride = gridDim.x * blockDim.x;
    u32 index = thread_index();
    F product = F::one();
    NO_UNROLL for (; index < count; index += stride) {
        out[index].x = product;
        if (!in[index].is_identity()) product = product * in[index].zzz;
    }
    F inverse = invert(product);
    NO_UNROLL while (index >= stride) {
        const Point<F>& point = in[index -= stride];
        out[index] = point.is_identity() ? Affine<F>::identity() : point.affine(inverse * out[index].x);
        if (!point.is_identity()) inverse = inverse * point.zzz;
    }
}

// Adds each bucket of a chunk's patterns to its total. Bucket b is pattern b + 1.
KERNEL(128, 2, NAMED(keep_patterns), Runs runs, const Point<F>* slots, Point<F>* totals) {
    const u32 bucket = thread_index();
    if (bucket >= runs.buckets || runs.offsets[bucket] == runs.offsets[bucket + 1]) return;
    Point<F> sum = totals[bucket + 1];
    sum += slots[bucket];
    totals[bucket + 1] = sum;
}

// Folds away the bit `half` of the patterns: among those below 2 half, and in the sum for each higher bit.
// When `half` has come down to 1, total 2^j is the sum of all patterns that have bit j.
KERNEL(128, 2, NAMED(fold_patterns), Point<F>* totals, u32 half) {
    if (thread_index() >= half) return;
    Point<F>* place = totals + (blockIdx.y ? half << blockIdx.y : 0) + thread_index();
    Point<F> sum = *place;
    sum += place[half];
    *place = sum;
}

// Adds the points of a chunk of a witness's padding to one total for each variable of a copy. Copies have `period`
// variables, and one begins at `start`, which is not after the chunk.
KERNEL(128, 2, NAMED(add_copies), Subset present, u32 start, u32 period, const Affine<F>* points, Point<F>* totals) {
    if (thread_index() >= period) return;
    const u32 first = present.first + thread_index();
    Point<F>& total = totals[(first - start) % period];
    Point<F> sum = total;
    NO_UNROLL for (u32 variable = first; variable < present.end; variable += period)
        if (const u32 point = present.rank(variable); point != NONE) sum += points[point];
    total = sum;
}
