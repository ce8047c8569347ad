// The packed witness of src/r1cs/witness.rs, on the card.
#pragma once
#include "field.cuh"

// Of 64 variables: their bits, and which of them have a value instead.
struct alignas(16) Planes {
    u64 bits, mask;
};

// The number of set bits of `word` below `bit`.
INLINE u32 rank_in(u64 word, u32 bit) { return __popcll(word & ((u64(1) << bit) - 1)); }

struct Witness {
    const Planes* planes;
    // For each 64 variables, the number of values before them.
    const u32* ranks;
    const Fr* values;

    // The value of a variable whose bit is set in `mask`, its word of the mask.
    INLINE Fr value(u32 variable, u64 mask) const { return values[ranks[variable / 64] + rank_in(mask, variable % 64)]; }
};
