"""The score on the corpus, which docs/figures.md gives beside that of `allclose`."""

import copy
import re
from pathlib import Path

import corpus
import numpy as np
import pytest
import torch

import flopwatch
from flopwatch.checking.parts import capture, paired
from flopwatch.checking.pieces import to_numpy
from flopwatch.runner import repeating
from flopwatch.runner.gradients import WithGradients

pytestmark = pytest.mark.usefixtures("one_thread")


def measure(entry, **options):
    function, args, reference, own = corpus.make(entry)
    return flopwatch.measure(function, args, reference=reference, budget=1e-3, **own, **options)


@pytest.mark.parametrize("name", corpus.WRONG)
def test_a_wrong_one_is_caught(name):
    assert "wrong answer" in (measure(corpus.WRONG[name], thorough=True).reason or "")


@pytest.mark.parametrize("name", corpus.RIGHT)
def test_a_right_one_passes(name, monkeypatch):
    monkeypatch.setattr(repeating, "_THOROUGH", repeating._USUAL)  # more calls would be the same
    assert measure(corpus.RIGHT[name], thorough=True).reason is None


def passes_allclose(entry, tolerance):
    """One call of each, on equal inputs and from one seed; the values, without their labels."""
    function, args, reference, options = corpus.make(entry)
    written = [*options.get("outputs", ()), *options.get("inplace", ())]
    answers = []
    for each in (function, reference):
        private = corpus.make(entry).args if written else copy.deepcopy(args)
        np.random.seed(0)  # noqa: NPY002
        torch.manual_seed(0)
        value = (WithGradients(each) if options.get("backward") else each)(*private)
        answers.append(capture(private[written[0]] if value is None else value))
    got, expected = (
        [to_numpy(p.value) for path, p in parts.items() if p.dtype and not path.endswith(".index")]
        for parts in paired(*answers)
    )
    pairs = zip(got, expected, strict=True)
    return all(np.allclose(a, b, tolerance, tolerance, equal_nan=True) for a, b in pairs)


def documented(label):
    page = (Path(__file__).parents[2] / "docs/figures.md").read_text()
    row = next(line for line in page.splitlines() if line.startswith(f"| {label} |"))
    return [tuple(map(int, pair)) for pair in re.findall(r"(\d+) of (\d+)", row)]


def score(passes):
    caught = sum(not passes(entry) for entry in corpus.WRONG.values())
    return [
        (caught, len(corpus.WRONG)),
        (sum(map(passes, corpus.RIGHT.values())), len(corpus.RIGHT)),
    ]


@pytest.mark.parametrize("tolerance", ["1e-2", "1e-4"])
def test_the_docs_give_the_score_of_allclose(tolerance):
    scored = score(lambda entry: passes_allclose(entry, float(tolerance)))
    assert documented(f"`allclose` at {tolerance}") == scored


def test_the_docs_give_our_scores():
    wrong, right = len(corpus.WRONG), len(corpus.RIGHT)
    assert min(wrong, right) >= 30
    assert documented("`thorough=True`") == [(wrong, wrong), (right, right)]
    # Whether the usual checks meet the rarest fault is a matter of chance, so it counts as missed.
    usual = [entry for name, entry in corpus.WRONG.items() if name != "wrong_on_one_call_in_thirty"]
    caught = sum(not measure(entry).ok for entry in usual)
    assert documented("The usual checks") == [(caught, wrong), (right, right)]
