// Number-theoretic transforms that never reorder.
//
// `split` is the inverse transform: from values on the domain, in natural order, to n times their interpolant's
// coefficients, in bit-reversed order. `merge` is the forward one, from coefficients in that order back to values. In both,
// the butterflies on bit k of the index use twiddle number `index >> (k + 1)`, so one table serves every size and stage.
// A block works on a tile of 1,024 elements in shared memory, two stages at a time.
#include "ntt.cuh"
#include "scan.cuh"
#include "spread.cuh"

constexpr u32 TILE_BITS = NTT_TILE_BITS, TILE = NTT_TILE, THREADS = TILE / 4, BLOCKS = 3;

// The product of `roots[k]` over the set bits k of `index`.
INLINE Fr product_of_bits(const Fr* roots, u32 index) {
    Fr product = Fr::one();
    for (; index; index &= index - 1) product = product * roots[__ffs(index) - 1];
    return product;
}

KERNEL(256, 2, ntt_fill_table, const Fr* roots, u32 count, Fr factor, Fr* table) {
    if (thread_index() < count) table[thread_index()] = product_of_bits(roots, thread_index()) * factor;
}

enum Table { FULL, SHORT, SPREAD };

// The stages on bits [low, low + stages) of the index, in a vector of 2^log_size elements.
struct Pass {
    const Fr *twiddles, *spread;
    u32 log_size, low, stages;
    // A short table has the first 2^table_bits twiddles, and then every 2^table_bits-th.
    u32 table_bits;
    // The stages from this bit up have so few twiddles that they are also kept spread.
    u32 spread_from, spread_count;

    template <Table TABLE> INLINE auto twiddle(u32 number) const {
        if constexpr (TABLE == SPREAD) return Spread{spread + number, spread_count};
        else if (TABLE == FULL || number >> table_bits == 0) return twiddles[number];
        else return twiddles[number & ((1 << table_bits) - 1)] * twiddles[(1 << table_bits) + (number >> table_bits)];
    }

    // A tile has all values of the pass's bits, above this many of the lowest bits.
    INLINE u32 column_bits() const { return low ? TILE_BITS - stages : 0; }

    // The index in the vector of an element of this block's tile.
    INLINE u32 index(u32 element) const {
        if (!low) return blockIdx.x << TILE_BITS | element;
        const u32 columns = column_bits(), between = low - columns;
        const u32 block = (blockIdx.x >> between) << (low + stages) | (blockIdx.x & ((1 << between) - 1)) << columns;
        return block | (element >> columns) << low | (element & ((1 << columns) - 1));
    }

    INLINE bool holds(u32 index) const { return index >> log_size == 0; }
};

struct Tile {
    uint4 halves[2][TILE];

    // Spreads the elements that eight neighbouring threads touch over all banks, in every stage.
    static INLINE u32 place(u32 element) { return element ^ (element >> 3 & 1) * 3 ^ (element >> 4 & 1) * 6; }

    INLINE Fr get(u32 element) const {
        const uint4 low = halves[0][place(element)], high = halves[1][place(element)];
        return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }

    INLINE void set(u32 element, const Fr& v) {
        halves[0][place(element)] = {v.w[0], v.w[1], v.w[2], v.w[3]};
        halves[1][place(element)] = {v.w[4], v.w[5], v.w[6], v.w[7]};
    }
};

template <bool SPLIT, Table TABLE> INLINE void butterfly(Fr& x, Fr& y, const Pass& pass, u32 number) {
    if (SPLIT) {
        if (number) y = y * pass.twiddle<TABLE>(number);
        const Fr sum = x + y;
        y = x - y, x = sum;
    } else {
        const Fr difference = y - x;
        x = x + y;
        y = number ? difference * pass.twiddle<TABLE>(mirrored(number)) : -difference;
    }
}

// The butterflies among four elements: on their lower bit, and if `both` on the higher, whose twiddle is `upper`.
template <bool SPLIT, Table TABLE> INLINE void quartet(Fr* v, const Pass& pass, u32 upper, bool both) {
    if (SPLIT && both) UNROLL for (u32 j = 0; j < 2; j++) butterfly<SPLIT, TABLE>(v[j], v[j + 2], pass, upper);
    UNROLL for (u32 j = 0; j < 2; j++) butterfly<SPLIT, TABLE>(v[2 * j], v[2 * j + 1], pass, 2 * upper + j);
    if (!SPLIT && both) UNROLL for (u32 j = 0; j < 2; j++) butterfly<SPLIT, TABLE>(v[j], v[j + 2], pass, upper);
}

// Runs the pass's stages on the tile: from the highest bit down to split, and back up to merge.
template <bool SPLIT, Table TABLE> INLINE void transform(Tile& tile, const Pass& pass) {
    const u32 rounds = (pass.stages + 1) / 2, odd = pass.stages % 2;
    NO_UNROLL for (u32 i = 0; i < rounds; i++) {
        // A round is on bits `stage` and `stage + 1`. Of an odd number of stages, the lowest is alone.
        const u32 round = SPLIT ? rounds - 1 - i : i, stage = round ? 2 * round - odd : 0, bit = pass.column_bits() + stage;
        const bool both = round || !odd;
        const u32 first = (threadIdx.x >> bit) << (bit + 2) | (threadIdx.x & ((1 << bit) - 1));
        const u32 upper = pass.index(first) >> (pass.low + stage + 2);
        __syncthreads();
        Fr v[4];
        UNROLL for (u32 j = 0; j < 4; j++) v[j] = tile.get(first | j << bit);
        if (pass.low + stage >= pass.spread_from) quartet<SPLIT, SPREAD>(v, pass, upper, both);
        else quartet<SPLIT, TABLE>(v, pass, upper, both);
        UNROLL for (u32 j = 0; j < 4; j++) tile.set(first | j << bit, v[j]);
    }
    __syncthreads();
}

INLINE void load(Tile& tile, const Pass& pass, const Values& in) {
    UNROLL for (u32 i = 0; i < 4; i++) {
        const u32 element = i * THREADS + threadIdx.x, index = pass.index(element);
        tile.set(element, pass.holds(index) ? in.get(index) : Fr::zero());
    }
}

// Calls `visit(element, index)` on this thread's elements, which are those that it loads.
template <class Visit> INLINE void each(const Pass& pass, Visit visit) {
    NO_UNROLL for (u32 element = threadIdx.x; element < TILE; element += THREADS)
        if (pass.holds(pass.index(element))) visit(element, pass.index(element));
}

// One pass of splitting `in`, or its product with `times` unless that is null.
template <Table TABLE> INLINE void split(Tile& tile, const Pass& pass, const Values& in, const Fr* times, Fr* out) {
    load(tile, pass, in);
    if (times) each(pass, [&](u32 element, u32 index) { tile.set(element, tile.get(element) * times[index]); });
    transform<true, TABLE>(tile, pass);
    each(pass, [&](u32 element, u32 index) { out[index] = tile.get(element); });
}

KERNEL(THREADS, BLOCKS, ntt_split, Pass pass, Values in, const Fr* times, Fr* out) {
    __shared__ Tile tile;
    split<FULL>(tile, pass, in, times, out);
}

KERNEL(THREADS, BLOCKS, ntt_split_short, Pass pass, Values in, const Fr* times, Fr* out) {
    __shared__ Tile tile;
    split<SHORT>(tile, pass, in, times, out);
}

KERNEL(THREADS, BLOCKS, ntt_merge, Pass pass, Values in, Finish finish, Fr* out) {
    __shared__ Tile tile;
    load(tile, pass, in);
    transform<false, FULL>(tile, pass);
    each(pass, [&](u32 element, u32 index) { out[index] = finish(tile.get(element), index); });
}

// A power for each position of a bit-reversed vector: one factor for its tile, one for its place there.
INLINE Fr power(const Fr* powers, u32 index) { return powers[index % TILE] * powers[TILE + index / TILE]; }

// The last pass of a split and the first of a merge. Between them, coefficient k is multiplied by its
// entry of `powers`, or if that is null by k / 2^32.
template <Table TABLE>
INLINE void turn(Tile& tile, const Pass& pass, const Values& in, const Fr* powers, const Finish& finish, Fr* out) {
    load(tile, pass, in);
    transform<true, TABLE>(tile, pass);
    each(pass, [&](u32 element, u32 index) {
        const u32 k = reverse_bits(index, pass.log_size);
        tile.set(element, powers ? tile.get(element) * power(powers, index) : montgomery<1>(tile.get(element), &k));
    });
    transform<false, TABLE>(tile, pass);
    each(pass, [&](u32 element, u32 index) { out[index] = finish(tile.get(element), index); });
}

KERNEL(THREADS, BLOCKS, ntt_turn, Pass pass, Values in, const Fr* powers, Finish finish, Fr* out) {
    __shared__ Tile tile;
    turn<FULL>(tile, pass, in, powers, finish, out);
}

KERNEL(THREADS, BLOCKS, ntt_turn_short, Pass pass, Values in, const Fr* powers, Finish finish, Fr* out) {
    __shared__ Tile tile;
    turn<SHORT>(tile, pass, in, powers, finish, out);
}

// out = wrapped * powers - product, on bit-reversed coefficients.
KERNEL(256, 2, ntt_unwrap, const Fr* wrapped, const Fr* powers, const Fr* product, u32 count, Fr* out) {
    const u32 index = thread_index();
    if (index < count) out[index] = wrapped[index] * power(powers, index) - product[index];
}

// Part of a vector. If it has `groups`, its zeros are left out: for each 32 values, those tell which are not zero, and where
// the first of them is.
struct Packed {
    Fr* values;
    uint2* groups;

    INLINE Fr get(u32 index) const {
        if (!groups) return values[index];
        const uint2 group = groups[index / 32];
        return group.x >> index % 32 & 1 ? values[group.y + __popcll(group.x & ((1u << index % 32) - 1))] : Fr::zero();
    }
};

// `used` counts the values in `packed`. Its groups must be zero before.
KERNEL(256, 4, ntt_pack, const Fr* values, u32 count, Packed packed, u32* used) {
    __shared__ u32 base;
    const u32 index = thread_index();
    const Fr value = index < count ? values[index] : Fr::zero();
    const Scanned scanned = block_scan<256>(!value.is_zero());
    if (threadIdx.x == 0) base = atomicAdd(used, scanned.total);
    __syncthreads();
    if (index % 32 == 0 && index < count) packed.groups[index / 32].y = base + scanned.before;
    if (value.is_zero()) return;
    packed.values[base + scanned.before] = value;
    atomicAdd(&packed.groups[index / 32].x, 1u << index % 32);
}

// Adds the number of values that are not zero to the count for each 2^stretch_bits of them, which are 256 or more.
KERNEL(256, 4, ntt_count_live, const Fr* values, u32 count, u32 stretch_bits, u32* counts) {
    const u32 index = thread_index(), live = block_scan<256>(index < count && !values[index].is_zero()).total;
    if (threadIdx.x == 0 && live) atomicAdd(&counts[index >> stretch_bits], live);
}

// Combines `count` values from `first` on with those of a vector that was kept, which `kept` starts with.
KERNEL(256, 2, ntt_combine, Fr* values, u32 first, u32 count, Packed kept, u32 how, const Fr* powers) {
    if (thread_index() >= count) return;
    const u32 index = first + thread_index();
    const Fr value = values[index], other = kept.get(thread_index());
    if (how == COMBINE_ADD) values[index] = value + other;
    else if (how == COMBINE_MULTIPLY) values[index] = value * other;
    else if (how == COMBINE_UNWRAP) values[index] = other * power(powers, index) - value;
}

// Puts a vector into bit-reversed order, or back, and scales it.
KERNEL(256, 2, ntt_mirror, Fr* values, u32 log_size, Fr factor) {
    const u32 index = thread_index(), other = reverse_bits(index, log_size);
    if (index >> log_size || other < index) return;
    const Fr mine = values[index] * factor, theirs = values[other] * factor;
    values[index] = theirs, values[other] = mine;
}
