// SHA-256 with x86's SHA instructions. Each waits for the one before, so messages are interleaved.
#include <immintrin.h>

#define LANES 2
#define TARGET __attribute__((target("sha,sse4.1")))
#define INLINE TARGET static inline __attribute__((always_inline))
#define EACH_LANE _Pragma("GCC unroll 4") for (int lane = 0; lane < LANES; ++lane)

// As the instructions want it: a and c are the highest words.
typedef struct {
    __m128i abef[LANES], cdgh[LANES];
} State;

INLINE void begin(State* state, const uint32_t s[8]) {
    EACH_LANE {
        state->abef[lane] = _mm_set_epi32(s[0], s[1], s[4], s[5]);
        state->cdgh[lane] = _mm_set_epi32(s[2], s[3], s[6], s[7]);
    }
}

// Words 0 to 3 of the state, or 4 to 7.
INLINE __m128i half(const State* state, int lane, int second) {
    __m128i abef = state->abef[lane], cdgh = state->cdgh[lane];
    return _mm_shuffle_epi32(second ? _mm_unpacklo_epi64(abef, cdgh) : _mm_unpackhi_epi64(abef, cdgh), 0xB1);
}

INLINE uint32_t word_of(const State* state, int lane, int i) {
    uint32_t words[4];
    _mm_storeu_si128((__m128i*)words, half(state, lane, i / 4));
    return words[i % 4];
}

INLINE __m128i swap_bytes(__m128i words) {
    return _mm_shuffle_epi8(words, _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3));
}

// Bit i of `bare` says that words 4i + 1 to 4i + 4 are zero, and so add nothing to later ones.
INLINE void compress(State* state, __m128i w[LANES][4], int bare) {
    State now = *state;
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) {
        __m128i keyed[LANES];
        EACH_LANE {
            __m128i* m = w[lane];
            if (i >= 4) {
                __m128i sum = bare >> (i - 4) & 1 ? m[i % 4] : _mm_sha256msg1_epu32(m[i % 4], m[(i + 1) % 4]);
                sum = _mm_add_epi32(sum, _mm_alignr_epi8(m[(i + 3) % 4], m[(i + 2) % 4], 4));
                m[i % 4] = _mm_sha256msg2_epu32(sum, m[(i + 3) % 4]);
            }
            keyed[lane] = _mm_add_epi32(m[i % 4], _mm_loadu_si128((const __m128i*)K + i));
            now.cdgh[lane] = _mm_sha256rnds2_epu32(now.cdgh[lane], now.abef[lane], keyed[lane]);
        }
        EACH_LANE {
            __m128i upper = _mm_shuffle_epi32(keyed[lane], 0x0E);
            now.abef[lane] = _mm_sha256rnds2_epu32(now.abef[lane], now.cdgh[lane], upper);
        }
    }
    EACH_LANE {
        state->abef[lane] = _mm_add_epi32(state->abef[lane], now.abef[lane]);
        state->cdgh[lane] = _mm_add_epi32(state->cdgh[lane], now.cdgh[lane]);
    }
}

INLINE void absorb(State* state, const uint8_t* const blocks[LANES]) {
    __m128i w[LANES][4];
    EACH_LANE for (int i = 0; i < 4; ++i) w[lane][i] = swap_bytes(_mm_loadu_si128((const __m128i*)blocks[lane] + i));
    compress(state, w, 0);
}

INLINE void write_digest(const State* state, int lane, uint8_t* digest) {
    for (int i = 0; i < 2; ++i) _mm_storeu_si128((__m128i*)digest + i, swap_bytes(half(state, lane, i)));
}

// The last word of each double hash, for LANES nonces from `nonce` on.
INLINE void last_words(const Midway* midway, uint32_t nonce, uint32_t last[LANES]) {
    const uint32_t* tail = midway->tail;
    const __m128i marker = _mm_setr_epi32(0x80000000, 0, 0, 0);
    State state;
    __m128i w[LANES][4];
    EACH_LANE {
        w[lane][0] = _mm_setr_epi32(tail[0], tail[1], tail[2], __builtin_bswap32(nonce + lane));
        w[lane][1] = marker, w[lane][2] = _mm_setzero_si128(), w[lane][3] = _mm_setr_epi32(0, 0, 0, 640);
    }
    begin(&state, midway->state);
    compress(&state, w, 1 << 1 | 1 << 2);

    EACH_LANE {
        w[lane][0] = half(&state, lane, 0), w[lane][1] = half(&state, lane, 1);
        w[lane][2] = marker, w[lane][3] = _mm_setr_epi32(0, 0, 0, 256);
    }
    begin(&state, START);
    compress(&state, w, 1 << 2);
    EACH_LANE last[lane] = _mm_cvtsi128_si32(state.cdgh[lane]);
}
