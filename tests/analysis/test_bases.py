"""A GPU's span and its busy time are different things, and neither is the caller's wait."""

import json

import pytest

import flopwatch
from flopwatch import InputError, Result, Run
from flopwatch.results.repeats import merge_repeats


def timed(name, seconds, basis="span", **more):
    interval = [0.999 * seconds, 1.001 * seconds]
    return Result(name=name, seconds=seconds, interval=interval, timer="cupti", basis=basis, **more)


def test_two_bases_are_not_compared():
    old, new = Run([timed("f", 1.18e-3)]), Run([timed("f", 0.52e-3, "busy")])
    (change,) = flopwatch.compare(old, new)
    assert change.verdict == "inconclusive"
    assert change.remark == "different bases (span, then busy) measure different things"
    with pytest.raises(InputError, match="different bases"):
        flopwatch.compare(old, new, fail_above=0.05)


def test_a_file_without_a_basis_is_compared():
    (change,) = flopwatch.compare(Run([timed("f", 1e-3, None)]), Run([timed("f", 2e-3)]))
    assert change.ratio == pytest.approx(2)


def test_repeats_on_another_basis_stay_out_of_the_median():
    merged = merge_repeats([timed("f", 1.0), timed("f", 0.5, "busy"), timed("f", 1.2)])
    assert (merged.basis, merged.repeats) == ("span", [1.0, 1.2])


@pytest.mark.parametrize(("wait", "said"), [(4e-3, True), (2.1e-3, False)])
def test_the_verdict_says_when_the_callers_wait_ranks_the_other_way(wait, said):
    run = Run([timed("a", 1e-4, wall_seconds=wait), timed("b", 2e-4, wall_seconds=2e-3)])
    assert run.verdict.winner == "a"
    assert said == run.verdict.endswith("waits longer for a: 4.00 ms, against 2.00 ms for b.")


@pytest.mark.parametrize("seconds", [1e-3, 1.04e-3])
@pytest.mark.parametrize(("wait", "said"), [(14e-3, True), (4e-3, False)])
def test_a_tie_or_a_narrow_win_says_who_makes_the_caller_wait_much_longer(seconds, wait, said):
    run = Run([timed("a", 1e-3, wall_seconds=3e-3), timed("b", seconds, wall_seconds=wait)])
    assert said == run.verdict.endswith("much longer for b: 14.0 ms, against 3.00 ms.")


@pytest.mark.parametrize("own", ["6-31G", "busy", 5, [1]])
def test_a_users_own_keys_of_these_names_survive(tmp_path, own):
    extra, path = {"basis": own, "busy_seconds": own}, tmp_path / "r.json"
    (result,) = flopwatch.load(timed("f", 1.0, busy_seconds=0.5, extra=extra).save(path))
    assert (result.basis, result.busy_seconds, result.extra) == ("span", 0.5, extra)
    path.write_text(
        json.dumps(
            {"format": 1, "results": [{"name": "f", "seconds": 1.0, "timeline": None, **extra}]}
        )
    )
    (result,) = flopwatch.load(path)
    assert (result.basis, result.busy_seconds, result.extra) == (None, None, extra)
