"""The sampler on a CPU: its floor, its waiting, its fairness and its verdicts.

python benchmarks/sampler.py [RACES]
"""

import statistics
import subprocess
import sys
import time

import numpy as np

import flopwatch

races = int((sys.argv[1:] or [100])[0])


def work(count):
    def function():
        for _ in range(count):
            pass

    return function


def seconds(*words):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "flopwatch", *words], check=True, capture_output=True)
    return time.perf_counter() - start


print(f"--help: {statistics.median(seconds('--help') for _ in range(9)):.2f} s")
print(f"run gemm: {seconds('run', 'gemm', '--device', 'cpu'):.1f} s")
print(f"An empty function: {flopwatch.measure(lambda: None).seconds * 1e9:.0f} ns")

ties = sum(flopwatch.race({"a": work(1000), "b": work(1000)}).verdict.tie for _ in range(races))
wins = sum(
    flopwatch.race({"a": work(1000), "b": work(1100)}).verdict.winner == "a" for _ in range(races)
)
print(f"Of {races} races: identical contenders tie in {ties}; 10% more work loses {wins}")

import torch  # noqa: E402  (late, so that its threads are no part of the figures above)

a = np.random.default_rng(0).standard_normal((768, 768), np.float32)
t = torch.from_numpy(a)
contenders = {"numpy": lambda: a @ a, "torch": lambda: t @ t}
ratios = {name: [] for name in contenders}
for _ in range(7):
    raced = flopwatch.race(contenders)
    for name, function in contenders.items():
        time.sleep(0.2)
        ratios[name].append(raced[name].seconds / flopwatch.measure(function).seconds)
print(
    "Raced over solo time:",
    {name: round(statistics.median(own), 3) for name, own in ratios.items()},
)

import jax  # noqa: E402

x, product = jax.numpy.asarray(a), jax.jit(lambda x: x @ x)
print(
    flopwatch.race(
        {"returned": product, "blocked": lambda x: product(x).block_until_ready()}, (x,)
    ).verdict
)
