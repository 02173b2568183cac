"""Answers are checked under a sustained load."""

import dataclasses
import itertools
import types

import numpy as np
import pytest
from support import cases

from flopwatch.analysis import acceptance
from flopwatch.devices.device import CPU
from flopwatch.results.result import Result
from flopwatch.runner.array_harness import POLICY, ArrayHarness, Settings
from flopwatch.runner.pipeline import run_pipeline
from flopwatch.runner.worker import Heartbeat
from flopwatch.runner.workload import Implementation
from flopwatch.timing.host import BatchWatch
from flopwatch.timing.sampler import Budget
from flopwatch.timing.subject import Subject
from flopwatch.timing.sustain import SpotChecks, WrongAnswerError, sustain
from flopwatch.workloads import gemm


def test_a_fault_under_load_fails_only_its_own_result(monkeypatch):
    loaded, calls, check = set(), itertools.count(), ArrayHarness.checked_call
    monkeypatch.setattr(ArrayHarness, "checked_call", lambda h, n: loaded.add(n) or check(h, n))

    def nan(a, b, out):
        np.matmul(a, b, out=out)
        if "nan" in loaded and next(calls) >= 2:
            out[3, 5] = np.nan

    def idle(a, b, out):
        if "idle" not in loaded:
            np.matmul(a, b, out=out)

    def unsteady(a, b, out):  # right, but never quite the same
        np.matmul(a, b, out=out)
        out[0, 0] *= 1 + 2e-7 * np.random.default_rng().integers(3)

    functions = {"nan": nan, "idle": idle, "unsteady": unsteady, "right": np.matmul}
    built = {name: Implementation("numpy", lambda f=f: f) for name, f in functions.items()}
    workload = dataclasses.replace(gemm.WORKLOAD, implementations=built)
    results = {name: Result(name="gemm", backend=name) for name in functions}
    (case,) = cases(workload, shape=64)
    settings = Settings(budget=Budget(0.005), sustain=0.3)
    run_pipeline(ArrayHarness(workload, case, CPU, results, settings, Heartbeat()), POLICY)
    for name in ("nan", "idle"):
        assert "of sustained load, wrong answer" in results[name].reason
        assert (results[name].rate, results[name].sustained) == (None, None)
    for name in ("right", "unsteady"):
        assert 0 < results[name].sustained["checked_calls"] <= results[name].sustained["calls"]


def hold(check_seconds, period=None):
    """Hold a call of 1 ms under load for 4 s. After the first second, each `period`th is wrong."""
    state = types.SimpleNamespace(seconds=0.0, calls=0)

    def now():
        return state.seconds

    def loop(count=1):
        state.seconds += count * 1e-3
        state.calls += count
        return count * 1e-3

    def checked_call():
        loop()
        state.seconds += check_seconds
        return "wrong" if period and now() > 1 and not state.calls % period else None

    options = {"drain": lambda: None, "sensor": None, "alive": lambda: None, "now": now}
    checks = SpotChecks(checked_call, 0.03, now)
    return sustain(Subject([loop]), BatchWatch(loop, now=now), 4, checks=checks, **options)


def test_checks_keep_to_their_share_of_the_time():
    cheap, dear = hold(2e-5), hold(3e-4)
    assert cheap["checked_calls"] == cheap["calls"]
    assert dear["checked_calls"] * 3e-4 / dear["duration"] == pytest.approx(0.03, rel=0.2)


@pytest.mark.parametrize("period", [2, 10, 20, 50])
def test_a_periodic_fault_cannot_hide_between_checks(period):
    with pytest.raises(WrongAnswerError, match=r"after [1-3]\.\d s of sustained load, wrong"):
        hold(3e-4, period)


@pytest.mark.parametrize(
    ("kept", "known", "words"),
    [
        (0.15, None, "keeps 15% of its burst rate"),
        (0.6, None, None),
        (0.6, 80, "keeps 75% of this model's known sustained rate"),
        (0.4, 42, None),
    ],
)
def test_strict_judges_the_sustained_rate(monkeypatch, kept, known, words):
    case = {"name": "pow", "params": {"size": 1}, "cache": "cold", "rate": 100}
    table = {"Card": {"rates": [case | {"sustained": known}]}}
    monkeypatch.setattr(acceptance, "known_cards", lambda: table)
    held = {"seconds": 1 / kept, "rate": 100 * kept}
    result = Result(**case, backend="flopwatch", seconds=1, sustained=held)
    faults = acceptance.card_faults({"name": "Card"}, [result])
    assert faults == [f"slow under sustained load: pow flopwatch size=1 {words}"] * bool(words)
