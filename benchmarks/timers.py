"""Kernels of known length, as Flopwatch and its peers read them. Needs a GPU and PyTorch.

Triton and cuda-bench (NVBench) are used if they are installed.
"""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import flopwatch
from flopwatch.kernels.probes import probes

LENGTHS = (0, 2, 10, 100, 1000)  # µs; 0 shows what any launch takes


def spin(length, stream=0):
    return functools.partial(probes(0).spin, length * 1e-6, stream)


def ours(function):
    return flopwatch.measure(function).seconds


def ours_by_events(function):
    os.environ["FLOPWATCH_TIMER"] = "events"
    try:
        return ours(function)
    finally:
        del os.environ["FLOPWATCH_TIMER"]


def do_bench(function):
    from triton.testing import do_bench

    return do_bench(function, return_mode="median") * 1e-3


def torch_timer(function):
    from torch.utils.benchmark import Timer

    return Timer("function()", globals={"function": function}).blocked_autorange().median


def row(name, timer, side_stream):
    timer(spin(10))
    costs = []
    for _ in range(5):
        start = time.perf_counter()
        timer(spin(10))
        costs.append(time.perf_counter() - start)
    times = [timer(spin(length)) for length in LENGTHS] + [timer(spin(100, side_stream))]
    show(name, times, statistics.median(costs))


def show(name, times, cost):
    print(f"| {name} | {' | '.join(f'{t * 1e6:.2f}' for t in times)} | {cost * 1e3:.0f} ms |")


def nvbench_child(path):
    import cuda.bench

    def benchmark(state):
        length = state.get_int64("length")
        state.exec(lambda launch: spin(length, launch.get_stream().addressof())(), batched=False)

    cuda.bench.register(benchmark).add_int64_axis("length", LENGTHS)
    cuda.bench.run_all_benchmarks(["timers", "--devices", "0", "--quiet", "--json", path])


def nvbench():
    """In a process of its own, since it resets the device when it is done."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "nvbench.json")
        done = subprocess.run([sys.executable, __file__, path], capture_output=True, text=True)
        if not path.exists():
            print(f"NVBench did not run: {done.stderr.strip().splitlines()[-1:]}")
            return
        states = json.loads(path.read_text())["benchmarks"][0]["states"]
    found = [
        {s["tag"]: s["data"][0]["value"] for s in state["summaries"] if s.get("data")}
        for state in states
    ]
    times = [
        float(tags.get("nv/cold/time/gpu/median") or tags["nv/cold/time/gpu/mean"])
        for tags in found
    ]
    show("NVBench, cold", [*times, float("nan")], float(found[2]["nv/cold/walltime"]))


def main():
    import torch

    side = torch.cuda.Stream()
    print(torch.cuda.get_device_name())
    print(f"| Timer | {' | '.join(map(str, LENGTHS))} | 100, side stream | Time spent at 10 |")
    print("|:--" + "|--:" * (len(LENGTHS) + 2) + "|")
    row("Flopwatch", ours, side.cuda_stream)
    row("Flopwatch, without CUPTI", ours_by_events, side.cuda_stream)
    with contextlib.suppress(ImportError):
        row("Triton `do_bench`", do_bench, side.cuda_stream)
    row("`torch.utils.benchmark`", torch_timer, side.cuda_stream)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        spin(10)()
    row("Flopwatch, after `torch.profiler`", ours, side.cuda_stream)
    nvbench()
    result = flopwatch.measure(spin(10))
    print(f"Flopwatch's interval at 10 µs: ±{result.spread:.2%}, by {result.timer}")


if __name__ == "__main__":
    nvbench_child(sys.argv[1]) if sys.argv[1:] else main()
