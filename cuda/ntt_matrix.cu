// Six stages of a transform on the tensor cores, where many butterflies share each twiddle.
//
// A product by a twiddle w is linear in the bytes of the other factor: byte j stands for w 256^j mod r. Those numbers are
// the rows of a matrix of bytes, so its product with 16 elements needs no reduction. An element stays in the four lanes
// in which the tensor cores leave it, and no carry passes between them until the end of the pass.
#include "matrix.cuh"
#include "ntt.cuh"

// A tile has 16 columns, and a row for each value of the pass's bits. A warp takes 8 rows at a time.
constexpr u32 STAGES = MATRIX_STAGES, ROWS = 1 << STAGES, COLUMNS = 16, THREADS = 4 * ROWS;

// Lane 4 g + t has this of columns g and g + 8: a signed number of three words, which counts 2^(64 t) times. The top
// word stays within 2^19 of zero.
struct Quarters {
    u32 w[3][2];

    template <bool MINUS> INLINE Quarters with(const Quarters& other) const {
        Quarters out;
        UNROLL for (int half = 0; half < 2; half++)
            UNROLL for (int i = 0; i < 3; i++)
                out.w[i][half] = (MINUS ? sub_borrow : add_carry)(w[i][half], other.w[i][half], i > 0);
        return out;
    }
};

// A twiddle's matrix, as each lane holds it: four tiles of 8 columns for the two low words, and then for the top word.
struct Matrix {
    uint4 parts[3][32];

    // Writes the rows for the quarters of one t.
    INLINE void fill(const Fr& twiddle, u32 t) {
        const Fr two_312 = {{0x120121c9, 0xebc98da2, 0x14c66acb, 0x8676d066, 0xa9939320, 0x2382db8f, 0xdcc56ed3, 0x3840cb63}};
        const Fr over_minus_255 = {{0x26262627, 0xffffffff, 0x4341ddd8, 0xf5f1b1b8, 0xfb255571, 0x98040c2a, 0x6cb33264, 0x61a618ee}};
        const u32 over_256 = 1 << 24;
        Fr place;
        UNROLL for (u32 i = 0; i < 8; i++) place.w[i] = i == 2 * t + 1;
        Fr row = twiddle * two_312 * place;
        u32 columns[3][32];
        UNROLL for (int word = 2; word >= 0; word--) {
            Fr rows[4];
            UNROLL for (int i = 3; i >= 0; i--) rows[i] = row, row = montgomery<1>(row, &over_256);
            // The top byte is only the sign: 255 stands for -1.
            if (word == 2) rows[3] = rows[3] * over_minus_255;
            UNROLL for (int byte = 0; byte < 32; byte++) {
                const auto pair = [&](int i) { return __byte_perm(rows[i].w[byte / 4], rows[i + 1].w[byte / 4], byte & 2 ? 0x7362 : 0x5140); };
                columns[word][byte] = __byte_perm(pair(0), pair(2), byte & 1 ? 0x7632 : 0x5410);
            }
            // The columns are so ordered that a lane gets 8 neighbouring sums.
            UNROLL for (int g = 0; g < 8; g++) {
                const auto at = [&](int word, int tile) { return columns[word][g / 2 * 8 + 2 * tile + g % 2]; };
                if (word == 2) parts[2][4 * g + t] = {at(2, 0), at(2, 1), at(2, 2), at(2, 3)};
                if (word == 0) parts[0][4 * g + t] = {at(0, 0), at(1, 0), at(0, 1), at(1, 1)};
                if (word == 0) parts[1][4 * g + t] = {at(0, 2), at(1, 2), at(0, 3), at(1, 3)};
            }
        }
    }
};

// A lane's share of a matrix.
struct Factor {
    u32 w[12];

    INLINE explicit Factor(const Matrix& matrix) {
        const uint4 parts[3] = {matrix.parts[0][threadIdx.x % 32], matrix.parts[1][threadIdx.x % 32], matrix.parts[2][threadIdx.x % 32]};
        memcpy(w, parts, sizeof w);
    }

    INLINE Quarters times(const Quarters& x, bool has_top) const {
        const u32 low[4] = {x.w[0][0], x.w[0][1], x.w[1][0], x.w[1][1]};
        u32 sums[2][8];
        UNROLL for (int tile = 0; tile < 4; tile++) {
            u32 four[4] = {};
            multiply_32(four, low, w + 2 * tile);
            if (has_top) multiply_16(four, x.w[2], w[8 + tile]);
            UNROLL for (int i = 0; i < 4; i++) sums[i / 2][2 * tile + i % 2] = four[i];
        }
        Quarters out;
        UNROLL for (int half = 0; half < 2; half++) {
            u32 words[3];
            carry_bytes<2>(words, sums[half]);
            UNROLL for (int i = 0; i < 3; i++) out.w[i][half] = words[i];
        }
        return out;
    }
};

// The element with these quarters.
INLINE Fr joined(const u32 (*quarters)[3]) {
    // Adding 2^21 r makes it positive. The even words of that have room for the top words, so that those cannot carry.
    const u32 raise[9] = {0x00200000, 0xffe00000, 0x7fdfffff, 0x805fffcb, 0x00aa77b4, 0x0101343b, 0xa906673b, 0xea6533af, 0x000e7db4};
    u32 low[9] = {}, tops[9];
    UNROLL for (int i = 0; i < 9; i++) tops[i] = raise[i] + (i && i % 2 == 0 ? quarters[i / 2 - 1][2] : 0);
    UNROLL for (int i = 0; i < 8; i++) low[i] = quarters[i / 2][i % 2];
    Products<8> sum;
    add_words<9>(sum.part[0], low, tops);
    // The quotient by r, from the top bits and 2^286 / r. It is seldom too small, and then by one.
    const u32 quotient = __umulhi(__funnelshift_r(sum.part[0][7], sum.part[0][8], 21), 0x8d54253b) >> 9;
    const u32 minus_r[8] = {0xffffffff, 0x00000000, 0x0001a401, 0xac425bfd, 0xf65e27fa, 0xccc627f7, 0xd66282b7, 0x8c1258ac};
    sum.row(0, minus_r, quotient);
    Fr out;
    sum.total<8>(out.w, 0);
    if (out.w[7] >= ScalarPrime::modulus().w[7]) out = out.reduced();
    return out;
}

// A row of a tile, in shared memory. The order spreads both a warp's lanes and a column's quarters over the banks.
struct Cells {
    uint4 low[32];
    uint2 top[32];

    static INLINE u32 place(u32 lane) { return lane % 4 * 8 + (lane / 4 ^ lane % 4 * 2); }

    INLINE Quarters get(u32 lane) const {
        const uint4 a = low[place(lane)];
        const uint2 b = top[place(lane)];
        return {{{a.x, a.y}, {a.z, a.w}, {b.x, b.y}}};
    }

    INLINE void set(u32 lane, const Quarters& q) {
        low[place(lane)] = {q.w[0][0], q.w[0][1], q.w[1][0], q.w[1][1]}, top[place(lane)] = {q.w[2][0], q.w[2][1]};
    }
};

struct Shared {
    // The top stage has number 1, and the two halves below n have 2 n and 2 n + 1.
    Matrix matrices[ROWS];
    Cells cells[ROWS];
};
static_assert(sizeof(Shared) == MATRIX_BYTES);

// Three stages on eight rows, under matrix `root`. `fresh` rows have no top words.
template <bool SPLIT> INLINE void octet(Quarters* v, const Matrix* matrices, u32 root, bool fresh) {
    UNROLL for (int stage = 0; stage < 3; stage++) {
        const int depth = SPLIT ? stage : 2 - stage, apart = 4 >> depth;
        UNROLL for (int group = 0; group < 1 << depth; group++) {
            const Factor factor(matrices[(root << depth) + group]);
            UNROLL for (int i = 2 * apart * group; i < 2 * apart * group + apart; i++) {
                const Quarters x = v[i], y = SPLIT ? factor.times(v[i + apart], stage || !fresh) : v[i + apart];
                v[i] = x.with<false>(y), v[i + apart] = SPLIT ? x.with<true>(y) : factor.times(y.with<true>(x), true);
            }
        }
    }
}

// The stages on six bits from `low` up. Each block takes an equal range of the tiles, in which twiddles seldom change.
template <bool SPLIT, bool CODED, bool FINISHED>
INLINE void pass(const Fr* twiddles, u32 log_size, u32 low, const Values& in, const Finish& finish, Fr* out) {
    Shared& shared = *dynamic_shared<Shared>();
    const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const u32 columns = 1 << (log_size - STAGES), tiles = columns / COLUMNS;
    const u32 end = u64(tiles) * (blockIdx.x + 1) / gridDim.x * COLUMNS;
    // A warp has rows that lie 8 apart for the upper three stages, and neighbours for the lower.
    const auto row = [&](bool upper, u32 i) { return upper ? warp + 8 * i : 8 * warp + i; };
    Cells* const cells = shared.cells;

    for (u32 column = u64(tiles) * blockIdx.x / gridDim.x * COLUMNS; column < end;) {
        const u32 above = column >> low, count = min(end, (above + 1) << low) - column;
        __syncthreads();
        if (const u32 node = threadIdx.x / 4; node) {
            const u32 depth = 31 - __clz(node), number = ((above - 1) << depth) + node;
            shared.matrices[node].fill(SPLIT ? twiddles[number] : number ? twiddles[mirrored(number)] : -Fr::one(), threadIdx.x % 4);
        }
        u32 first = (above << (low + STAGES)) + (column & ((1 << low) - 1));
        const u32 last = first + count - COLUMNS;
        column += count;

        Quarters v[8];
        u32 codes[8][2];
        const auto index = [&](u32 first, u32 i, u32 half) { return first + (row(SPLIT, i) << low) + 8 * half + lane / 4; };
        const auto load_codes = [&](u32 first) {
            UNROLL for (u32 i = 0; i < 16; i++) codes[i / 2][i % 2] = CODED ? in.codes[index(first, i / 2, i % 2)] : WIDE_CODE;
        };
        const auto load = [&](u32 first) {
            UNROLL for (u32 i = 0; i < 8; i++) {
                const Fr *left = in.at(index(first, i, 0), codes[i][0]), *right = CODED ? in.at(index(first, i, 1), codes[i][1]) : left + 8;
                const uint2 a = reinterpret_cast<const uint2*>(left)[lane % 4], b = reinterpret_cast<const uint2*>(right)[lane % 4];
                v[i] = {{{a.x, b.x}, {a.y, b.y}}};
            }
        };
        load_codes(first), load(first);
        __syncthreads();
        NO_UNROLL for (; first <= last; first += COLUMNS) {
            const u32 line = first + (row(SPLIT, lane / 4) << low) + lane % 4 * 4;
            if (first < last) CODED ? load_codes(first + COLUMNS) : prefetch(in.full + line + COLUMNS);
            // The four elements that this thread will write.
            const auto written = [&](u32 k) { return first + (row(!SPLIT, lane / 8 + k / 2 * 4) << low) + k % 2 * 8 + lane % 8; };
            Finish::Row rows[4];
            if (FINISHED) UNROLL for (u32 k = 0; k < 4; k++) rows[k] = finish.load(written(k));

            octet<SPLIT>(v, shared.matrices, SPLIT ? 1 : 8 + warp, true);
            __syncthreads();
            UNROLL for (u32 i = 0; i < 8; i++) cells[row(SPLIT, i)].set(lane, v[i]);
            __syncthreads();
            UNROLL for (u32 i = 0; i < 8; i++) v[i] = cells[row(!SPLIT, i)].get(lane);
            octet<SPLIT>(v, shared.matrices, SPLIT ? 8 + warp : 1, false);
            UNROLL for (u32 i = 0; i < 8; i++) cells[row(!SPLIT, i)].set(lane, v[i]);
            if (first < last) load(first + COLUMNS);
            __syncwarp();

            NO_UNROLL for (u32 k = 0; k < 4; k += 2) {
                u32 quarters[2][4][3];
                UNROLL for (u32 t = 0; t < 4; t++) {
                    const Quarters both = cells[row(!SPLIT, lane / 8 + 2 * k)].get(lane % 8 * 4 + t);
                    UNROLL for (u32 j = 0; j < 6; j++) quarters[j % 2][t][j / 2] = both.w[j / 2][j % 2];
                }
                UNROLL for (u32 half = 0; half < 2; half++) {
                    const Fr value = joined(quarters[half]);
                    out[written(k + half)] = FINISHED ? finish(value, written(k + half), rows[half]) : value;
                    if (FINISHED) rows[half] = rows[2 + half];
                }
            }
        }
    }
}

KERNEL(THREADS, 1, ntt_matrix_split, const Fr* twiddles, u32 log_size, u32 low, Values in, Fr* out) {
    if (in.codes) pass<true, true, false>(twiddles, log_size, low, in, {}, out);
    else pass<true, false, false>(twiddles, log_size, low, in, {}, out);
}

KERNEL(THREADS, 1, ntt_matrix_merge, const Fr* twiddles, u32 log_size, u32 low, Values in, Finish finish, Fr* out) {
    if (finish.times.full || finish.plus) pass<false, false, true>(twiddles, log_size, low, in, finish, out);
    else pass<false, false, false>(twiddles, log_size, low, in, {}, out);
}
