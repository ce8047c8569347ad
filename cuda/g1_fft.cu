// Butterflies over G1, for deriving a key. Each is one full scalar multiplication.
//
// (x, y) -> (beta x, y) multiplies a point by lambda = z^2 - 1, about the square root of r. So a scalar
// is two halves, which share their doublings. Fixed signed digits keep a warp's threads in step.
#include "curve.cuh"

constexpr u32 THREADS = 128, BLOCKS = 3, TABLE_BITS = 16;

static INLINE Words<4> lambda() { return {{0xffffffff, 0x00000000, 0x0001a402, 0xac45a401}}; }
// 2^255 / lambda, rounded down.
static INLINE Words<4> reciprocal() { return {{0x7b67f718, 0xb1fb7291, 0xf00fd56e, 0xbe35f678}}; }
static INLINE Fp beta() {
    return {{0x8671f071, 0xcd03c9e4, 0x1fcda5d2, 0x5dab2246, 0xd3851b95, 0x587042af,
             0x01bacb9e, 0x8eb60ebe, 0x83d050d2, 0x03f97d6e, 0x54638741, 0x18f02065}};
}

// A number below 2^131 in 33 digits from -8 to 7, held with 8 added to each.
struct Half {
    u32 w[5];

    INLINE void bias() {
        UNROLL for (int i = 0; i < 5; i++) w[i] = add_carry(w[i], 0x88888888, i > 0);
    }
    INLINE i32 digit(u32 place) const { return i32(w[place / 8] >> place % 8 * 4 & 15) - 8; }
};

// plain = halves[0] + lambda halves[1]. The quotient may be a little low, which the remainder has room for.
static INLINE void halve(const Fr& plain, Half* halves) {
    u32 top[4], product[8];
    UNROLL for (int i = 0; i < 4; i++) top[i] = __funnelshift_r(plain.w[3 + i], plain.w[4 + i], 31);
    multiply_plainly<4>(product, top, reciprocal().w);
    halves[1] = {{product[4], product[5], product[6], product[7], 0}};
    multiply_plainly<4>(product, halves[1].w, lambda().w);
    sub_words<5>(halves[0].w, plain.w, product);
    halves[0].bias(), halves[1].bias();
}

// Three products and four squares, less one reduction: a quarter cheaper than doubling a Point.
static INLINE Jacobian<Fp> doubled(const Jacobian<Fp>& p) {
    const Fp xx = square(p.x), m = xx + xx + xx, yy = square(p.y), yy2 = yy + yy, yy4 = yy2 + yy2, s = p.x * yy4;
    const Fp x = square(m) - s - s;
    return {x, cross(m, s - x, yy2, yy4), (p.y + p.y) * p.z};
}

// The sum is never the point or its opposite but by rare chance, which takes the general route.
static INLINE Jacobian<Fp> plus(const Jacobian<Fp>& p, const Affine<Fp>& q) {
    if (p.z.is_zero()) return {q.x, q.y, Fp::one()};
    const Fp zz = square(p.z), run = q.x * zz - p.x, rise = q.y * (zz * p.z) - p.y;
    if (run.is_zero() && rise.is_zero()) return doubled(p);
    const Fp run2 = square(run), run3 = run * run2, v = p.x * run2, x = square(rise) - run3 - v - v;
    return {x, cross(rise, v - x, p.y, run3), p.z * run};
}

static INLINE Affine<Fp> scaled(const Jacobian<Fp>& p, const Fp& over_z) {
    const Fp over_zz = square(over_z);
    return {p.x * over_zz, p.y * (over_zz * over_z)};
}

// The point times a plain scalar. A short scalar costs less.
static CALLED Affine<Fp> times(Affine<Fp> point, Fr plain) {
    if (point.is_identity()) return point;
    Half halves[2];
    halve(plain, halves);

    // 1 to 8 times the point, brought to affine form with one inversion. Then `spare` gets beta x.
    Jacobian<Fp> table[8];
    Fp spare[8];
    table[0] = {point.x, point.y, Fp::one()}, spare[0] = Fp::one();
    NO_UNROLL for (u32 i = 1; i < 8; i++) {
        table[i] = i % 2 ? doubled(table[i / 2]) : plus(table[i - 1], point);
        spare[i] = spare[i - 1] * table[i].z;
    }
    Fp inverse = invert(spare[7]);
    NO_UNROLL for (u32 i = 7; i > 0; i--) {
        const Affine<Fp> multiple = scaled(table[i], inverse * spare[i - 1]);
        inverse = inverse * table[i].z;
        table[i].x = multiple.x, table[i].y = multiple.y, spare[i] = multiple.x * beta();
    }
    spare[0] = point.x * beta();

    Jacobian<Fp> sum = {};
    NO_UNROLL for (u32 place = 33; place--;) {
        NO_UNROLL for (u32 i = 0; i < 4 && !sum.z.is_zero(); i++) sum = doubled(sum);
        NO_UNROLL for (u32 half = 0; half < 2; half++) {
            const i32 digit = halves[half].digit(place), entry = abs(digit) - 1;
            if (digit) sum = plus(sum, Affine<Fp>{half ? spare[entry] : table[entry].x, table[entry].y}.negated_if(digit < 0));
        }
    }
    return scaled(sum, invert(sum.z));
}

// (p, q) becomes (p + q, p - q), which share an inversion unless p is q or its opposite.
static CALLED void sum_and_difference(Affine<Fp>& p, Affine<Fp>& q) {
    if (q.is_identity()) {
        q = p;
    } else if (p.is_identity()) {
        p = q, q.y = -q.y;
    } else if (p.x == q.x) {
        const Jacobian<Fp> twice = doubled({p.x, p.y, Fp::one()});
        const bool equal = p.y == q.y;
        p = scaled(twice, invert(twice.z)), q = p;
        (equal ? q : p) = Affine<Fp>::identity();
    } else {
        const Fp over_run = invert(q.x - p.x), both_x = p.x + q.x;
        const auto through = [&](const Fp& y) {
            const Fp slope = (y - p.y) * over_run, x = square(slope) - both_x;
            return Affine<Fp>{x, slope * (p.x - x) - p.y};
        };
        const Affine<Fp> sum = through(q.y), difference = through(-q.y);
        p = sum, q = difference;
    }
}

// One stage. Neighbouring threads take the same place in different blocks of `2 * half` points, so that
// whole warps skip the twiddle 1. If the points are only parts of a block's halves, those begin at `first_place`.
KERNEL(THREADS, BLOCKS, g1_butterflies, Affine<Fp>* points, u32 first, u32 pairs, u32 half, u32 first_place,
       const Fr* twiddles, u32 in_time) {
    const u32 pair = first + thread_index(), blocks = pairs / half, place = first_place + pair / blocks;
    if (pair >= pairs) return;
    points += size_t(pair % blocks) * 2 * half + pair / blocks;
    Affine<Fp> p = points[0], q = points[half];
    if (!in_time) sum_and_difference(p, q);
    if (place) q = times(q, twiddles[place % (1 << TABLE_BITS)] * twiddles[(1 << TABLE_BITS) + (place >> TABLE_BITS)] * Fr{{1}});
    if (in_time) sum_and_difference(p, q);
    points[0] = p, points[half] = q;
}

// Multiplies each point by a plain scalar, or by its bit-reversed index among `total`, of which these are `first` and on.
KERNEL(THREADS, BLOCKS, g1_scale, Affine<Fp>* points, u32 count, u32 first, u32 total, Fr plain, u32 by_index) {
    const u32 at = thread_index();
    if (at < count) points[at] = times(points[at], by_index ? Fr{{reverse_bits(first + at, 31 - __clz(total))}} : plain);
}
