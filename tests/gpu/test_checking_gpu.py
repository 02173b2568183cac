"""Comparing answers on a GPU. tests/checking runs the same code on tensors of the CPU."""

import functools
import gc

import pytest

import flopwatch
from flopwatch.runner import repeating

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu
measure = functools.partial(flopwatch.measure, budget=0.01)
functional = torch.nn.functional


@pytest.fixture(autouse=True)
def few_repeats(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(repeating, "_THOROUGH", repeating._USUAL)


def randn(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def test_a_wrong_tail_is_placed_and_no_answer_goes_to_the_host(monkeypatch):
    backend, copied = flopwatch.backends.owner(randn(1)), []
    to_host = backend.to_host
    monkeypatch.setattr(backend, "to_host", lambda a: copied.append(a.numel()) or to_host(a))
    options = {"args": (randn(4100, 4100).bfloat16(),), "reference": lambda x: x.double().cos() + 2}
    assert measure(lambda x: x.cos() + 2, **options).ok
    assert max(copied) < 2**16

    def spoilt(x):
        y = x.cos() + 2
        y[-1, -67:] = 0
        return y

    assert "the last 67 elements" in measure(spoilt, **options).reason


def test_an_answer_kept_on_the_host_meets_one_on_the_gpu():
    x = randn(2**17)
    assert measure(torch.sin, (x,), reference=lambda x: x.cpu().double().sin()).ok
    assert not measure(torch.sin, (x,), reference=lambda x: x.cpu().cos().numpy()).ok


def test_the_gradients_of_bfloat16_attention_pass_and_a_shifted_mask_does_not():
    def eager(q, k, v, diagonal=0):
        seen = torch.ones(512, 512, dtype=torch.bool, device="cuda").tril(diagonal)
        return (q @ k.mT / 8).masked_fill(~seen, -torch.inf).softmax(-1) @ v

    run = flopwatch.race(
        {
            "fused": functools.partial(functional.scaled_dot_product_attention, is_causal=True),
            "eager": eager,
            "shifted": functools.partial(eager, diagonal=1),
        },
        [randn(2, 8, 512, 64).bfloat16() for _ in range(3)],
        reference=lambda *qkv: eager(*(each.double() for each in qkv)),
        backward=True,
        thorough=True,
        budget=0.01,
    )
    assert [result.reason for result in run][:2] == [None, None]
    assert "wrong answer" in run["shifted"].reason


def test_a_sum_that_cancels_and_dropout_pass():
    x = randn(2**24)
    assert measure(torch.sum, (x - x.mean(),), reference=lambda x: x.double().sum()).reason is None
    assert measure(functional.dropout, (x,), reference=functional.dropout, thorough=True).ok


def test_a_store_past_the_end_fails():
    def double(x, out):
        torch.mul(x, 2, out=out)
        out.as_strided((len(out) + 3,), (1,))[-3:] = 0

    result = measure(double, (randn(999), randn(1024)[:999]), outputs=[1])
    assert "up to 3 elements past the end" in result.reason


def test_cupy_arrays_are_compared_and_guarded_on_the_gpu():
    cupy = pytest.importorskip("cupy")
    x = cupy.from_dlpack(randn(2**22))
    options = {"args": (x, x.copy()), "outputs": [1], "reference": lambda x, _: x.astype("f8") * 3}
    assert measure(lambda x, out: cupy.multiply(x, 3, out=out), **options).reason is None
    short = measure(lambda x, out: cupy.multiply(x[:-5], 3, out=out[:-5]), **options)
    assert "the last 5 elements" in short.reason


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_an_output_that_is_not_written_while_it_is_timed(cache):
    def lazy(x, out):
        torch.sin(x, out=out if gc.isenabled() else None)  # the stopwatches pause the collector

    contenders = {"right": lambda x, out: torch.sin(x, out=out), "lazy": lazy}
    options = {"outputs": [1], "reference": lambda x, _: x.sin(), "cache": cache, "budget": 0.01}
    run = flopwatch.race(contenders, (randn(2**20), randn(2**20)), **options)
    assert run["right"].reason is None
    assert "while it was timed" in run["lazy"].reason


def test_an_answer_may_be_more_accurate_than_the_reference():
    def norm(x):
        return functional.layer_norm(x + 4, (256,))

    x = randn(512, 256).bfloat16() / 4
    result = measure(lambda x: norm(x.float()).bfloat16(), (x,), reference=norm)
    assert (result.reason, "wider-bounds" in str(result.warnings)) == (None, True)
