"""Taking turns, and the statistics of pairs, with scripted clocks."""

import math
import random
from collections import Counter

import pytest

import flopwatch
from flopwatch.analysis.comparison import is_decided
from flopwatch.analysis.ratios import time_change
from flopwatch.gate.clock import RunningClock, Usage
from flopwatch.gate.messages import Finished, Stop, Turn, Waiting
from flopwatch.gate.outcomes import Outcomes
from flopwatch.gate.pair import Alternator
from flopwatch.gate.schedule import Schedule
from flopwatch.gate.turns import Turnstile
from flopwatch.results.repeats import merge_repeats


def timed(times, name="case", pairs="p", **fields):
    ids = pairs and [f"{pairs}{number}" for number in range(len(times))]
    return flopwatch.Result(name=name, seconds=times[0], repeats=times, pairs=ids, **fields)


def test_looking_after_every_pair_keeps_the_confidence():
    rng, misses = random.Random(0), 0
    for _ in range(600):
        new = [math.exp(rng.gauss(0, 0.05)) for _ in range(30)]
        looks = (time_change(timed([1.0] * n), timed(new[:n]), 1)[1] for n in range(3, 31))
        misses += any(not low <= 1 <= high for low, high in looks)
    assert 5 <= misses <= 30


def test_pairs_cancel_what_both_sides_meet_and_outvote_an_odd_process():
    rng = random.Random(0)
    old = [rng.uniform(1, 2) for _ in range(12)]
    new = [seconds * 1.1 * rng.gauss(1, 0.01) for seconds in old]
    new[3] *= 0.7
    (paired,) = flopwatch.compare(timed(old), timed(new), fail_above=0.05).failures
    assert paired.ratio == pytest.approx(1.1, abs=0.01)
    assert is_decided(paired, 0.05)
    assert not is_decided(paired, 0.1)
    assert flopwatch.compare(timed(new), timed(old)).cases[0].verdict == "faster"
    (apart,) = flopwatch.compare(timed(old), timed(new, pairs="other"))
    assert (apart.verdict, is_decided(apart, 0.05)) == ("inconclusive", False)


def test_three_noisy_pairs_catch_half_as_much_time_again():
    _, (low, _) = time_change(timed([1.0] * 3), timed([1.45, 1.5, 1.56]), cases=10)
    assert 1.05 < low < 1.2


def test_a_repeat_that_took_no_turns_leaves_the_others_paired():
    lone = [timed([seconds], pairs=None) for seconds in (1.0, 9.0)]
    for result in lone:
        Turnstile().record("call", result)
    old, new = (merge_repeats([r, timed([t] * 3)]) for r, t in zip(lone, (1.0, 1.1), strict=True))
    assert time_change(old, new, 1)[0] == pytest.approx(1.1)


def test_merging_keeps_the_pairs_only_if_every_repeat_has_one():
    first, second = timed([1.0], pairs="a"), timed([2.0], pairs="b")
    assert merge_repeats([first, second]).pairs == ["a0", "b0"]
    assert merge_repeats([first, timed([2.0], pairs=None)]).pairs is None


class Machine:
    """Its speed changes every few turns."""

    def __init__(self):
        self.now, self.turns, self.rng, self.slowness = 0.0, [], random.Random(0), 1.0

    def spend(self, side, seconds):
        if self.rng.random() < 0.2:
            self.slowness = self.rng.uniform(1, 3)
        self.turns.append(side)
        self.now += seconds * self.slowness
        return seconds * self.slowness


class Scripted:
    """A side that takes the measurements `costs`, by name."""

    def __init__(self, machine, costs, alone=True):
        self.machine, self.costs, self.alone = machine, costs, alone
        self.stops, self.discounts = {}, []

    def begin(self, unit, later):
        self.left = [*self.costs]
        return self.next()

    def next(self):
        return Waiting(self.left[:1]) if self.left else Finished([], {}, set(), None)

    def ask(self, request):
        name = self.left[0]
        if isinstance(request, Stop):
            self.stops[self.left.pop(0)] = request
            return self.next()
        self.discounts.append(request.discount)
        return Turn({name: self.machine.spend(self, self.costs[name])}, self.alone)


def alternate(machine, *sides, alternator=None):
    alternator = alternator or Alternator(0, lambda: machine.now)
    assert len(alternator.run(sides, "unit", [], 2)) == 2
    return alternator


def test_turns_are_in_random_order_and_cancel_the_machines_changes():
    machine = Machine()
    old, new = Scripted(machine, {"a": 0.001}), Scripted(machine, {"a": 0.0011})
    alternate(machine, old, new)
    assert new.stops["a"].seconds["a"] / old.stops["a"].seconds["a"] == pytest.approx(1.1)
    assert old.stops["a"].pair == new.stops["a"].pair
    rounds = set(zip(machine.turns[::2], machine.turns[1::2], strict=True))
    assert rounds <= {(old, new), (new, old)}
    for _ in range(10):
        alternate(machine, old, new)
    assert {*machine.turns[::2]} == {old, new}


@pytest.mark.parametrize("longer", [0, 1])
def test_a_measurement_that_one_side_lacks_does_not_unpair_the_next(longer):
    machine = Machine()
    sides = [Scripted(machine, {"a": 0.01}), Scripted(machine, {"a": 0.01})]
    sides[longer].costs = {"extra": 0.5, "a": 0.01}
    alternate(machine, *sides, alternator=alternate(machine, *sides))
    assert sides[0].stops["a"].pair == sides[1].stops["a"].pair
    assert sides[longer].stops["extra"].seconds == {}


def test_preemption_is_discounted_for_both_sides_or_for_neither():
    machine = Machine()
    old, new = Scripted(machine, {"a": 0.01}), Scripted(machine, {"a": 0.01}, alone=False)
    alternate(machine, old, new)
    assert old.discounts == new.discounts == [True] + [False] * (len(old.discounts) - 1)
    old.discounts, new.alone = [], True
    alternate(machine, old, new)
    assert all(old.discounts)


@pytest.mark.parametrize(
    ("discount", "usage", "seconds", "alone"),
    [
        (True, Usage(own=2, others=0, sleeps=0), 2, True),
        (False, Usage(own=2, others=0, sleeps=0), 5, True),
        (True, Usage(own=2, others=0, sleeps=1), 5, False),
        (True, Usage(own=2, others=1, sleeps=0), 5, False),
    ],
)
def test_the_clock_leaves_out_only_preemption(discount, usage, seconds, alone):
    state = {"now": 0, "usage": Usage(0, 0, 0)}
    clock = RunningClock(lambda: state["now"], lambda: state["usage"])
    clock.restart(discount=discount)
    state.update(now=5, usage=usage)
    assert (clock(), clock.alone) == (seconds, alone)


def scheduled(start_up):
    costs = {"slow": 6, "suspect": 0.5, **dict.fromkeys("abcdef", 0.5)}
    schedule, units, left, pairs = Schedule(), [*costs], 90, Counter()
    while units:
        schedule.add_pair({unit: costs[unit] for unit in units}, start_up)
        pairs.update(units)
        left -= start_up + sum(map(costs.get, units))
        units = schedule.choose([*costs], {"suspect"}, left)
    assert 0 <= left < start_up + 0.6
    return pairs


def test_a_slow_unit_starves_no_other_and_a_suspect_gets_the_most_pairs():
    pairs = scheduled(start_up=0.5)
    assert pairs["slow"] == 3
    assert pairs["suspect"] > 1.5 * pairs["a"] > 9


def test_quick_units_join_every_pair_that_is_slow_to_start():
    pairs = scheduled(start_up=2)
    assert (pairs["slow"], pairs["a"], pairs["suspect"]) == (3, 13, 13)


def failed(reason):
    return flopwatch.Result(kind="function", name="test", status="failed", reason=reason)


ON_GPU = timed([1.0], "test", backend="torch", device="cuda:0", kind="function")


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        (failed("the test failed: TypeError"), ON_GPU, "appeared"),
        (failed("crashed"), ON_GPU, "appeared"),
        (failed("the test failed: AssertionError: 1 != 2"), ON_GPU, "fixed"),
        (ON_GPU, failed("crashed"), "began to fail"),
        (failed("crashed: line 3"), failed("crashed: line 14"), "still fails"),
        (failed("the test failed: TypeError"), failed("wrong answer"), "began to fail"),
    ],
)
def test_failures_become_verdicts(old, new, verdict):
    outcomes, other = Outcomes(), timed([1.0], "other")
    outcomes.add("test", [Finished([result], {}, set(), None) for result in (old, new)])
    ((_, before, after),) = outcomes.by_unit()
    found = flopwatch.compare(flopwatch.Run([*before, other]), flopwatch.Run([*after, other]))
    assert [case.verdict for case in found if case.label.startswith("test")] == [verdict]
