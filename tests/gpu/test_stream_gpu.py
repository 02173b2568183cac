import random

import pytest

from flopwatch.kernels import copy

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu


def test_copy_takes_any_length_and_alignment():
    rng = random.Random(0)
    source = torch.randint(1, 256, (3_000_100,), dtype=torch.uint8, device="cuda")
    for _ in range(300):
        length = rng.choice([0, 1, 15, 16, 17, 4095, 4096, 4111, 3_000_001])
        start, to = rng.randrange(32), rng.randrange(32)
        out = torch.zeros_like(source)
        copy(source[start : start + length], out[to : to + length])
        assert torch.equal(out[to : to + length], source[start : start + length])
        assert out.count_nonzero() == length


def test_copy_makes_its_own_output_on_the_current_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        source = torch.randn(3000, 2000, device="cuda").cumsum(0)
        assert torch.equal(copy(source), source)
        assert torch.equal(copy(source.T[::2]), source.T[::2])
