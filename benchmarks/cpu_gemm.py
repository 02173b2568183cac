"""The figures in docs/figures.md: our CPU GEMM against NumPy, PyTorch and JAX, in one process.

python benchmarks/cpu_gemm.py [SHAPES [DTYPE [ROUNDS]]]   # by default: deepbench float32 3

Contenders take turns on the same warm inputs. A contender's time is the median of its best turn,
so that a neighbour's burst of work does not count against it. Products under 10 GFLOP get twice
the rounds. Every answer is checked.

Linux sometimes leaves two threads of a library on one core, which can slow it fiftyfold. So that
this is never counted as a win, the libraries' threads are pinned apart in every other turn.
"""

import contextlib
import functools
import importlib.util
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from flopwatch.devices.cpu import cpu, spread_over_cores, thread_count
from flopwatch.kernels import matmul
from flopwatch.kernels.cpu_gemm.matmul import process_target
from flopwatch.kernels.stream import C_TYPES, host
from flopwatch.timing.threads import Handover
from flopwatch.workloads.shapes import parse_shapes

TURN = 0.025  # seconds, or one call
TOLERANCES = {"float64": 1e-12, "float32": 5e-5, "float16": 2e-3, "bfloat16": 1.2e-2, "int32": 0}


def aligned(shape, dtype):
    """An empty array that starts on a cache line, which JAX can then use without a copy."""
    size = np.prod(shape) * dtype.itemsize
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def stored_operands(shape, dtype):
    m, n, k, op = shape
    random, scale = np.random.default_rng(0), 9 if dtype == np.int32 else 1
    for rows, columns, letter in ((m, k, op[0]), (k, n, op[1])):
        stored = aligned((rows, columns) if letter == "N" else (columns, rows), dtype)
        for part in np.array_split(stored, stored.size // 2**24 + 1):
            part[...] = random.standard_normal(part.shape, np.float32) * scale
        yield stored


def oriented(stored, op):
    return [x.T if letter == "T" else x for x, letter in zip(stored, op, strict=True)]


def contenders(stored, op, out):
    """For each one that is installed, a call that returns the finished product."""
    calls = {"ours": functools.partial(matmul, *oriented(stored, op), out)}
    if out.dtype.name != "bfloat16":
        calls["numpy"] = functools.partial(np.matmul, *oriented(stored, op), out)
    if importlib.util.find_spec("torch"):
        import torch

        torch.set_num_threads(thread_count())
        dtype = getattr(torch, out.dtype.name)
        *tensors, c = (
            torch.from_numpy(x.view(f"i{x.itemsize}")).view(dtype) for x in (*stored, out)
        )
        pair = oriented(tensors, op)

        def with_torch():
            torch.mm(*pair, out=c)
            return out

        calls["torch"] = with_torch
    if importlib.util.find_spec("jax"):
        import jax

        jax.config.update("jax_enable_x64", True)
        arrays = [jax.device_put(x, jax.devices("cpu")[0]) for x in stored]
        product = (
            jax.jit(lambda *pair: jax.numpy.matmul(*oriented(pair, op))).lower(*arrays).compile()
        )
        calls["jax"] = lambda: product(*arrays).block_until_ready()
    return calls


def times(matrix, vector):
    """A product in float64, which is exact for these integers."""
    parts = np.array_split(matrix, matrix.size // 2**22 + 1)
    return np.concatenate([np.einsum("ij,j->i", part, vector, dtype=np.float64) for part in parts])


def run_times():
    """The nanoseconds for which each of this process's threads has run."""
    ran = {}
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            ran[int(task.name)] = int((task / "schedstat").read_text().split()[0])
    return ran


@contextlib.contextmanager
def pinned(threads):
    masks = {thread: os.sched_getaffinity(thread) for thread in threads}
    for thread, core in zip(sorted(threads), spread_over_cores(thread_count()), strict=False):
        os.sched_setaffinity(thread, [core])
    yield
    for thread, mask in masks.items():
        os.sched_setaffinity(thread, mask)


def take_turn(call):
    """The median time of a call, its answer, and the threads that worked most."""
    before, samples, end = run_times(), [], time.perf_counter() + TURN
    while (start := time.perf_counter()) < end or not samples:
        answer = call()
        samples.append(time.perf_counter() - start)
    ran = {thread: total - before.get(thread, 0) for thread, total in run_times().items()}
    return statistics.median(samples), answer, sorted(ran, key=ran.get)[-thread_count() :]


def race(shape, dtype, rounds):
    """Each contender's rate in GFLOP/s."""
    stored, out = list(stored_operands(shape, dtype)), aligned(shape[:2], dtype)
    calls, handover = contenders(stored, shape.op, out), Handover()
    a, b = oriented(stored, shape.op)
    signs = np.random.default_rng(1).choice([-1.0, 1.0], shape.n)
    expected = times(a, times(b, signs))  # every element of C enters C times the signs
    best, busiest = dict.fromkeys(calls, np.inf), {}
    quick = 2 * shape.m * shape.n * shape.k < 1e10
    for turn in range(rounds * (2 if quick else 1)):
        for number, (name, call) in enumerate(calls.items()):
            out[...] = 0
            handover(number)
            with pinned(busiest[name] if turn % 2 and name != "ours" else []):
                took, answer, busiest[name] = take_turn(call)
            best[name] = min(best[name], took)
            if turn == 0:
                error = np.linalg.norm(times(np.asarray(answer), signs) - expected)
                typical = np.sqrt(shape.m * shape.n * shape.k)
                assert error <= TOLERANCES[dtype.name] * typical, f"{name} is wrong on {shape}"
    return {name: 2e-9 * shape.m * shape.n * shape.k / took for name, took in best.items()}


def kind(shape):
    if min(shape.m, shape.n) < 16:
        return "vector"
    if min(shape.m, shape.n) > 128:
        return "large"
    return "skinny" if shape.m <= 128 else "narrow"


def summarize(rates):
    groups = {"all": list(rates)}
    for shape in rates:
        groups.setdefault(kind(shape), []).append(shape)
    libraries = [name for name in next(iter(rates.values())) if name != "ours"]
    print(f"\n| Shapes | Ours | {' | '.join(libraries)} | Over the fastest | Worst | Over NumPy |")
    for name, shapes in groups.items():
        means = {
            who: statistics.geometric_mean(rates[shape][who] for shape in shapes)
            for who in ("ours", *libraries)
        }
        ratios = {s: rates[s]["ours"] / max(rates[s][who] for who in libraries) for s in shapes}
        worst = min(ratios, key=ratios.get)
        cells = [f"{name} ({len(shapes)})", *(f"{mean:.3g}" for mean in means.values())]
        cells.append(f"{statistics.geometric_mean(ratios.values()):.2f}")
        cells.append(f"{ratios[worst]:.2f} at {worst.m}x{worst.n}x{worst.k}:{worst.op}")
        cells.append(f"{means['ours'] / means['numpy']:.2f}" if "numpy" in means else "")
        print(f"| {' | '.join(cells)} |")


def main(shapes="deepbench", dtype="float32", rounds=3):
    if dtype == "bfloat16":
        importlib.import_module("ml_dtypes")  # which gives NumPy the name
    print(f"{cpu().name}, {process_target().instructions.name}, {thread_count()} threads, {dtype}")
    if dtype in C_TYPES:
        ceiling = max(host.library(dtype).probe_arithmetic(500_000) for _ in range(60))
        print(f"Multiply-adds in registers: {ceiling / 1e9:.0f} GFLOP/s")
    matmul(*[np.ones((1, 1), dtype)] * 2)  # compiles
    rates = {}
    for shape in parse_shapes(shapes):
        rates[shape] = race(shape, np.dtype(dtype), int(rounds))
        cells = "".join(f"{name:>7} {rate:6.1f}" for name, rate in rates[shape].items())
        print(f"{shape.m:>6}{shape.n:>7}{shape.k:>7} {shape.op} {cells}", flush=True)
    summarize(rates)


if __name__ == "__main__":
    main(*sys.argv[1:])
