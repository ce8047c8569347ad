// What a chunk of a list's points means to several witnesses at once. Each kernel has a thread for each
// variable of a range.
#include "windows.cuh"
#include "witness.cuh"

constexpr u32 THREADS = 256;

// Writes each point's pattern, which has a bit from each witness, as a biased scalar of one window. Unless it
// is 0, it is filled up to `bits` from the point's number, so that the sort's bins share the work evenly.
KERNEL(THREADS, 4, sweep_patterns, Subset present, const Witness* witnesses, u32 count, u32 bits, u32* words) {
    const u32 variable = present.first + thread_index(), point = present.rank(variable);
    if (point == NONE) return;
    u32 pattern = 0;
    for (u32 i = 0; i < count; i++) pattern |= u32(witnesses[i].planes[variable / 64].bits >> variable % 64 & 1) << i;
    if (pattern) pattern |= point << count & ((1 << bits) - 1);
    words[first_word(point)] = pattern | 1 << bits;
}

// Copies the points of the `valued` variables, `parts` 16-byte parts each. Both subsets have the same range.
KERNEL(THREADS, 4, sweep_gather, Subset present, Subset valued, const uint4* points, u32 parts, uint4* out) {
    const u32 variable = valued.first + thread_index(), to = valued.rank(variable);
    if (to == NONE) return;
    const u32 from = present.rank(variable);
    for (u32 i = 0; i < parts; i++) out[size_t(to) * parts + i] = points[size_t(from) * parts + i];
}

// Writes each witness's scalars for the gathered points, `stride` apart. One is 0 where its witness has a bit.
KERNEL(THREADS, 4, sweep_scalars, Subset valued, const Witness* witnesses, u32 count, u32 stride, Fr* out) {
    const u32 variable = valued.first + thread_index(), to = valued.rank(variable);
    if (to == NONE) return;
    for (u32 i = 0; i < count; i++) {
        const u64 mask = witnesses[i].planes[variable / 64].mask;
        out[size_t(i) * stride + to] = mask >> variable % 64 & 1 ? witnesses[i].value(variable, mask) : Fr::zero();
    }
}

// Writes some variables of a witness as scalars, bits too.
KERNEL(THREADS, 4, unpack_variables, Witness witness, u32 first, u32 count, Fr* out) {
    if (thread_index() >= count) return;
    const u32 variable = first + thread_index();
    const Planes planes = witness.planes[variable / 64];
    if (planes.mask >> variable % 64 & 1) out[thread_index()] = witness.value(variable, planes.mask);
    else out[thread_index()] = planes.bits >> variable % 64 & 1 ? Fr::one() : Fr::zero();
}
