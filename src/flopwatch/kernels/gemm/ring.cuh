// The ring of shared-memory stages that one thread fills by TMA and the computing warps drain.
//
// Macros from the host: TILE_P (64 for each computing warpgroup), TILE_Q, X_K_MAJOR and Y_K_MAJOR
// (is k the contiguous axis?), PAIR, the operand that two blocks load half each and share, ONE_TILE
// (does a block end after its first?), and Y_WHOLE (does a float32 Y arrive as it is, and not yet split?).
#pragma once
#include "hopper.cuh"

#define UNPAIRED 0
#define SHARE_X 1
#define SHARE_Y 2

constexpr int COMPUTE_WARPS = TILE_P / 16;
constexpr int SPARE_WARPS = 3;  // of the loading warpgroup
constexpr int SPAN_P = TILE_P * (PAIR == SHARE_Y ? 2 : 1);  // what a pair covers
constexpr int SPAN_Q = TILE_Q * (PAIR == SHARE_X ? 2 : 1);
constexpr int FRAGMENTS = TILE_Q / 8;  // for each warp
constexpr int SUMS = 4 * FRAGMENTS;    // for each lane

// A k-major tile is one line for each row. Otherwise it is slabs of TILE_K lines, one for each k.
// Those of Y may have half lines instead: Y_SLAB_LINE is their length.
constexpr int SLAB = TILE_K * LINE;
constexpr int tile_bytes(int rows, bool k_major, int line = LINE) {
    return k_major ? rows * LINE : (rows * int(sizeof(Element)) + line - 1) / line * line * TILE_K;
}
constexpr int Y_PARTS = ELEMENT == FLOAT32 ? 2 : 1;  // float32 has Y as high and low parts
constexpr int Y_LOADS = Y_WHOLE ? 1 : Y_PARTS;
constexpr int SPLITTING_WARPS = TILE_Q <= 32 ? 1 : SPARE_WARPS;  // those that split one stage of a whole Y
constexpr int X_BYTES = tile_bytes(TILE_P, X_K_MAJOR);
constexpr int Y_BYTES = tile_bytes(TILE_Q, Y_K_MAJOR, Y_SLAB_LINE);
constexpr int STAGE_BYTES = X_BYTES + Y_PARTS * Y_BYTES;

// Mirrored in arguments.py.
struct Schedule {
    int stages;
    int steps;  // steps of TILE_K that one block takes for one tile
    int last_part, last_steps;  // the last part of k may have fewer
    int band;  // the rows of tiles that a persistent kernel takes column by column
    int prefetched;  // the steps of X that a block with one tile prefetches while the kernel before it ends
};

// Shared memory: 1 KB of barriers, the stages, then whatever the kernel's epilogue needs.
constexpr int BARRIER_BYTES = 1024;
constexpr int MOST_STAGES = 32;
extern __shared__ __align__(1024) unsigned char shared[];

struct Ring {
    u32 base;
    int stages;
    int stage = 0;
    u32 parity = 0;

    INLINE Ring(int stages) : base(shared_address(shared)), stages(stages) {}
    INLINE u32 full(int index) const { return base + 8 * index; }
    INLINE u32 empty(int index) const { return base + 8 * (MOST_STAGES + index); }
    INLINE u32 ready(int index) const { return base + 8 * (2 * MOST_STAGES + index); }
    INLINE u32 spare_barrier(int index) const { return base + 8 * (3 * MOST_STAGES + index); }
    INLINE u32 x_tile(int index) const { return base + BARRIER_BYTES + index * STAGE_BYTES; }
    INLINE u32 y_tile(int index) const { return x_tile(index) + X_BYTES; }
    INLINE int epilogue_offset() const { return BARRIER_BYTES + stages * STAGE_BYTES; }

    INLINE void advance() {
        if (++stage == stages) stage = 0, parity ^= 1;
    }

    INLINE void init(int index, bool with_full = true) const {
        if (with_full) barrier_init(full(index), 1);
        barrier_init(empty(index), COMPUTE_WARPS * (PAIR ? 2 : 1));
        if (Y_WHOLE) barrier_init(ready(index), 32 * SPLITTING_WARPS);
    }

    // Each computing warp hands a stage back to every block that writes into it.
    INLINE void release(int index) const {
        const int lane = threadIdx.x % 32;
        if (PAIR) {
            if (lane < 2) barrier_arrive_remote(in_block(empty(index), first_of_pair() + lane));
        } else if (lane == 0) {
            barrier_arrive(empty(index));
        }
    }
};

// The corner of this block's tile, given its pair's place in the grid of pairs.
INLINE int2 tile_corner(int row, int column) {
    return make_int2(row * SPAN_P + (PAIR == SHARE_Y ? pair_rank() * TILE_P : 0),
                     column * SPAN_Q + (PAIR == SHARE_X ? pair_rank() * TILE_Q : 0));
}

template <int ROWS, bool K_MAJOR, bool SHARED, int SLAB_LINE = LINE>
INLINE void load_tile(u32 to, const TensorMap& map, int row, int k, u32 barrier) {
    const auto load = SHARED ? load_box_for_pair : load_box;
    const int skip = SHARED ? pair_rank() * (K_MAJOR ? ROWS : TILE_K) / 2 : 0;
    if (K_MAJOR) {
        load(to + skip * LINE, map, k, row + skip, barrier);
    } else {
        constexpr int SLAB_ROWS = SLAB_LINE / sizeof(Element);
#pragma unroll
        for (int slab = 0; slab * SLAB_ROWS < ROWS; ++slab)
            load(to + (slab * TILE_K + skip) * SLAB_LINE, map, row + slab * SLAB_ROWS, k + skip, barrier);
    }
}

struct Loader {
    Ring ring;
    const TensorMap &x_map, &y_map;

    INLINE void prefetch_x(int p, int step) const {
        if (X_K_MAJOR) {
            prefetch_box(x_map, step * TILE_K, p);
        } else {
#pragma unroll
            for (int row = 0; row < TILE_P; row += TILE_K) prefetch_box(x_map, p + row, step * TILE_K);
        }
    }

    INLINE void load_x(int stage, int p, int step) const {
        barrier_expect(ring.full(stage), X_BYTES + Y_LOADS * Y_BYTES);
        load_tile<TILE_P, X_K_MAJOR, PAIR == SHARE_X>(ring.x_tile(stage), x_map, p, step * TILE_K, ring.full(stage));
    }

    INLINE void load_y(int stage, int q, int step) const {
#pragma unroll
        for (int part = 0; part < Y_LOADS; ++part)
            load_tile<TILE_Q, Y_K_MAJOR, PAIR == SHARE_Y, Y_SLAB_LINE>(ring.y_tile(stage) + part * Y_BYTES, y_map, q,
                                                                       (step * Y_LOADS + part) * TILE_K, ring.full(stage));
    }

    // With `x_ahead`, X has been asked for in that many of the first steps.
    INLINE void load_steps(int p, int q, int first, int end, int x_ahead = 0) {
#pragma unroll 1
        for (int step = first; step < end; ++step, ring.advance()) {
            if (step >= first + x_ahead) {
                barrier_wait(ring.empty(ring.stage), ring.parity ^ 1);
                load_x(ring.stage, p, step);
            }
            load_y(ring.stage, q, step);
        }
    }
};
