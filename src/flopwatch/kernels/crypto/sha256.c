// SHA-256 and Bitcoin's nonce search on the CPU. The macro SHA_NI, AVX2 or PLAIN picks the path.
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>

#include "fips180.h"

static const uint32_t START[8] = SHA256_START, K[64] = SHA256_ROUND_CONSTANTS;

// What a header's hash is before the nonce comes in.
typedef struct {
    uint32_t state[8], tail[3];
} Midway;

static inline uint32_t read_word(const uint8_t* at) {
    return (uint32_t)at[0] << 24 | at[1] << 16 | at[2] << 8 | at[3];
}

static inline void write_word(uint8_t* at, uint32_t word) {
    at[0] = word >> 24, at[1] = word >> 16, at[2] = word >> 8, at[3] = word;
}

#ifdef SHA_NI
#include "sha_ni.h"
#else
#include "lanes.h"
#endif

// ---- Threads take pieces of a range until none is left.

typedef struct {
    void (*work)(const void* job, uint64_t from, uint64_t to);
    const void* job;
    uint64_t count, piece;
    _Atomic uint64_t next;
    _Atomic int vacancies;
} Crew;

// Each thread starts two more, so that a hundred start as quickly as seven in a row.
static void* serve(void* shared) {
    Crew* crew = shared;
    pthread_t others[2];
    int started = 0;
    while (started < 2 && crew->next + crew->piece < crew->count && crew->vacancies-- > 0 &&
           !pthread_create(&others[started], NULL, serve, crew))
        ++started;
    for (uint64_t from; (from = atomic_fetch_add(&crew->next, crew->piece)) < crew->count;)
        crew->work(crew->job, from, crew->count - from < crew->piece ? crew->count : from + crew->piece);
    while (started) pthread_join(others[--started], NULL);
    return NULL;
}

// ---- Messages of one length

typedef struct {
    const uint8_t* messages;
    uint8_t* digests;
    uint64_t length;
} Batch;

TARGET static void hash_messages(const void* job, uint64_t from, uint64_t to) {
    const Batch batch = *(const Batch*)job;
    const uint64_t rest = batch.length % 64, whole = batch.length - rest, padded = rest < 56 ? 64 : 128;
    uint8_t tails[LANES][128] = {{0}};
    for (int lane = 0; lane < LANES; ++lane) {
        tails[lane][rest] = 0x80;
        write_word(tails[lane] + padded - 8, batch.length >> 29);
        write_word(tails[lane] + padded - 4, batch.length << 3);
    }
    for (; from < to; from += LANES) {
        const int used = to - from < LANES ? to - from : LANES;  // spare lanes repeat the first
        const uint8_t *messages[LANES], *blocks[LANES];
        for (int lane = 0; lane < LANES; ++lane) {
            messages[lane] = batch.messages + (from + (lane < used ? lane : 0)) * batch.length;
            memcpy(tails[lane], messages[lane] + whole, rest);
        }
        State state;
        begin(&state, START);
        for (uint64_t at = 0; at < whole + padded; at += 64) {
            for (int lane = 0; lane < LANES; ++lane)
                blocks[lane] = at < whole ? messages[lane] + at : tails[lane] + (at - whole);
            absorb(&state, blocks);
        }
        for (int lane = 0; lane < used; ++lane) write_digest(&state, lane, batch.digests + 32 * (from + lane));
    }
}

void flopwatch_sha256(const uint8_t* messages, uint8_t* digests, uint64_t count, uint64_t length, int threads) {
    const Batch batch = {messages, digests, length};
    Crew crew = {hash_messages, &batch, count, (1 + 65536 / LANES / (length + 64)) * LANES, 0, threads - 1};
    serve(&crew);
}

// ---- The nonce search. Bit i of `hits` says whether nonce `start + i` meets the target.

typedef struct {
    Midway midway;
    const uint8_t *header, *target;  // the target's least significant byte comes first
    uint32_t start, *hits;
} Search;

static int meets_target(const Search* search, uint32_t nonce) {
    uint8_t header[80], once[32], twice[32];
    memcpy(header, search->header, 76);
    write_word(header + 76, __builtin_bswap32(nonce));
    hash_messages(&(Batch){header, once, 80}, 0, 1);
    hash_messages(&(Batch){once, twice, 32}, 0, 1);
    for (int i = 31; i >= 0; --i)
        if (twice[i] != search->target[i]) return twice[i] < search->target[i];
    return 1;
}

TARGET static void try_nonces(const void* job, uint64_t from, uint64_t to) {
    const Search* search = job;
    const Midway midway = search->midway;
    const uint32_t bound = __builtin_bswap32(read_word(search->target + 28));
    for (; from < to; from += 32) {
        const uint32_t nonce = search->start + from;
        uint32_t last[32], found = 0;
        for (int i = 0; i < 32; i += LANES) last_words(&midway, nonce + i, last + i);
        // The most significant word decides, unless it ties.
        for (uint32_t i = 0; i < 32 && from + i < to; ++i) {
            const uint32_t top = __builtin_bswap32(last[i]);
            if (top < bound || (top == bound && meets_target(search, nonce + i))) found |= 1u << i;
        }
        search->hits[from / 32] = found;
    }
}

TARGET void flopwatch_pow(const uint8_t* header, const uint8_t* target, uint32_t start, uint64_t count,
                          uint32_t* hits, int threads) {
    Search search = {.header = header, .target = target, .start = start, .hits = hits};
    const uint8_t* blocks[LANES];
    for (int lane = 0; lane < LANES; ++lane) blocks[lane] = header;
    State state;
    begin(&state, START);
    absorb(&state, blocks);
    for (int i = 0; i < 8; ++i) search.midway.state[i] = word_of(&state, 0, i);
    for (int i = 0; i < 3; ++i) search.midway.tail[i] = read_word(header + 64 + 4 * i);
    Crew crew = {try_nonces, &search, count, 1024, 0, threads - 1};
    serve(&crew);
}
