// SHA-256's rounds, fully unrolled.
#pragma once
#include "common.cuh"
#include "fips180.h"

// Shifts and logic fill the integer pipe, so additions go to the multiply-add pipe beside it.
// `one` must come from the host, or the compiler turns this back into an addition.
INLINE u32 add_aside(u32 a, u32 b, u32 one) {
    u32 sum;
    asm("mad.lo.u32 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(one), "r"(b));
    return sum;
}

// `add_aside` hides its operands from the compiler, so each term's type says what is known of it.
// Fixed terms are summed first and plainly, which folds them or lifts them out of the caller's loop.
enum Kind { ZERO, FIXED, VARYING };

template <Kind>
struct Term {
    u32 value;
};

template <Kind... KINDS>
INLINE u32 sum(u32 one, Term<KINDS>... terms) {
    u32 total = (0 + ... + (KINDS == FIXED ? terms.value : 0));
    bool first = true;
    auto add = [&](Kind kind, u32 value) {
        if (kind != VARYING) return;
        // With a constant as its other operand, `one` would need a register, and every multiply-add
        // would then read three: that costs an eighth of the speed.
        total = first ? total + value : add_aside(value, total, one);
        first = false;
    };
    (add(KINDS, terms.value), ...);
    return total;
}

// A block whose words from FIRST up to END vary between threads. Those before are fixed, and those
// after are a message's padding. STATE is the kind of the state that it starts from.
template <int FIRST, int END, Kind STATE = FIXED>
struct Block {
    static constexpr Kind word(int i) {
        if (i < 16) return i < FIRST ? FIXED : i < END ? VARYING : i == END || i == 15 ? FIXED : ZERO;
        u64 varying = (1ull << END) - (1ull << FIRST);
        for (int j = 16; j <= i; ++j)
            varying |= ((varying >> (j - 16) | varying >> (j - 15) | varying >> (j - 7) | varying >> (j - 2)) & 1) << j;
        return varying >> i & 1 ? VARYING : FIXED;
    }

    // Of the two state words that a round makes.
    static constexpr Kind made_in(int round) { return FIRST < END && round >= FIRST ? VARYING : STATE; }
};

INLINE u32 small_sigma(u32 x, int p, int q, int shift) {
    return rotate_right(x, p) ^ rotate_right(x, q) ^ x >> shift;
}

INLINE u32 big_sigma(u32 x, int p, int q, int r) {
    return rotate_right(x, p) ^ rotate_right(x, q) ^ rotate_right(x, r);
}

struct Sha256 {
    u32 one;
    u32 state[8];
    u32 w[16];

    INLINE static u32 start(int i) {
        constexpr u32 START[8] = SHA256_START;
        return START[i];
    }

    INLINE void restart() {
#pragma unroll
        for (int i = 0; i < 8; ++i) state[i] = start(i);
    }

    // Pads a message of `bytes` that ends after `words` of this block.
    INLINE void pad(int words, u32 bytes) {
#pragma unroll
        for (int i = 0; i < 15; ++i)
            if (i >= words) w[i] = i == words ? 0x80000000 : 0;
        w[15] = 8 * bytes;
    }

    template <class B, int I>
    INLINE void round() {
        constexpr u32 CONSTANTS[64] = SHA256_ROUND_CONSTANTS, K = CONSTANTS[I];
        if constexpr (I >= 16)
            w[I % 16] = sum(one, Term<B::word(I - 16)>{w[I % 16]}, Term<B::word(I - 7)>{w[(I - 7) % 16]},
                            Term<B::word(I - 15)>{small_sigma(w[(I - 15) % 16], 7, 18, 3)},
                            Term<B::word(I - 2)>{small_sigma(w[(I - 2) % 16], 17, 19, 10)});

        using Oldest = Term<B::made_in(I - 4)>;
        using Newest = Term<B::made_in(I - 1)>;
        auto& [a, b, c, d, e, f, g, h] = state;
        const Term<B::made_in(I)> t = {sum(one, Term<FIXED>{K}, Oldest{h}, Term<B::word(I)>{w[I % 16]},
                                           Newest{(e & f) ^ (~e & g)}, Newest{big_sigma(e, 6, 11, 25)})};
        const u32 next = sum(one, Newest{(a & b) | (c & (a | b))}, Newest{big_sigma(a, 2, 13, 22)}, t);
        h = g, g = f, f = e, e = sum(one, Oldest{d}, t), d = c, c = b, b = a, a = next;
    }

    // By halves: a chain of 64 nested calls takes the compiler a minute.
    template <class B, int FROM, int TO>
    INLINE void rounds() {
        if constexpr (TO - FROM == 1) round<B, FROM>();
        else rounds<B, FROM, (FROM + TO) / 2>(), rounds<B, (FROM + TO) / 2, TO>();
    }

    template <class B>
    INLINE void compress() {
        const Sha256 before = *this;
        rounds<B, 0, 64>();
#pragma unroll
        for (int i = 0; i < 8; ++i)
            state[i] = sum(one, Term<B::made_in(-1)>{before.state[i]}, Term<B::made_in(63)>{state[i]});
    }
};
