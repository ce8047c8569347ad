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
    // Past the values that are stored, the last `period` of them repeat.
    u32 stored, period;

    // The value of a variable whose bit is set in `mask`, its word of the mask.
    INLINE Fr value(u32 variable, u64 mask) const {
        const u32 rank = ranks[variable / 64] + rank_in(mask, variable % 64);
        return values[rank < stored ? rank : stored - period + (rank - stored) % period];
    }
};

// A set of variables, cut to the range [first, end), and numbered from its first member there.
struct Subset {
    const u64* bits;
    // For each 64 variables, the number of members before them.
    const u32* ranks;
    u32 first, end, first_rank;

    // The number of a variable from `first` on, or NONE.
    INLINE u32 rank(u32 variable) const {
        const u32 word = variable / 64, bit = variable % 64;
        if (variable >= end || !(bits[word] >> bit & 1)) return NONE;
        return ranks[word] + rank_in(bits[word], bit) - first_rank;
    }
};
