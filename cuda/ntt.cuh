// What both kinds of pass of a transform share. ntt.cu explains splitting and merging.
#pragma once
#include "field.cuh"
#include "shapes.cuh"

// Twiddle 0 is 1. Minus the inverse of any other is its mirror image among those of its bit length.
INLINE u32 mirrored(u32 number) { return number ^ (0x7fffffff >> __clz(number)); }

// What the last pass of a merge makes of each value v: `v * (times - less) + plus`. `less` has a bit for
// each row. Any of them may be null.
struct Finish {
    const Fr* times;
    const u32* less;
    const Fr* plus;

    INLINE Fr operator()(Fr value, u32 index) const {
        if (times) {
            Fr factor = times[index];
            if (less && less[index / 32] >> index % 32 & 1) factor = factor - Fr::one();
            value = value * factor;
        }
        return plus ? value + plus[index] : value;
    }
};
