"""Prove a Triton kernel right, race it against PyTorch, then tune it. Needs a GPU."""

import torch
import triton
import triton.language as tl

import flopwatch


@triton.jit
def softmax_row(source, to, columns, width: tl.constexpr):
    places, inside = tl.program_id(0) * columns + tl.arange(0, width), tl.arange(0, width) < columns
    row = tl.load(source + places, inside, float("-inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(to + places, powers / tl.sum(powers), inside)


def mine(x, warps=4):
    out, (rows, columns) = torch.empty_like(x), x.shape
    softmax_row[(rows,)](x, out, columns, triton.next_power_of_2(columns), num_warps=warps)
    return out


x = torch.randn(4096, 3000, device="cuda")
job = {"args": (x,), "reference": lambda x: x.double().softmax(1), "bytes": 2 * x.nbytes}

race = flopwatch.race({"mine": mine, "torch": lambda x: x.softmax(1)}, **job)
print(race)
race.raise_on_failure()

tuned = flopwatch.tune(mine, {"warps": [4, 8, 16, 32]}, **job)
print(tuned)
print("best:", tuned.best.config)
