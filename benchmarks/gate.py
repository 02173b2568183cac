"""How often `flopwatch gate` raises a false alarm, and how often it catches a slowdown.

    python benchmarks/gate.py                 40 gates of the same code, 20 at 10% and 20 at 5% more
    python benchmarks/gate.py --total LOG     the totals of a saved output, even one cut short
    python benchmarks/gate.py --device cuda   one gate at 1%, with 2% more work in one of four cases

Each gate has ten cases of 20 µs to 20 ms. The slowdown moves from case to case. The working tree
always differs from its base by a function that is never called, as in a real pull request. Half of
the gates run beside a busy process that comes and goes. Each prints a line of JSON.
"""

import argparse
import contextlib
import csv
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

# Each case repeats one step, so that more steps are exactly that share more work.
CPU_CODE = """
import json, re
import numpy as np

rng = np.random.default_rng(0)
numbers, words = rng.random(2000).tolist(), [f"word{i % 97}" for i in range(2000)]
record, text = {"name": "x" * 20, "values": numbers[:8]}, " ".join(words[:400])
small, large, matrix = rng.random(500), rng.random(100_000), rng.random((48, 48))

def count():
    counts = {}
    for word in words:
        counts[word] = counts.get(word, 0) + 1

STEP = {
    "python_arithmetic": lambda: sum(i * i for i in range(14)),
    "numpy_small_sum": small.sum,
    "json_round_trip": lambda: json.loads(json.dumps(record)),
    "numpy_product": lambda: matrix @ matrix,
    "regex": lambda: re.findall(r"d[0-9]+", text),
    "numpy_exp": lambda: np.exp(large[:40_000]),
    "python_dict": count,
    "python_sort": lambda: sorted(numbers),
    "numpy_cumsum": lambda: np.cumsum(large),
    "numpy_sort": lambda: np.sort(large),
}
"""
CPU_STEPS = {
    "python_arithmetic": 20,
    "numpy_small_sum": 40,
    "json_round_trip": 20,
    "numpy_product": 80,
    "regex": 20,
    "numpy_exp": 40,
    "python_dict": 20,
    "python_sort": 20,
    "numpy_cumsum": 20,
    "numpy_sort": 20,
}
# With CuPy, since PyTorch takes so long to import that few pairs of processes would fit.
GPU_CODE = """
import cupy, numpy

x = cupy.asarray(numpy.random.default_rng(0).random((4096, 4096), "float32"))
a = x[:2048, :2048].astype("float16")
STEP = {
    "exp": lambda: cupy.exp(x),
    "product": lambda: a @ a,
    "scale": lambda: x * 2,
    "transpose": lambda: cupy.ascontiguousarray(x.T),
}
"""
GPU_STEPS = dict.fromkeys(["exp", "product", "scale", "transpose"], 50)
GPU_FLAGS = ["--fail-above", "1%", "--budget", "52"]
RUN = """
def run(name):
    step = STEP[name]
    for _ in range(STEPS[name]):
        value = step()
    return value
"""
TESTS = """
import pytest
import work

@pytest.mark.parametrize("name", work.STEP)
def test_speed(benchmark, name):
    benchmark(work.run, name)
"""


def come_and_go():
    """Stream through memory for up to two seconds, rest for up to two, and so on."""
    data = bytearray(2**25)
    while True:
        end = time.monotonic() + random.uniform(0.05, 2)
        while time.monotonic() < end:
            bytes(data)
        time.sleep(random.uniform(0.05, 2))


@contextlib.contextmanager
def neighbours(count):
    processes = [multiprocessing.Process(target=come_and_go, daemon=True) for _ in range(count)]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()


def gate(folder, code, steps, more, slowed, flags):
    """Run one gate, and return its status, its seconds, and what it found for each case."""
    changed = steps | {slowed: round(steps[slowed] * (1 + more))}
    unused = f"def unused():\n    return {'x' * random.randrange(2000)!r}\n"
    for side, head, counts in (("base", "", steps), ("project", unused, changed)):
        (folder / side).mkdir(exist_ok=True)
        (folder / side / "work.py").write_text(f"{head}{code}STEPS = {counts}\n{RUN}")
    (folder / "project/test_speed.py").write_text(TESTS)
    words = ["gate", "../base", "test_speed.py", *flags, "--format", "csv"]
    command, began = [sys.executable, "-m", "flopwatch", *words], time.monotonic()
    done = subprocess.run(command, cwd=folder / "project", capture_output=True, text=True)
    seconds = time.monotonic() - began
    if done.returncode not in (0, 1) or not done.stdout:
        sys.exit(done.stderr)
    cases = {
        row["name"].partition("[")[2][:-1]: {
            "verdict": row["verdict"],
            "fails": row["fails"].lower() == "true",
            "interval": [round(float(row[f"interval_{end}"] or 0), 4) for end in ("low", "high")],
            "µs": round(float(row["old_seconds"] or 0) * 1e6),
            "timer": row["new_timer"],
            "remark": row["remark"],
        }
        for row in csv.DictReader(done.stdout.splitlines())
    }
    return {"status": done.returncode, "seconds": round(seconds, 1), "cases": cases}


def report(title, trials):
    seconds, loads = ([trial[key] for trial in trials] for key in ("seconds", "load"))
    slowed = [trial["cases"][trial["slowed"]] for trial in trials if trial["slowed"]]
    unchanged = [(n, c) for t in trials for n, c in t["cases"].items() if n != t["slowed"]]
    print(f"\n{title}: {len(trials)} gates, at a median load of {median(loads):.1f}")
    print(f"  {median(seconds):.0f} s in the median, and {max(seconds):.0f} s at most")
    print(f"  gates that failed: {sum(trial['status'] for trial in trials)}")
    if slowed:
        print("  the slowed case:", dict(Counter(case["verdict"] for case in slowed)), end=", ")
        print("of which failed:", sum(case["fails"] for case in slowed))
    print("  unchanged cases:", dict(Counter(case["verdict"] for _, case in unchanged)), end=", ")
    print("of which failed:", sum(case["fails"] for _, case in unchanged))
    print("  not the same:", dict(Counter(n for n, c in unchanged if c["verdict"] != "same")))


def total(trials):
    for more in sorted({trial["more"] for trial in trials}):
        own = [trial for trial in trials if trial["more"] == more]
        report(f"{more:.0%} more work", own)
        if beside := [trial for trial in own if trial["neighbour"]]:
            report("  of those, with the neighbour", beside)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=20, help="each is four gates on a CPU")
    parser.add_argument("--neighbour", choices=["never", "half", "always"], default="half")
    parser.add_argument("--total", type=Path, metavar="LOG")
    options = parser.parse_args()
    if options.total:
        lines = options.total.read_text().splitlines()
        total([json.loads(line) for line in lines if line[:1] == "{" and line.endswith("}}}")])
        return
    if options.device == "cuda":
        code, steps, flags, plan = GPU_CODE, GPU_STEPS, GPU_FLAGS, [(0.02, "exp", False)]
    else:
        code, steps, flags, names = CPU_CODE, CPU_STEPS, ["--fail-above", "5%"], [*CPU_STEPS]
        plan = [
            (
                more,
                names[3 * number % len(names)],  # a short run has short and long cases too
                # In twenty rounds, each case is slowed with the neighbour and without it.
                {"never": 0, "half": (number + number // 10) % 2, "always": 1}[options.neighbour],
            )
            for number in range(options.rounds)
            for more in (0, 0.1, 0, 0.05)
        ]

    trials = []
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(KeyboardInterrupt):
        for more, case, busy in plan:
            with neighbours(busy):
                found = gate(Path(folder), code, steps, more, case, flags)
            facts = {"more": more, "slowed": case if more else None, "neighbour": bool(busy)}
            trials.append(facts | {"load": round(os.getloadavg()[0], 1)} | found)
            print(json.dumps(trials[-1], ensure_ascii=False), flush=True)
    total(trials)


if __name__ == "__main__":
    main()
