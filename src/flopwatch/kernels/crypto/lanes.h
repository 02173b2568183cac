// SHA-256 of LANES messages at once: eight across AVX2's lanes, or one in plain C.
#ifdef AVX2
#define LANES 8
#define TARGET __attribute__((target("avx2")))
typedef uint32_t Word __attribute__((vector_size(32)));
#define LANE(word, lane) (word)[lane]
#else
#define LANES 1
#define TARGET
typedef uint32_t Word;
#define LANE(word, lane) (word)
#endif
#define INLINE TARGET static inline __attribute__((always_inline))
#define EVERY(value) ((Word){0} + (uint32_t)(value))
#define ROTATE(x, bits) ((x) >> (bits) | (x) << (32 - (bits)))

typedef struct {
    Word words[8];
} State;

INLINE void begin(State* state, const uint32_t words[8]) {
    for (int i = 0; i < 8; ++i) state->words[i] = EVERY(words[i]);
}

INLINE uint32_t word_of(const State* state, int lane, int i) { return LANE(state->words[i], lane); }

INLINE void compress(State* state, Word w[16]) {
    Word* s = state->words;
    Word a = s[0], b = s[1], c = s[2], d = s[3], e = s[4], f = s[5], g = s[6], h = s[7];
#pragma GCC unroll 64
    for (int i = 0; i < 64; ++i) {
        if (i >= 16) {
            Word x = w[(i - 15) % 16], y = w[(i - 2) % 16];
            w[i % 16] += w[(i - 7) % 16] + (ROTATE(x, 7) ^ ROTATE(x, 18) ^ x >> 3) +
                         (ROTATE(y, 17) ^ ROTATE(y, 19) ^ y >> 10);
        }
        Word t = h + K[i] + w[i % 16] + (g ^ (e & (f ^ g))) + (ROTATE(e, 6) ^ ROTATE(e, 11) ^ ROTATE(e, 25));
        Word next = t + (b ^ ((a ^ b) & (b ^ c))) + (ROTATE(a, 2) ^ ROTATE(a, 13) ^ ROTATE(a, 22));
        h = g, g = f, f = e, e = d + t, d = c, c = b, b = a, a = next;
    }
    s[0] += a, s[1] += b, s[2] += c, s[3] += d, s[4] += e, s[5] += f, s[6] += g, s[7] += h;
}

TARGET static void absorb(State* state, const uint8_t* const blocks[LANES]) {
    Word w[16];
    for (int i = 0; i < 16; ++i)
        for (int lane = 0; lane < LANES; ++lane) LANE(w[i], lane) = read_word(blocks[lane] + 4 * i);
    compress(state, w);
}

INLINE void write_digest(const State* state, int lane, uint8_t* digest) {
    for (int i = 0; i < 8; ++i) write_word(digest + 4 * i, word_of(state, lane, i));
}

// The last word of each double hash, for LANES nonces from `nonce` on.
INLINE void last_words(const Midway* midway, uint32_t nonce, uint32_t last[LANES]) {
    State first, second;
    Word w[16] = {EVERY(midway->tail[0]), EVERY(midway->tail[1]), EVERY(midway->tail[2])};
    for (int lane = 0; lane < LANES; ++lane) LANE(w[3], lane) = __builtin_bswap32(nonce + lane);
    w[4] = EVERY(0x80000000), w[15] = EVERY(640);
    begin(&first, midway->state);
    compress(&first, w);

    for (int i = 0; i < 8; ++i) w[i] = first.words[i], w[8 + i] = EVERY(0);
    w[8] = EVERY(0x80000000), w[15] = EVERY(256);
    begin(&second, START);
    compress(&second, w);  // the compiler drops the rounds that the last word does not need
    for (int lane = 0; lane < LANES; ++lane) last[lane] = word_of(&second, lane, 7);
}
