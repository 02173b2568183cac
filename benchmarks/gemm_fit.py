"""Fits the costs in kernels/gemm/estimate.py to the times of a tuning run, on the same card.

    flopwatch run gemm --device cuda --backend flopwatch --shapes deepbench,square,llm \
        --dtype float16,float32 --autotune --out tuned.json
    python benchmarks/gemm_fit.py tuned.json
"""

import functools
import sys
from collections import defaultdict

import numpy as np

import flopwatch
from flopwatch.devices.gpu import gpu
from flopwatch.kernels.gemm import choice
from flopwatch.kernels.gemm.estimate import COSTS, demands, estimate
from flopwatch.kernels.gemm.variants import Kernel
from flopwatch.workloads.gemm import product_of


def timed_variants(results):
    """For each element size, a list of cases, each a list of (demands, microseconds)."""
    times = defaultdict(dict)
    for result in results:
        if result.ok and (name := result.params.pop("variant", None)):
            times[product_of(result.params)][name] = result.seconds * 1e6
    room = functools.partial(choice.blocks_at_once, 0)
    cases = defaultdict(list)
    for product, known in times.items():
        variants = [v for v in choice.available(product, 0) if v.hopper and v.name in known]
        if variants:
            rows = [(demands(Kernel.of(v, product), gpu(0), room), known[v.name]) for v in variants]
            cases[product.itemsize].append(rows)
    return cases


def fit(cases, start, steps=30_000):
    """A random walk that lowers the time lost to wrong choices, and the estimate's own error."""
    most = max(map(len, cases))
    padded = [case + [max(case, key=lambda row: row[1])] * (most - len(case)) for case in cases]
    terms = np.array([[row[0] for row in case] for case in padded], float).transpose(2, 0, 1)
    logs = np.log([[row[1] for row in case] for case in padded])
    losses = logs - logs.min(axis=1, keepdims=True)
    weights = np.exp(-5 * losses)

    def badness(costs, sharpness):
        guessed = np.log(estimate(terms, costs))
        odds = np.exp(-sharpness * (guessed - guessed.min(axis=1, keepdims=True)))
        lost = (odds * losses).sum(axis=1) / odds.sum(axis=1)
        misfit = (weights * (guessed - logs) ** 2).sum() / weights.sum()
        return (lost + 5 * lost**2).mean() + misfit / 2

    rng = np.random.default_rng(0)
    costs = np.array(start)
    for sharpness in (0, 20, 50, 150):  # first fit the times, then more and more the choices
        least = badness(costs, sharpness)
        for _ in range(steps // 4):
            moved = rng.random(len(costs)) < 0.15
            trial = costs * np.exp(moved * rng.normal(0, rng.choice([0.03, 0.3]), len(costs)))
            trial = np.maximum(trial, np.array(start) / 100)  # a cost that vanishes cannot return
            if (value := badness(trial, sharpness)) < least:
                costs, least = trial, value
    chosen = estimate(terms, costs).argmin(axis=1)
    return costs, np.exp(losses[np.arange(len(cases)), chosen])


if __name__ == "__main__":
    for size, cases in timed_variants(flopwatch.load(sys.argv[1])).items():
        costs, slowdowns = fit(cases, COSTS[size])
        print(f"{size}: Terms({', '.join(f'{cost:.3g}' for cost in costs)}),")
        print(
            f"   its choice over the best: mean {slowdowns.mean():.3f}, worst {slowdowns.max():.3f}"
        )
