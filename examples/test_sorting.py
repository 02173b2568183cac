"""Timing in pytest. Run: pytest examples/test_sorting.py --flopwatch-out results.json"""

import numpy as np
import pytest


def values(size):
    return np.random.default_rng(0).standard_normal(size)


@pytest.mark.parametrize("size", [1_000, 100_000])
def test_sort(flopwatch, size):
    flopwatch.measure(np.sort, args=(values(size),), reference=lambda x: np.array(sorted(x)))


def test_ten_smallest(flopwatch):
    contenders = {
        "sort": lambda x: np.sort(x)[:10],
        "partition": lambda x: np.sort(np.partition(x, 10)[:10]),
    }
    flopwatch.race(contenders, args=(values(100_000),), reference=contenders["sort"])
