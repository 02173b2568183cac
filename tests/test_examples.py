import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("measure_and_check", "FLOP/s"),
        ("race_two_ways", "95% interval"),
        ("tune_a_tile", "Failed, tile=100"),
    ],
)
def test_example(name, words):
    path = Path(__file__).parents[1] / "examples" / f"{name}.py"
    assert (
        words
        in subprocess.run([sys.executable, path], capture_output=True, text=True, check=True).stdout
    )
