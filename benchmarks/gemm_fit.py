"""Fits kernels/gemm/costs.json to the times of a tuning run, on the same card. Needs PyTorch.

    flopwatch run gemm --device cuda --backend flopwatch --shapes deepbench,square,llm \
        --dtype float16,float32 --autotune --out tuned.json
    python benchmarks/gemm_fit.py tuned.json          # says how good the present costs are
    python benchmarks/gemm_fit.py tuned.json --write  # replaces them
"""

import functools
import json
import sys
from collections import defaultdict
from statistics import mean

import torch

import flopwatch
from flopwatch.devices.gpu import gpu
from flopwatch.kernels.gemm import choice
from flopwatch.kernels.gemm.estimate import COSTS_FILE, OVERLAPPING, costs, demands, estimate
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
        variants = [v for v in choice.available(product, 0) if v.name in known]
        if len(variants) > 1 and variants[0].hopper:
            rows = [(demands(Kernel.of(v, product), gpu(0), room), known[v.name]) for v in variants]
            cases[product.itemsize].append(rows)
    return cases


def slowdowns(cases, cost):
    """For each case, the time of the variant that these costs pick, over the best one's."""
    return [
        min(case, key=lambda row: estimate(row[0], cost))[1] / min(time for _, time in case)
        for case in cases
    ]


def fit(cases, names, steps=1500):
    """Lowers the time lost to wrong choices, and the estimate's error on the good variants."""
    most = max(map(len, cases))
    padded = [case + [max(case, key=lambda row: row[1])] * (most - len(case)) for case in cases]
    times = torch.tensor([[time for _, time in case] for case in padded])
    demand = {
        name: torch.tensor([[float(row.get(name, 0)) for row, _ in case] for case in padded])
        for name in names
    }
    losses = (times / times.amin(1, keepdim=True)).log()
    weights = torch.exp(-5 * losses)

    # A unit of cost makes a demand the whole time of the variants that have most of it.
    units = torch.stack([(demand[name] / times).quantile(0.99) for name in names])
    logs = torch.tensor([-0.7 if name in OVERLAPPING else -2.5 for name in names])
    optimizer = torch.optim.Adam([logs.requires_grad_()], 0.08)
    for step in range(steps):
        cost = torch.where(units > 0, logs.exp() / units.clamp(min=1e-9), 0)
        guessed = estimate(demand, dict(zip(names, cost, strict=True))).log()
        lost = (torch.softmax(-guessed * (10 + 50 * step / steps), 1) * losses).sum(1)
        misfit = (weights * (guessed - times.log()) ** 2).sum() / weights.sum()
        optimizer.zero_grad()
        ((lost + 5 * lost**2).mean() + misfit).backward()
        optimizer.step()
    return {name: float(f"{value:.3g}") for name, value in zip(names, cost.tolist(), strict=True)}


def refit(cases_by_size):
    table = json.loads(COSTS_FILE.read_text())
    for size, cases in cases_by_size.items():
        names = [*dict.fromkeys(name for case in cases for row, _ in case for name in row)]
        table[str(size)] |= fit(cases, names)
    COSTS_FILE.write_text(json.dumps(table, indent=1) + "\n")
    costs.cache_clear()


if __name__ == "__main__":
    timed = timed_variants(flopwatch.load(sys.argv[1]))
    if "--write" in sys.argv:
        refit(timed)
    for size, cases in timed.items():
        ratios = slowdowns(cases, costs(size))
        print(
            f"{size}-byte elements, {len(cases)} shapes: the pick takes {mean(ratios):.3f} times "
            f"the best variant's time, and at worst {max(ratios):.3f}"
        )
