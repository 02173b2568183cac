"""What do the checks cost? Needs PyTorch, and uses a GPU if there is one.

The targets on a GPU: a 16384 x 16384 bfloat16 answer is measured and checked in under 2 s, and the
guard bytes, the shared random state and the checks of timed and further calls add at most a fifth
for a 1 ms kernel. `--profile` shows where that time goes.
"""

import contextlib
import cProfile
import pstats
import statistics
import sys
import time
from unittest import mock

import torch

import flopwatch
from flopwatch.checking.calls import CheckedCalls
from flopwatch.checking.guards import Guards
from flopwatch.runner.argument_harness import ArgumentHarness

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def seconds(*args, ok=True, **options):
    start = time.perf_counter()
    result = flopwatch.measure(*args, **options)
    assert result.ok == ok, result.reason
    return time.perf_counter() - start, result


def large_answer():
    side = 16384 if DEVICE == "cuda" else 2048
    x = torch.randn(side, side, device=DEVICE, dtype=torch.bfloat16)

    def spoilt(x):
        y = x.exp()
        y[-1, -67:] = 0
        return y

    print(f"A {side} x {side} bfloat16 answer, against float32:")
    for label, function in [("first", torch.exp), ("again", torch.exp), ("wrong", spoilt)]:
        options = {"reference": lambda x: x.float().exp(), "budget": 0.1, "ok": label != "wrong"}
        print(f"  {label}: {seconds(function, (x,), **options)[0]:.2f} s")


@contextlib.contextmanager
def two_comparisons_only():
    """Leave only the comparisons before and after the timing."""
    with (
        mock.patch.object(ArgumentHarness, "repeats", lambda *_: None),
        mock.patch.object(ArgumentHarness, "_check_turns", lambda *_: None),
        mock.patch.object(Guards, "clone", lambda _, array, name: array.clone()),
        mock.patch.object(
            CheckedCalls, "same_random_state", lambda *_, **__: contextlib.nullcontext()
        ),
    ):
        yield


def usual_checks(rounds=9):
    side, depth, dtype = (4096, 20480, torch.bfloat16) if DEVICE == "cuda" else (256, 768, None)
    a, b = (torch.randn(*s, device=DEVICE, dtype=dtype) for s in [(side, depth), (depth, side)])
    args = a, b, a @ b

    def product(a, b, out):
        torch.mm(a, b, out=out)

    ways = {
        "no reference": (contextlib.nullcontext, None),
        "two comparisons": (two_comparisons_only, lambda a, b, _: a @ b),
        "the usual checks": (contextlib.nullcontext, lambda a, b, _: a @ b),
    }
    took = {label: [] for label in ways}
    for _ in range(rounds):
        for label, (context, reference) in ways.items():
            with context():
                whole, result = seconds(product, args, outputs=[2], reference=reference, budget=0.2)
            took[label].append(whole)
    medians = {label: statistics.median(each) for label, each in took.items()}
    print(f"measure, for a product of {result.seconds * 1e3:.2f} ms, as medians of {rounds}:")
    for label, median in medians.items():
        ratio = medians["the usual checks"] / median
        print(f"  {label}: {median * 1e3:.0f} ms; the usual checks take {ratio:.2f} times that")
    if "--profile" in sys.argv:
        with cProfile.Profile() as profile:
            seconds(product, args, outputs=[2], reference=lambda a, b, _: a @ b, budget=0.2)
        pstats.Stats(profile).strip_dirs().sort_stats("cumtime").print_stats(90)


print(torch.cuda.get_device_name() if DEVICE == "cuda" else "CPU")
usual_checks()
large_answer()
