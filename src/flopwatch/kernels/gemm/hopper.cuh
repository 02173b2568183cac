// Hopper's barriers, clusters and tensor copies (TMA), one instruction each.
#pragma once
#include "problem.cuh"

struct alignas(64) TensorMap {
    u64 opaque[16];
};

// The shuffle tells the compiler that all lanes agree.
INLINE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// True in one lane of a converged warp. Unlike `lane == 0`, it tells the compiler so.
INLINE bool elected() {
    u32 chosen;
    asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(chosen));
    return chosen;
}

// ---- Clusters

INLINE u32 cluster_rank() {
    u32 rank;
    asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
    return rank;
}

// A pair is blocks 2i and 2i + 1 of a cluster.
INLINE u32 pair_rank() { return cluster_rank() % 2; }
INLINE u32 first_of_pair() { return cluster_rank() & ~1u; }

// Where this block's shared `address` lies in block `rank` of the cluster.
INLINE u32 in_block(u32 address, u32 rank) {
    u32 remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
    return remote;
}

INLINE void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
INLINE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// ---- Barriers in shared memory

INLINE void barrier_init(u32 barrier, int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

INLINE void barrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE void barrier_arrive_remote(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE void barrier_expect(u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

// Returns once the phase of this parity is over. On a new barrier, parity 1 counts as over.
INLINE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile(
        "{ .reg .pred over;\n"
        "again: mbarrier.try_wait.parity.shared.b64 over, [%0], %1;\n"
        "@!over bra again; }" ::"r"(barrier), "r"(parity) : "memory");
}

// Says whether `barrier_wait` would return at once.
INLINE bool barrier_is_over(u32 barrier, u32 parity) {
    u32 over;
    asm volatile("{ .reg .pred over; mbarrier.test_wait.parity.shared.b64 over, [%1], %2; selp.u32 %0, 1, 0, over; }"
                 : "=r"(over) : "r"(barrier), "r"(parity) : "memory");
    return over;
}

// ---- Copies that report their bytes to a barrier

INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

INLINE void load_box(u32 to, const TensorMap& map, int inner, int outer, u32 barrier) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
        ::"r"(to), "l"(&map), "r"(inner), "r"(outer), "r"(barrier) : "memory");
}

// Brings a box as far as L2. That is safe while an earlier kernel may still write it.
INLINE void prefetch_box(const TensorMap& map, int inner, int outer) {
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map), "r"(inner), "r"(outer));
}

// The box lands at the same address, and on the same barrier, in both blocks of a pair.
INLINE void load_box_for_pair(u32 to, const TensorMap& map, int inner, int outer, u32 barrier) {
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1, {%2, %3}], [%4], %5;"
        ::"r"(to), "l"(&map), "r"(inner), "r"(outer), "r"(barrier), "h"((unsigned short)(0b11 << first_of_pair())) : "memory");
}

INLINE void send_four(u32 to, const float* values, u32 barrier) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, [%5];"
                 ::"r"(to), "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "r"(barrier) : "memory");
}

// Makes this thread's writes to shared memory visible to the copy engine and the tensor cores.
INLINE void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }
