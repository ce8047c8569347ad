// The values of a matrix's rows. In a circuit of hashes nearly all are -1, 0, 1 or 2, and a code of two bits says which.
#pragma once
#include "field.cuh"

// A code is the number modulo 4. This one is for any other value.
constexpr u32 WIDE_CODE = 4;

// In Montgomery form, by their codes.
static __device__ const Fr SMALL[WIDE_CODE] = {
    {},
    {{0xfffffffe, 0x00000001, 0x00034802, 0x5884b7fa, 0xecbc4ff5, 0x998c4fef, 0xacc5056f, 0x1824b159}},
    {{0xfffffffc, 0x00000003, 0x00069004, 0xb1096ff4, 0xd9789fea, 0x33189fdf, 0x598a0adf, 0x304962b3}},
    {{0x00000003, 0xfffffffd, 0xfffb13fc, 0xfb38ec08, 0x1ce5880f, 0x99ad8818, 0x7cd877d8, 0x5bc8f5f9}},
};

// A row's code among a derived key's offsets, which have 16 in a word. They may be null.
INLINE u32 offset_code(const u32* offsets, u32 row) { return offsets ? offsets[row / 16] >> row % 16 * 2 & 3 : 0; }

// A vector. If it has `codes`, only its wide values are in `full`, each in its usual place.
struct Values {
    Fr* full;
    uint8_t* codes;

    INLINE u32 code(u32 row) const { return codes ? codes[row] : WIDE_CODE; }
    INLINE const Fr* at(u32 row, u32 code) const { return code == WIDE_CODE ? full + row : SMALL + code; }
    INLINE Fr get(u32 row) const { return *at(row, code(row)); }

    INLINE void set(u32 row, const Fr& value) const {
        // The top four bits of the small values are 0, 1, 3 and 5.
        const u32 guess = min(((value.w[7] >> 28) + 1) / 2, 3u);
        const u32 code = codes && value == SMALL[guess] ? guess : WIDE_CODE;
        if (codes) codes[row] = code;
        if (code == WIDE_CODE) full[row] = value;
    }
};

// `factor` times a row's value less the number with code `less`. `wide` is that value, if its code says so.
INLINE Fr scaled(const Fr& factor, u32 code, const Fr& wide, u32 less) {
    if (code == WIDE_CODE) return factor * (less ? wide - SMALL[less] : wide);
    const i32 times = i32((code + 1) % 4) - i32((less + 1) % 4);
    Fr product = abs(times) & 1 ? factor : Fr::zero();
    if (abs(times) & 2) product = product + factor + factor;
    return times < 0 ? -product : product;
}
