// Inline PTX for arithmetic through the carry flag and for copies, and a portable twin of each instruction.
//
// The flag lives between calls, so every statement is volatile, which keeps their order. `in` says
// whether a call takes the flag, and must be a constant once loops are unrolled. Every call sets it.
#pragma once
#include "platform.cuh"

#ifdef __CUDACC__

INLINE u32 add_carry(u32 a, u32 b, bool in) {
    u32 sum;
    if (in) asm volatile("addc.cc.u32 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    else asm volatile("add.cc.u32 %0, %1, %2;" : "=r"(sum) : "r"(a), "r"(b));
    return sum;
}

INLINE u32 sub_borrow(u32 a, u32 b, bool in) {
    u32 difference;
    if (in) asm volatile("subc.cc.u32 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
    else asm volatile("sub.cc.u32 %0, %1, %2;" : "=r"(difference) : "r"(a), "r"(b));
    return difference;
}

// (high, low) += a * b. ptxas fuses the pair into one IMAD.WIDE if the words are an aligned register pair.
INLINE void multiply_add(u32& low, u32& high, u32 a, u32 b, bool in) {
    if (in) asm volatile("madc.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                         : "+r"(low), "+r"(high) : "r"(a), "r"(b));
    else asm volatile("mad.lo.cc.u32 %0, %2, %3, %0; madc.hi.cc.u32 %1, %2, %3, %1;"
                      : "+r"(low), "+r"(high) : "r"(a), "r"(b));
}

// sum[0..7) += words[0..6), unless `condition` is 0. In C++ that would cost a branch, or a selection for each word.
INLINE void add_six_if(u32 condition, u32* sum, const u32* words) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %13, 0; @p add.cc.u32 %0, %0, %7; @p addc.cc.u32 %1, %1, %8;"
                 "@p addc.cc.u32 %2, %2, %9; @p addc.cc.u32 %3, %3, %10; @p addc.cc.u32 %4, %4, %11;"
                 "@p addc.cc.u32 %5, %5, %12; @p addc.u32 %6, %6, 0; }"
                 : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3]), "+r"(sum[4]), "+r"(sum[5]), "+r"(sum[6])
                 : "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3]), "r"(words[4]), "r"(words[5]), "r"(condition));
}

// Hides where a value came from. ptxas does not fuse `multiply_add` on a factor that it knows to be negated.
static __constant__ u32 unknown_zero;
INLINE u32 opaque(u32 value) { return value ^ unknown_zero; }

// Starts fetching a line that a later load will want.
INLINE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" : : "l"(address)); }

// Starts a copy from global to shared memory. The thread may read it after `finish_copies`. It should be CACHED if the
// rest of its sector is wanted by another copy.
template <bool CACHED> INLINE void start_copy(uint4* to, const uint4* from) {
#if __CUDA_ARCH__ >= 800
    const u32 address = __cvta_generic_to_shared(to);
    if (CACHED) asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" : : "r"(address), "l"(from) : "memory");
    else asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(address), "l"(from) : "memory");
#else
    *to = *from;
#endif
}

INLINE void finish_copies() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" : : : "memory");
#endif
}

#else

// Emulated threads take turns on one host thread, and never change turns inside a chain.
inline u32 carry_flag;

INLINE u32 add_carry(u32 a, u32 b, bool in) {
    u64 sum = u64(a) + b + (in ? carry_flag : 0);
    carry_flag = u32(sum >> 32);
    return u32(sum);
}

INLINE u32 sub_borrow(u32 a, u32 b, bool in) {
    u64 difference = u64(a) - b - (in ? carry_flag : 0);
    carry_flag = u32(difference >> 63);
    return u32(difference);
}

INLINE void multiply_add(u32& low, u32& high, u32 a, u32 b, bool in) {
    u64 bottom = u64(a) * b + low + (in ? carry_flag : 0), top = (bottom >> 32) + high;
    low = u32(bottom), high = u32(top), carry_flag = u32(top >> 32);
}

INLINE void add_six_if(u32 condition, u32* sum, const u32* words) {
    UNROLL for (int i = 0; i < 7; i++) sum[i] = add_carry(sum[i], i < 6 && condition ? words[i] : 0, i > 0);
}

INLINE u32 opaque(u32 value) { return value; }

INLINE void prefetch(const void*) {}

template <bool> INLINE void start_copy(uint4* to, const uint4* from) { *to = *from; }

INLINE void finish_copies() {}

#endif
