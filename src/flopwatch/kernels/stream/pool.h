// A pool of threads that live as long as the process, each pinned to its own core.
// Between jobs they sleep, so they take nothing from whoever is timed next.
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

enum { MOST_THREADS = 1024 };

typedef void Task(const void *job, int thread, int threads);

static struct {
    pthread_mutex_t caller, lock;
    pthread_cond_t start, done;
    int threads, running, cores[MOST_THREADS];
    uint64_t round;
    Task *task;
    const void *job;
    atomic_int awake;
    double began, ended;
} pool;

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

static void *serve(void *argument) {
    const int thread = (int)(intptr_t)argument;
#ifdef __linux__
    cpu_set_t core;
    CPU_ZERO(&core);
    if (pool.cores[thread] < CPU_SETSIZE) CPU_SET(pool.cores[thread], &core);
    sched_setaffinity(0, sizeof core, &core);  // if this is refused, the thread is only not pinned
#endif
    pthread_mutex_lock(&pool.lock);
    for (uint64_t round = 1;; ++round) {
        while (pool.round < round) pthread_cond_wait(&pool.start, &pool.lock);
        pthread_mutex_unlock(&pool.lock);

        // The clock starts when all are awake.
        atomic_fetch_add(&pool.awake, 1);
        while (atomic_load(&pool.awake) < pool.threads) sched_yield();
        const double began = seconds();
        pool.task(pool.job, thread, pool.threads);
        const double ended = seconds();

        pthread_mutex_lock(&pool.lock);
        if (pool.running == pool.threads || began < pool.began) pool.began = began;
        if (ended > pool.ended) pool.ended = ended;
        if (--pool.running == 0) pthread_cond_signal(&pool.done);
    }
    return 0;
}

// Starts a thread on each of the cores, and returns how many it got. Call it once in a process,
// and again in the child of a fork, which inherits no threads.
int start_pool(const int *cores, int count) {
    pthread_mutex_init(&pool.caller, 0), pthread_mutex_init(&pool.lock, 0);
    pthread_cond_init(&pool.start, 0), pthread_cond_init(&pool.done, 0);
    pool.threads = 0, pool.round = 0;
    sigset_t all, before;  // signals are for Python's threads
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t handle; pool.threads < count && pool.threads < MOST_THREADS; ++pool.threads) {
        pool.cores[pool.threads] = cores[pool.threads];
        if (pthread_create(&handle, 0, serve, (void *)(intptr_t)pool.threads)) break;
        pthread_detach(handle);
    }
    pthread_sigmask(SIG_SETMASK, &before, 0);
    return pool.threads;
}

// Runs a task on every thread. Returns the seconds from the first start to the last end.
static double run_on_pool(Task *task, const void *job) {
    pthread_mutex_lock(&pool.caller);
    pthread_mutex_lock(&pool.lock);
    pool.task = task, pool.job = job, pool.running = pool.threads, pool.ended = 0, ++pool.round;
    atomic_store(&pool.awake, 0);
    pthread_cond_broadcast(&pool.start);
    while (pool.running) pthread_cond_wait(&pool.done, &pool.lock);
    const double elapsed = pool.ended - pool.began;
    pthread_mutex_unlock(&pool.lock);
    pthread_mutex_unlock(&pool.caller);
    return elapsed;
}
