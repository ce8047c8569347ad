// Evaluates the rows of a compiled circuit's matrix on a packed witness. A launch does one block of the
// circuit in all its instances, neighbouring thread blocks taking the same rows, which share the cache.
#include "shapes.cuh"
#include "values.cuh"
#include "witness.cuh"

constexpr u32 THREADS = ROW_THREADS;

struct Instance {
    u32 first_row, first_variable, first_import;
};

struct Block {
    const u32* starts;
    // Each term's column and its coefficient's code.
    const uint2* terms;
    const Instance* instances;
    const u32* imports;
    const Fr* coefficients;
    u32 own, instance_count;

    INLINE Instance instance() const { return instances[blockIdx.x % instance_count]; }
    INLINE u32 tile() const { return blockIdx.x / instance_count; }

    // The sum of every `step`-th term of [term, end).
    INLINE Fr sum(const Witness& witness, const Instance& at, u32 term, u32 end, u32 step) const {
        Fr sum = Fr::zero();
        NO_UNROLL for (; term < end; term += step) {
            const u32 column = terms[term].x, code = terms[term].y;
            const u32 variable = column < own ? at.first_variable + column : imports[at.first_import + column - own];
            const Planes planes = witness.planes[variable / 64];
            if (!((planes.bits | planes.mask) >> variable % 64 & 1)) continue;
            Fr addend = coefficients[code];
            if (planes.mask >> variable % 64 & 1) {
                const Fr value = witness.value(variable, planes.mask);
                addend = code ? addend * value : value;
            }
            sum = sum + addend;
        }
        return sum;
    }
};

// Multiplies a row's place by its value, less its offset in `less`, and adds its entry of `plus`. Either may be null.
struct Scale {
    Fr* out;
    const u32* less;
    const Fr* plus;

    INLINE void set(u32 row, Fr value) const {
        if (const u32 code = offset_code(less, row)) value = value - SMALL[code];
        value = out[row] * value;
        out[row] = plus ? value + plus[row] : value;
    }
};

template <class Put> INLINE void short_rows(const Block& block, u32 rows, const Witness& witness, Put put) {
    const u32 row = block.tile() * THREADS + threadIdx.x;
    if (row >= rows) return;
    const u32 start = block.starts[row], end = block.starts[row + 1];
    const Instance at = block.instance();
    if (end - start <= LONG_ROW) put.set(at.first_row + row, block.sum(witness, at, start, end, 1));
}

template <class Put> INLINE void long_rows(const Block& block, const u32* rows, u32 count, const Witness& witness, Put put) {
    const u32 position = block.tile() * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
    const Instance at = block.instance();
    const u32 row = position < count ? rows[position] : NONE;
    Fr sum = row == NONE ? Fr::zero() : block.sum(witness, at, block.starts[row] + lane, block.starts[row + 1], 32);
    NO_UNROLL for (u32 step = 1; step < 32; step *= 2) {
        // Only the last lane's sum is used, and its partners are all within the warp.
        Fr other;
        UNROLL for (int i = 0; i < 8; i++) other.w[i] = __shfl_up_sync(0xffffffff, sum.w[i], step);
        sum = sum + other;
    }
    if (lane == 31 && row != NONE) put.set(at.first_row + row, sum);
}

KERNEL(THREADS, 8, rows_short, Block block, u32 rows, Witness witness, Values out) {
    short_rows(block, rows, witness, out);
}

KERNEL(THREADS, 8, rows_long, Block block, const u32* rows, u32 count, Witness witness, Values out) {
    long_rows(block, rows, count, witness, out);
}

KERNEL(THREADS, 8, rows_short_scale, Block block, u32 rows, Witness witness, Scale scale) {
    short_rows(block, rows, witness, scale);
}

KERNEL(THREADS, 8, rows_long_scale, Block block, const u32* rows, u32 count, Witness witness, Scale scale) {
    long_rows(block, rows, count, witness, scale);
}
