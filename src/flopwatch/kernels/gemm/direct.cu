// Products with a side of at most 16, on any card and with any strides. Operands go straight from
// memory to registers, with no ring, no cluster and no packing. A block takes a few rows of X and
// all of Y, and its warps share k.
//
// A warp works in chunks of 64 bytes of k. Lane 4g + t holds the t-th 16 bytes of one row in eight.
// That is not the order of k that `mma` assumes, but X and Y agree on it.
//
// Macros from the host: TILE_P, TILE_Q, WARPS, RESIDENTS, DEPTH (the chunks that a warp has in
// flight), and X_READ and Y_READ, the axis along which the operand is made of aligned pieces.
#include "mma.cuh"
#if ELEMENT == FLOAT32
#include "tf32x3.cuh"
using Bits = u32;
#else
using Bits = Element;
#endif

enum Axis { ALONG_K, ALONG_ROWS, NEITHER };

constexpr int PIECE = 16 / sizeof(Element), CHUNK = 4 * PIECE;
constexpr bool PLAIN = TILE_Q < 8;  // so few rows of float32 are quicker multiplied than split
constexpr int X_PIECES = TILE_P / 8, Y_PIECES = PLAIN ? TILE_Q : TILE_Q / 8;
constexpr int SUMS = X_PIECES * (PLAIN ? TILE_Q : 4);

struct alignas(16) Piece {
    u32 words[4];
};

// ---- Loading

// A lane uses only part of a cache line, and has L2 fetch the rest for its neighbours.
template <int WORDS>
INLINE void stream_words(u32* to, const void* from) {
#define STREAM "ld.global.L2::128B"
    if constexpr (WORDS == 1) asm volatile(STREAM ".b32 %0, [%1];" : "=r"(to[0]) : "l"(from) : "memory");
    else if constexpr (WORDS == 2) asm volatile(STREAM ".v2.b32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(from) : "memory");
    else asm volatile(STREAM ".v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from) : "memory");
}

// A piece, element by element. `left` of them remain in the row.
INLINE void gather(Piece& piece, const Element* from, i64 stride, int left) {
#pragma unroll
    for (int i = 0; i < PIECE; ++i, from += stride) {
        const u32 bits = i < left ? __ldca(reinterpret_cast<const Bits*>(from)) : 0;
        piece.words[i * 4 / PIECE] |= bits << i * sizeof(Element) % 4 * 8;
    }
}

// The row of the tile that lanes 4g to 4g + 3 hold in their piece `index` of X.
INLINE int x_row(int index, int g) { return X_READ == ALONG_ROWS ? g * X_PIECES + index : index * 8 + g; }

// A lane's place in each of its rows. Rows beyond the matrix repeat its last, and are never stored.
struct Reader {
    const Element *x[X_PIECES], *y[Y_PIECES];
    i64 x_stride, y_stride;
    int left;  // elements of k

    INLINE Reader(const Problem& problem, int p, int k)
        : x_stride(X_READ == ALONG_K ? 1 : X_READ == ALONG_ROWS ? u32(problem.x_stride_k) : problem.x_stride_k),
          y_stride(Y_READ == ALONG_K ? 1 : problem.y_stride_k), left(problem.k) {
        const int g = threadIdx.x % 32 / 4;
#pragma unroll
        for (int i = 0; i < X_PIECES; ++i)
            x[i] = problem.x + (X_READ == ALONG_ROWS ? min(p + x_row(0, g), problem.p - X_PIECES)
                                                     : min(p + x_row(i, g), problem.p - 1) * problem.x_stride_p);
#pragma unroll
        for (int i = 0; i < Y_PIECES; ++i) y[i] = problem.y + min(PLAIN ? i : i * 8 + g, problem.q - 1) * problem.y_stride_q;
        advance(k);
    }

    INLINE void advance(u32 k) {
        left -= k;
        for (auto& row : x) row += k * x_stride;
        for (auto& row : y) row += k * y_stride;
    }

    // Each run holds one k of all this lane's rows, so the runs are turned into pieces.
    INLINE void turn(Piece (&pieces)[X_PIECES]) const {
        if constexpr (X_READ == ALONG_ROWS) {
            Piece runs[X_PIECES];
            for (int i = 0; i < X_PIECES; ++i) runs[i] = pieces[i];
            const auto word = [&](int k, int row) {
                const int index = (k * X_PIECES + row) * 4 / PIECE;
                return runs[index / 4].words[index % 4];
            };
#pragma unroll
            for (int i = 0; i < 4 * X_PIECES; ++i) {
                const int row = i / 4, k = i % 4 * PIECE / 4;
                pieces[row].words[i % 4] =
                    ELEMENT == FLOAT32 ? word(k, row) : __byte_perm(word(k, row), word(k + 1, row), row % 2 ? 0x7632 : 0x5410);
            }
        }
    }

    // Loads the pieces that lie `k` ahead, into zeros.
    INLINE void load(Piece* to_x, Piece* to_y, int k) const {
        if (k >= left) return;
        if constexpr (X_READ == ALONG_ROWS) {
            constexpr int WORDS = X_PIECES * 4 / PIECE;
#pragma unroll
            for (int i = 0; i < PIECE; ++i) stream_words<WORDS>(to_x[i * WORDS / 4].words + i * WORDS % 4, x[0] + (k + i) * x_stride);
        } else {
#pragma unroll
            for (int i = 0; i < X_PIECES; ++i)
                if (X_READ == ALONG_K) stream_words<4>(to_x[i].words, x[i] + k);
                else gather(to_x[i], x[i] + k * x_stride, x_stride, left - k);
        }
#pragma unroll
        for (int i = 0; i < Y_PIECES; ++i)
            if (Y_READ == ALONG_K) reinterpret_cast<uint4&>(to_y[i]) = __ldca(reinterpret_cast<const uint4*>(y[i] + k));
            else gather(to_y[i], y[i] + k * y_stride, y_stride, left - k);
    }
};

// ---- Multiplying

INLINE void multiply_pieces(float* sums, const Piece* x, const Piece* y) {
#pragma unroll
    for (int word = 0; word < 4; word += PLAIN ? 1 : 2)
#pragma unroll
        for (int i = 0; i < (PLAIN ? SUMS : SUMS / 4); ++i) {
            const u32* narrow = x[i % X_PIECES].words + word;
            if constexpr (PLAIN) {
                sums[i] = fmaf(__uint_as_float(*narrow), __uint_as_float(y[i / X_PIECES].words[word]), sums[i]);
            } else {
                const Piece upper = y[0], lower = Y_PIECES > 1 ? y[1] : Piece{};
                const u32 tall[] = {upper.words[word], lower.words[word], upper.words[word + 1], lower.words[word + 1]};
                mma(sums + 4 * i, tall, narrow[0], narrow[1]);
            }
        }
}

#if ELEMENT == FLOAT32
template <int COUNT>
INLINE void split_pieces(Piece (&high)[COUNT], Piece* low) {
#pragma unroll
    for (int i = 0; i < 4 * COUNT; ++i) split(high[i / 4].words[i % 4], high[i / 4].words[i % 4], low[i / 4].words[i % 4]);
}

// Each chunk is summed apart, starting from what the last addition to the total rounded away.
INLINE void multiply(float* sums, float* partial, Piece (&x)[X_PIECES], Piece (&y)[Y_PIECES]) {
    if constexpr (!PLAIN) {
        Piece x_low[X_PIECES], y_low[Y_PIECES];
        split_pieces(x, x_low), split_pieces(y, y_low);
        multiply_pieces(partial, x_low, y), multiply_pieces(partial, x, y_low);
    }
    multiply_pieces(partial, x, y);
#pragma unroll
    for (int i = 0; i < SUMS; ++i) add_keeping_remainder(sums[i], partial[i]);
}
#elif ELEMENT == FLOAT8
// FP8 tensor cores keep few bits of a sum, so each chunk is summed apart.
INLINE void multiply(float* sums, float*, const Piece* x, const Piece* y) {
    float partial[SUMS] = {};
    multiply_pieces(partial, x, y);
#pragma unroll
    for (int i = 0; i < SUMS; ++i) sums[i] += partial[i];
}
#else
INLINE void multiply(float* sums, float*, const Piece* x, const Piece* y) { multiply_pieces(sums, x, y); }
#endif

extern "C" __global__ void __launch_bounds__(WARPS * 32, RESIDENTS)
flopwatch_gemm_direct(const __grid_constant__ Problem problem) {
    __shared__ float shares[WARPS][SUMS][32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
    const int p = blockIdx.x * TILE_P;

    // Multiply this warp's chunks.
    float sums[SUMS] = {}, partial[SUMS] = {};
    Reader reader(problem, p, warp * DEPTH * CHUNK + t * PIECE);
    if (warp == WARPS - 1) prefetch_scales_and_bias(problem, p + lane % TILE_P, lane);
    wait_for_last_kernel();
#pragma unroll 1
    while (true) {
        Piece x[DEPTH][X_PIECES] = {}, y[DEPTH][Y_PIECES] = {};
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) reader.load(x[i], y[i], i * CHUNK);
        // Leaving here keeps the compiler from waiting for one load before it has issued the rest.
        if (!__any_sync(~0u, reader.left > 0)) break;
#pragma unroll
        for (int i = 0; i < DEPTH; ++i) reader.turn(x[i]), multiply(sums, partial, x[i], y[i]);
        reader.advance(WARPS * DEPTH * CHUNK);
        if (!__any_sync(~0u, reader.left > 0)) break;
    }

    // Add up the warps' shares, in a fixed order, and store.
    let_next_kernel_start();
#pragma unroll
    for (int i = 0; i < SUMS; ++i) shares[warp][i][lane] = sums[i];
    __syncthreads();
#pragma unroll 1
    for (int i = warp; i < SUMS; i += WARPS) {
        float halves[2] = {};
#pragma unroll
        for (int other = 0; other < WARPS; ++other) halves[other % 2] += shares[other][i][lane];
        float total = halves[0] + halves[1];
        if (PLAIN) total += __shfl_xor_sync(~0u, total, 1), total += __shfl_xor_sync(~0u, total, 2);
        const int to_p = p + (PLAIN ? x_row(i % X_PIECES, g) : x_row(i / 4, 2 * t + i % 2));
        const int to_q = PLAIN ? i / X_PIECES : i / 2 % 2 * 8 + g;
        if (to_p >= problem.p || to_q >= problem.q || (PLAIN && t)) continue;
        total = scale_and_bias(problem, to_p, to_q, total);
        if (ELEMENT == FLOAT32 && !isfinite(total)) total = plain_result(problem, to_p, to_q);
        problem.d[to_p * problem.d_stride_p + to_q * problem.d_stride_q] = round_one(total);
    }
}
