// What both kinds of pass of a transform share. ntt.cu explains splitting and merging.
#pragma once
#include "shapes.cuh"
#include "values.cuh"

// Twiddle 0 is 1. Minus the inverse of any other is its mirror image among those of its bit length.
INLINE u32 mirrored(u32 number) { return number ^ (0x7fffffff >> __clz(number)); }

// What the last pass of a merge makes of each value v: `v * (times - less) + plus`. `less` is a derived key's
// offsets. Any of them may be null.
struct Finish {
    Values times;
    const u32* less;
    const Fr* plus;

    // What it needs of one row. The loads take long, and so should be made early.
    struct Row {
        u32 code, less;
        Fr times, plus;
    };

    INLINE Row load(u32 index) const {
        Row row = {times.code(index), offset_code(less, index), {}, {}};
        if (times.full && !times.codes) row.times = times.full[index];
        if (plus) row.plus = plus[index];
        return row;
    }

    INLINE Fr operator()(Fr value, u32 index, Row row) const {
        if (times.codes && row.code == WIDE_CODE) row.times = times.full[index];
        if (times.full) value = scaled(value, row.code, row.times, row.less);
        return plus ? value + row.plus : value;
    }

    INLINE Fr operator()(const Fr& value, u32 index) const { return (*this)(value, index, load(index)); }
};
