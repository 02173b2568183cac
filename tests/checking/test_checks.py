"""The checks beyond one comparison: guards, repeats, variations, and users' own comparisons."""

import ctypes
import gc
import itertools
import re
import types
import warnings

import corpus
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

import flopwatch
from flopwatch import InputError
from flopwatch.backends import owner
from flopwatch.checking import answers, pieces
from flopwatch.checking.bounds import CheckResult
from flopwatch.checking.misses import where_they_lie
from flopwatch.checking.parts import capture
from flopwatch.checking.variations import perturbed
from flopwatch.runner import repeating
from flopwatch.runner.harness import Repeats

pytestmark = pytest.mark.usefixtures("one_thread")
X = np.linspace(0.1, 1, 100, dtype=np.float32)


@pytest.fixture(autouse=True)
def few_repeats(monkeypatch):
    monkeypatch.setattr(repeating, "_THOROUGH", repeating._USUAL)


def measure(*args, **options):
    return flopwatch.measure(*args, budget=1e-3, **options)


def measure_case(name, **options):
    function, args, reference, own = corpus.make((corpus.WRONG | corpus.RIGHT)[name])
    return measure(function, args, reference=reference, **own, **options)


def codes(result):
    assert result.ok, result.reason
    return {warning.code for warning in result.warnings} & {"unchecked", "wider-bounds"}


def fault(got, expected):
    return answers.compare(capture(got), capture(expected), answers.Bounds(None, None, None)).fault


# ---- On the device


@pytest.fixture
def as_tensors(monkeypatch):
    """Every tensor takes the path of a large one on a GPU, in several pieces."""
    monkeypatch.setattr("flopwatch.backends.torch._CHECKED_IN_PLACE", {"cpu"})
    monkeypatch.setattr("flopwatch.backends.torch._LARGE", 1)
    monkeypatch.setattr(pieces, "_FOR_THREADS", 2048)


@pytest.mark.parametrize(
    "name",
    [
        "tf32_as_float32",
        "tail_not_computed",
        "index_through_float32",
        "last_term_of_a_cancelling_sum",
        "store_before_the_start",
        "softmax_without_the_maximum",
        "two_bfloat16_attentions",
        "mean_of_normalised_rows",
        "masked_scores",
    ],
)
def test_tensors_get_the_verdict_that_numpy_gives(name, request):
    on_host = measure_case(name, thorough=True)
    request.getfixturevalue("as_tensors")
    in_place = measure_case(name, thorough=True)
    assert (in_place.reason, in_place.error) == (on_host.reason, pytest.approx(on_host.error))


@pytest.mark.parametrize(
    "dtype", ["float8_e4m3fn", "bfloat16", "float16", "float64", "complex64", "int64", "bool"]
)
def test_a_tensor_of_any_dtype_and_layout_is_compared_as_a_tensor(as_tensors, dtype):
    dtype = getattr(torch, dtype)
    values = (1 + 50 * torch.rand(70, 50)).T
    assert isinstance(capture(values.to(dtype))[""].value, torch.Tensor)
    spoilt = values.clone()
    spoilt[49, 68] = 0
    values[49, 68] = 50
    assert fault(values.to(dtype), values.to(dtype)) is None
    for expected in (values.to(dtype), owner(values).to_host(values.to(dtype))):
        assert "answer[49, 68] is" in fault(spoilt.to(dtype), expected)


def test_a_large_tensor_and_its_inputs_stay_off_the_host(monkeypatch):
    monkeypatch.setattr("flopwatch.backends.torch._CHECKED_IN_PLACE", {"cpu"})
    backend, copied = owner(torch.ones(1)), []
    to_host = backend.to_host
    monkeypatch.setattr(backend, "to_host", lambda a: copied.append(a.numel()) or to_host(a))
    x = torch.randn(512, 512).bfloat16()
    assert measure(corpus.layer_norm, (x,), reference=corpus.in_float64(corpus.layer_norm)).ok
    assert max(copied) < x.numel() / 8


# ---- Wider bounds, and messages


def test_a_reference_that_moves_by_itself_widens_no_bound():
    source = np.random.default_rng(0)
    assert not measure(np.copy, (X,), reference=lambda x: x + source.random(100, "f4")).ok


def test_wider_bounds_are_stated_and_the_users_own_are_not_widened():
    assert codes(measure_case("sum_of_centred_values")) == {"wider-bounds"}
    assert not measure_case("sum_of_centred_values", rtol=5e-5).ok
    assert codes(measure_case("bfloat16_product")) == set()


def test_only_long_sums_get_a_large_multiple_of_the_movement():
    torch.manual_seed(0)
    reference = corpus.in_float64(corpus.layer_norm)
    offset = 1e4 + torch.randn(16, 512)
    assert not measure(lambda x: 1.02 * corpus.layer_norm(x), (offset,), reference=reference).ok
    close = offset[:, :32] + torch.randn(16, 32) / 10, offset[:, :32].clone()
    assert not measure(lambda a, b: 0.9 * (a - b), close, reference=torch.sub).ok

    centred = corpus.normal(2**14, 64)
    centred -= centred.mean(0, dtype=float).astype("f4")
    one_by_one = measure(lambda x: x.sum(0), (centred,), reference=lambda x: x.astype(float).sum(0))
    assert codes(one_by_one) == {"wider-bounds"}


def test_complex_numbers_are_rounded_too():
    def residual(x):
        return torch.fft.ifft(torch.fft.fft(x)).real - x

    result = measure(residual, (torch.randn(64, 64),), reference=corpus.in_float64(residual))
    assert result.reason is None


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@given(seed=st.integers(0, 2**32 - 1))
def test_a_perturbed_value_is_the_same_or_the_next_float(dtype, seed):
    values = np.random.default_rng(seed).uniform(0.01, 99, 200).astype(dtype)
    values[:4] = 0, 0.5, np.inf, -3
    with np.errstate(invalid="ignore"):
        moved = perturbed(seed, dtype)(values, dtype).astype(dtype)
    assert (moved == np.nextafter(values, moved)).all()
    assert (moved[:4] == values[:4]).all()
    assert min((moved > values).sum(), (moved < values).sum()) > 50


@pytest.mark.parametrize(
    ("name", "blamed"),
    [
        ("tf32_as_float32", True),
        ("float16_inside_float32", True),
        ("float32_inside_float64", True),
        ("one_bad_element", False),
        ("tanh_gelu_for_the_exact_one", False),
        ("unbiased_variance_in_a_norm", False),
    ],
)
def test_precision_is_blamed_only_for_what_looks_like_rounding(name, blamed):
    assert ("accuracy" in measure_case(name).reason) == blamed


def test_a_bad_tile_of_the_size_of_tf32s_error_is_not_blamed_on_it():
    expected = np.random.default_rng(0).standard_normal((128, 128), "f4")
    got = expected.copy()
    got[120:, 64:72] += 0.01
    assert "64 of 16,384 elements miss the bound of" in fault(got, expected)
    assert ": all within answer[120:128, 64:72]; its relative error is 6" in fault(got, expected)
    assert "TF32" not in fault(got, expected)


@pytest.mark.parametrize(
    ("place", "words"),
    [
        (np.s_[-2:], "the last 40 elements"),
        (np.s_[0, :5], "the first 5 elements"),
        (np.s_[:, 19], "all within y[:, 19]"),
        (np.s_[:, 1::2], "all within y[:, 1:20:2]"),
        (np.s_[[2, 27], [15, 3]], ""),
    ],
)
def test_misses_are_placed(place, words):
    missed = np.zeros((30, 20), bool)
    missed[place] = True
    assert where_they_lie("y", missed) == words


# ---- The usual checks


@pytest.mark.parametrize("options", [{"outputs": [1]}, {"inplace": [1]}])
def test_guards_need_no_reference_and_blame_only_the_culprit(options):
    function, args, _, _ = corpus.make(corpus.store_past_the_end)
    run = flopwatch.race(
        {"bad": function, "good": corpus.double_into}, args, budget=1e-3, **options
    )
    assert "up to 1 element past the end of args[1]" in run["bad"].reason
    assert run["good"].ok


def test_a_fault_on_one_call_in_ten_is_caught_by_default():
    """Which check meets it depends on the number of timed calls."""
    assert re.search("though .* right, wrong", measure_case("wrong_on_every_tenth_call").reason)


def test_a_fault_that_does_not_repeat_is_not_blamed_on_the_scaled_inputs():
    scaled_calls = itertools.count()

    def racy(x):
        return x * (2 if x[0] == X[0] or next(scaled_calls) else 3)

    reason = measure(racy, (X,), reference=lambda x: x * 2).reason
    assert reason.startswith("on one call after timing, though the next on the same inputs was")


@pytest.mark.parametrize("cache", ["warm", "cold"])
@pytest.mark.parametrize("written", [{}, {"outputs": [1]}, {"inplace": [1]}])
def test_a_fault_only_in_the_timing_is_caught_and_blames_no_rival(cache, written):
    def right(x, out):
        return np.sin(x, out=out if written else None)

    def lazy(x, out):
        return right(x, out) if gc.isenabled() else out  # the stopwatches pause the collector

    args = np.linspace(0, 1, 2**17), np.zeros(2**17)
    contenders = {"right": right, "lazy": lazy, "again": right}
    run = flopwatch.race(contenders, args, reference=right, cache=cache, budget=1e-3, **written)
    assert [result.ok for result in run] == [True, False, True]
    assert "while it was timed" in run["lazy"].reason


def gradient(x):
    x.square().sum().backward()
    return x.grad


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (gradient, torch.tensor(X, requires_grad=True)),
        (lambda source: source.random(9), np.random.default_rng(0)),
        (lambda x: np.add(x, 1, out=x), X),
        (lambda x: np.add(x, 1, out=x), np.arange(9).astype(object)),
        (list.pop, [1.0, 2.0]),
    ],
)
def test_state_that_the_timing_moves_on_is_no_fault(function, argument):
    assert measure(function, (argument,), reference=function).reason is None


@pytest.mark.parametrize(
    ("call", "timing", "calls"), [(1e-3, 0.04, 10), (1e-3, 0.195, 20), (1e-6, 1, 64), (9, 30, 1)]
)
def test_repeats_take_a_tenth_of_the_timing(call, timing, calls):
    made, clock = [], itertools.count(step=call)
    repeats = Repeats(lambda number: made.append(number) or CheckResult(None))
    assert repeating.check_repeatedly(repeats, timing, clock.__next__).fault is None
    assert len(made) == calls


def test_the_same_random_state_does_not_make_an_unseeded_setup_repeat_itself():
    made = []

    def setup(_seed):
        made.append(torch.rand(9))
        return made[-1]

    dropout = torch.nn.Dropout()
    assert measure(dropout, setup=setup, reference=dropout, thorough=True).ok
    assert len({tuple(each.tolist()) for each in made}) == len(made) > 3


@pytest.mark.parametrize(
    ("options", "warned"),
    [
        ({"args": (X,), "reference": lambda x: np.maximum(x - 2, 0)}, True),
        ({"args": (X,), "reference": lambda x: 0 * x, "thorough": True}, True),
        ({"args": (X,), "reference": lambda x: np.maximum(x - 2, 0), "thorough": True}, False),
        ({"setup": lambda seed: np.arange(9) + seed, "reference": np.diff}, True),
        ({"reference": lambda: np.zeros(9)}, True),
        ({"reference": lambda: X}, False),
        ({"reference": lambda: X, "thorough": True}, True),
        ({"args": (X,), "reference": np.argmax}, False),
        ({"args": (np.arange(9),), "reference": np.diff}, False),
    ],
)
def test_a_check_that_proves_nothing_says_so(options, warned):
    assert ("unchecked" in codes(measure(options["reference"], **options))) == warned


# ---- thorough


def test_inputs_are_varied_only_on_request():
    assert measure_case("identity_for_relu").ok
    assert "with the inputs negated" in measure_case("identity_for_relu", thorough=True).reason


@pytest.mark.filterwarnings("error")
def test_no_function_meets_inputs_that_the_reference_refuses():
    lowest = []
    result = measure(
        lambda x: lowest.append(x.min()) or np.sqrt(x), (X,), reference=np.sqrt, thorough=True
    )
    assert result.ok
    assert 0 < min(lowest) < X.min() / 100


def test_a_store_past_the_end_of_an_array_that_the_function_allocates():
    def double(x):
        out = torch.mul(x, 2, out=torch.empty_like(x))
        # Only where guard bytes lie, since it would otherwise damage this process.
        if not out.untyped_storage().resizable():
            ctypes.memset(out.data_ptr() + out.nbytes, 0, 8)
        return out

    result = measure(double, (torch.tensor(X),), reference=lambda x: x + x, thorough=True)
    assert "up to 2 elements past the end of an array that it allocated" in result.reason


def test_zeros_that_only_unused_memory_supplies():
    def lower_triangle(x):
        out = torch.empty_like(x)
        if out.untyped_storage().resizable():  # as an allocator may, unless it is guarded
            out.zero_()
        return torch.where(torch.ones_like(x).tril() > 0, x, out)

    args = (torch.rand(10, 10),)
    result = measure(lower_triangle, args, reference=torch.tril, thorough=True)
    assert "with NaN in the memory that it allocates" in result.reason


def test_a_reference_that_writes_raw_memory_excuses_nothing():
    def raw_copy(x):
        out = torch.zeros_like(x)
        ctypes.memmove(out.data_ptr(), x.data_ptr(), x.nbytes)
        return out

    assert not measure(torch.zeros_like, (torch.tensor(X),), reference=raw_copy).ok


def test_an_exception_on_varied_inputs_fails_the_result():
    def picky(x):
        assert x.min() > 0
        return 2 * x

    result = measure(picky, (X,), reference=lambda x: x + x, thorough=True)
    assert "with the inputs negated, it raised AssertionError" in result.reason


def test_thorough_tries_more_seeds_with_fresh_objects():
    def setup(seed):
        return iter([seed])

    options = {"setup": setup, "reference": next, "thorough": True, "fresh": True}
    assert measure(next, **options).ok
    assert "the inputs of seed 3" in measure(lambda it: min(next(it), 2), **options).reason


def test_tune_takes_both_options():
    run = flopwatch.tune(
        lambda x, floor: -np.maximum(x, floor),
        {"floor": [0, -9]},
        (X,),
        reference=lambda x: np.maximum(x, 0),
        compare=lambda got, expected: np.array_equal(-got, expected),
        thorough=True,
        budget=1e-3,
    )
    assert {result.config["floor"]: result.ok for result in run} == {0: True, -9: False}


# ---- compare


@pytest.mark.parametrize(
    ("verdict", "passes"),
    [
        (None, True),
        (True, True),
        ([True, np.True_], True),
        (pd.DataFrame({"a": [True], "b": pd.array([True], "boolean")}), True),
        (pd.DataFrame({"a": [True], "b": [False]}), False),
        (pd.Series([True, False], dtype="boolean"), False),
        (pl.Series([True, False]), False),
        (pl.DataFrame({"a": [True, False]}), False),
        ([True, False], False),
        (("differs", False), False),
        ({"a": torch.tensor(True), "b": torch.tensor(False)}, False),
        (False, False),
        (np.False_, False),
        (torch.tensor(False), False),
        (np.array([True, False]), False),
    ],
)
def test_a_comparison_passes_unless_it_returns_false(verdict, passes):
    assert measure(np.sin, (X,), reference=np.cos, compare=lambda *_: verdict).ok == passes


@pytest.mark.parametrize("verdict", [0.0, 3.5, torch.tensor(3.5), "differs"])
def test_a_comparison_that_returns_no_boolean_passes_with_a_warning(verdict):
    result = measure(np.sin, (X,), reference=np.cos, compare=lambda *_: verdict)
    assert result.ok
    (warning,) = (each for each in result.warnings if each.code == "unchecked")
    assert "neither true nor false" in warning.message


def test_checks_do_not_make_python_repeat_a_warning():
    def deprecated(x, _cache):
        warnings.warn("old", FutureWarning, stacklevel=1)
        return x * 2

    args = X, types.SimpleNamespace(length=1)
    measure(lambda x, _: x, args, reference=lambda x, _: x, thorough=True)  # imports set filters
    with warnings.catch_warnings(record=True, action="default") as shown:
        assert measure(deprecated, args, reference=deprecated, thorough=True).ok
    assert [str(each.message) for each in shown] == ["old"]


def test_a_comparison_gets_copies_in_their_own_types():
    buffer, seen = torch.empty(100), set()

    def compare(got, expected):
        seen.add((type(got["y"]), type(expected)))
        return np.allclose(got["y"], expected)

    contenders = {
        "right": lambda x: {"y": torch.sin(torch.tensor(x), out=buffer)},
        "wrong": lambda x: {"y": torch.cos(torch.tensor(x), out=buffer)},
    }
    run = flopwatch.race(contenders, (X,), reference=np.sin, compare=compare, budget=1e-3)
    assert [result.ok for result in run] == [True, False]
    assert seen == {(torch.Tensor, np.ndarray)}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"thorough": True}, "thorough is for checking against a reference"),
        ({"compare": np.allclose}, "compare is for checking against a reference"),
        ({"compare": 1e-3, "reference": np.sin}, "compare is a float"),
        ({"compare": np.allclose, "reference": np.sin, "rtol": 1}, "takes the place of rtol"),
    ],
)
def test_mistakes_are_named(options, words):
    with pytest.raises(InputError, match=words):
        measure(np.sin, (X,), **options)


# ---- Other types

FRAME = pd.DataFrame({"k": ["a", None], "v": [1.0, np.nan], "t": pd.to_datetime(["2020", None])})
NUMBERS = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4]})
EYE = scipy.sparse.eye_array(10**5, format="csr")


@pytest.mark.parametrize(
    ("got", "expected", "words"),
    [
        (FRAME.assign(v=FRAME.v + 1e-15), FRAME, None),
        (FRAME.convert_dtypes(), FRAME, None),
        (FRAME.assign(k=FRAME.k.astype("category")), FRAME, None),
        (FRAME.assign(k=["b", None]), FRAME, "answer['k'][0] is 'b', not 'a'"),
        (FRAME.assign(k=["a", "nan"]), FRAME, "answer['k'][1] is 'nan', not None"),
        (FRAME.assign(t=FRAME.t + pd.Timedelta(1, "us")), FRAME, "answer['t'][0]"),
        (FRAME.set_index(["k", "v"]), FRAME.set_index(["k", "v"]), None),
        (FRAME.set_index(["v", "k"]), FRAME.set_index(["k", "v"]), "answer.index[0]"),
        (FRAME.rename_axis("i"), FRAME.rename_axis("j"), "answer.index.names[0] is 'i', not 'j'"),
        (FRAME[["k", "v"]], FRAME, "answer.columns has shape (2,), not (3,)"),
        (FRAME[:0], FRAME[:0], None),
        (
            NUMBERS.set_axis(["a", "a"], axis=1),
            NUMBERS[["b", "b"]].set_axis(["a", "a"], axis=1),
            "1.0",
        ),
        (NUMBERS, NUMBERS.to_numpy(), None),
        (NUMBERS.a, [1.0, 2.0], None),
        (NUMBERS.a.rename("c"), NUMBERS.a, "answer.name is 'c', not 'a'"),
        (pl.Series([2**60, None]), pl.Series([2**60 + 1, None]), "answer[0]"),
        (pl.DataFrame({"a": [[1.0], [2.0, 3]]}), pl.DataFrame({"a": [[1.0], [2.0, 3]]}), None),
        (np.array([1.0, "a", np.nan], object), np.array([1 + 1e-15, "a", np.nan], object), None),
        (np.array([1.0, "a"], object), np.array([1.1, "a"], object), "answer[0] is 1.0, not 1.1"),
        (np.array([(1, 2.0)], "i4,f8"), np.array([(1, 2.5)], "i4,f8"), "answer['f1'][0]"),
        (np.array(["NaT", "2020"], "M8[s]"), np.array(["NaT", "2020"], "M8[ns]"), None),
        (np.array(["a", "b"]), ["a", "b"], None),
        (EYE.tocoo(), EYE, None),
        (EYE[:3, :3].todok(), np.eye(3), None),
        (EYE[:3, :4], EYE[:3, :3], "shape (3, 4), not (3, 3)"),
        (EYE[:3, :3] * 0, EYE[:3, :3], "answer[0, 0] is 0.0, not 1.0; 3 of 3 stored"),
        (torch.eye(3).to_sparse(), EYE[:3, :3], None),
        ({np.str_("a"): 1, np.int64(2): 3}, {2: 3, "a": 1}, None),
        ({"a": 1, "c": 2}, {"a": 1, "b": 2}, "it has answer['c'], answer['a'], but"),
    ],
)
def test_answers_of_other_types(got, expected, words):
    found = fault(got, expected)
    assert words in (found or "") if words else found is None
