// Signed digits of scalars. src/backend/cuda/plan/windows.rs makes the same cut on the host.
#pragma once
#include "field.cuh"

// Biased scalars lie in groups of 32, word by word, so that a window reads only the words that it needs.
INLINE size_t first_word(u32 scalar) { return size_t(scalar / 32) * 256 + scalar % 32; }

// 255 bits in windows of `bits` each, of which the lowest `wide` have one more.
struct Windows {
    u32 bits, wide;

    INLINE u32 width(u32 window) const { return bits + (window < wide); }
    INLINE u32 position(u32 window) const { return window * bits + min(window, wide); }
    // A digit d goes to its window's bucket |d| - 1.
    INLINE u32 first_bucket(u32 window) const { return (window + min(window, wide)) << (bits - 1); }

    // Takes the integer in (-r/2, r/2) that is congruent to `plain`, and adds half of each window's
    // range. A digit is then its window's bits less that half, and needs no carry from below.
    // Windows of four bits or more keep the sum below 2^255.
    static INLINE Fr biased(Fr plain, const Fr& halves) {
        Fr spare;
        add_words<8>(spare.w, plain.w, plain.w);
        sub_words<8>(spare.w, ScalarPrime::modulus().w, spare.w);
        const u32 large = borrowed();
        UNROLL for (int i = 0; i < 8; i++) plain.w[i] = sub_borrow(plain.w[i], ScalarPrime::modulus().w[i] & large, i > 0);
        add_words<8>(plain.w, plain.w, halves.w);
        return plain;
    }

    // The digit of a biased scalar whose words lie `stride` apart.
    INLINE i32 digit(const u32* words, u32 stride, u32 window) const {
        const u32 word = position(window) / 32, shift = position(window) % 32, size = width(window);
        const u32 high = words[(word + (shift + size > 32)) * stride];
        return i32(__funnelshift_r(words[word * stride], high, shift) & ((1 << size) - 1)) - (1 << (size - 1));
    }
};

// The windows from `first` on, of one pass. Several vectors of scalars may share the points. The `period` windows of each
// then follow those of the one before.
struct WindowGroup {
    Windows windows;
    u32 first, period;

    // Counted from the group's start.
    INLINE u32 first_bucket(u32 window) const { return buckets_before(window) - buckets_before(first); }

    INLINE u32 buckets_before(u32 window) const {
        return window / period * windows.first_bucket(period) + windows.first_bucket(window % period);
    }
};
