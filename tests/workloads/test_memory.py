import multiprocessing
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import filled

import flopwatch
from flopwatch import InputError
from flopwatch.backends._base import Buffer
from flopwatch.checking.arrays import ArrayFactory, Data
from flopwatch.cli import numbers
from flopwatch.devices.device import CPU
from flopwatch.kernels import copy
from flopwatch.kernels.stream import INPUTS, host
from flopwatch.runner.ceilings import clear_leader
from flopwatch.workloads import memory
from flopwatch.workloads.memory import WORKLOAD

FACTORY = ArrayFactory(CPU)
SOURCE = np.random.default_rng(0).integers(1, 256, 3_000_200, np.uint8)


@pytest.mark.parametrize("plain", ["", "1"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kernel", INPUTS)
def test_our_kernels_agree_with_numpy(kernel, dtype, plain, monkeypatch):
    monkeypatch.setenv("FLOPWATCH_PLAIN_C", plain)
    for size in (1, 63, 4099, 300_007):
        params = {"kernel": kernel, "size": size, "dtype": dtype}
        data, judge = filled(WORKLOAD, params)
        out = data.outputs[0]
        WORKLOAD.build("numpy", params, CPU).bind(data)()
        theirs = out.array.copy()
        ours = WORKLOAD.implementations["flopwatch"]
        for variant in ours.variants(library=ours.backend, device=CPU, **params):
            FACTORY.poison(out)
            assert judge([out]).fault
            variant.bind(data)()
            assert judge([out]).fault is None
            np.testing.assert_allclose(out.array, theirs, rtol=1e-4, atol=1e-5 * size**0.5)


def test_only_a_clear_and_steady_gain_changes_the_variant():
    def leader(*mixed):
        return clear_leader([{"streaming": 10, "prefetching": 9, "mixed": rate} for rate in mixed])

    assert leader(12, 11, 9) == "mixed"
    assert leader(10.3, 10.3, 10.3) == leader(20, 10, 10) == "streaming"


def test_the_probes_choice_holds_only_beyond_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("FLOPWATCH_CACHE", str(tmp_path))
    monkeypatch.setattr("flopwatch.kernels.choices._own", {})
    assert host.usual_variant("copy", 2**40) == "streaming"
    host.keep_for_memory("copy", "mixed")
    assert [host.usual_variant("copy", size) for size in (64, 2**40)] == ["cached", "mixed"]


def test_one_wrong_element_fails():
    data, judge = filled(WORKLOAD, {"kernel": "copy", "size": 400_000, "dtype": "float32"})
    answer = data.inputs[0].array.copy()
    answer[399_999] += 1e-3
    assert "element 399999" in judge([Buffer(answer, "float32")]).fault


def test_a_staircase_counts_reads_and_writes_and_is_drawn(cli, tmp_path):
    words = [
        "--backend",
        "flopwatch,torch",
        "--size-range",
        "1K:5K",
        "--budget",
        "0.003",
        "--device",
        "cpu",
    ]
    assert cli("run", "memory", *words, "--out", "r.json", "--plots", "plots").returncode == 0
    results = flopwatch.load(tmp_path / "r.json").results
    assert sorted({r.params["size"] for r in results}) == [1000, 2000, 4000, 5000]
    for r in results:
        arrays = {"read": 1, "copy": 2, "triad": 3}[r.params["kernel"]]
        assert (r.rate, r.unit) == (pytest.approx(4 * arrays * r.params["size"] / r.seconds), "B/s")
    assert len(list((tmp_path / "plots").glob("staircase*.png"))) == 3


def test_without_a_compiler_the_rest_run(cli, tmp_path):
    words = ["--backend", "flopwatch,numpy", "--size", "99", "--kernel", "add", "--budget", "0.003"]
    done = cli("run", "memory", *words, "--device", "cpu", "--out", "r.json", CC="no-such-compiler")
    ours, theirs = flopwatch.load(tmp_path / "r.json").results
    assert (done.returncode, ours.status, theirs.status) == (0, "skipped", "ok")
    assert "install gcc or clang" in ours.reason


@given(
    st.sampled_from([0, 1, 63, 64, 4097, 2**20, 3_000_001]),
    st.integers(0, 99),
    st.integers(0, 99),
    st.sampled_from(host.VARIANTS),
)
def test_copy_takes_any_length_and_alignment(length, start, to, variant):
    out = np.zeros_like(SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "usual_variant", lambda *_: variant)
        copy(SOURCE[start : start + length], out[to : to + length])
    assert np.array_equal(out[to : to + length], SOURCE[start : start + length])
    assert np.count_nonzero(out) == length


def test_copy_of_any_layout_and_library():
    square = SOURCE[:400].reshape(20, 20).astype(np.complex128)
    for view in (square, square.T, square[::2, ::-1], square[3, 4, ...]):
        assert np.array_equal(copy(view), view)
        assert np.array_equal(copy(view, np.empty(view.shape, view.dtype)), view)
    tensor = torch.randn(5, 7).bfloat16()
    assert torch.equal(copy(tensor), tensor)


def test_copy_names_mistakes():
    a = np.zeros(8)
    for arguments, words in [
        ((a, np.zeros(9)), "alike"),
        ((a[1:], a[:-1]), "overlaps"),
        ((a, np.broadcast_to(a, 8)), "read-only"),
        (([1],), "list"),
    ]:
        with pytest.raises(InputError, match=words):
            copy(*arguments)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_pool_is_made_again_after_a_fork():
    copy(SOURCE)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(copy, (SOURCE,)).get(60), SOURCE)


def test_counts_and_ranges():
    assert [numbers.count(text, "") for text in ("7680000", "100M", "4e8", "1.5k", "2Ki")] == [
        7680000,
        10**8,
        4 * 10**8,
        1500,
        2048,
    ]
    assert [[*r] for r in numbers.ranges("1sm,3sm+1,32:56:8,5:6", "", 132)] == [
        [132],
        [397],
        [32, 40, 48, 56],
        [5, 6],
    ]


def test_a_repeated_size_is_not_a_second_process(cli, tmp_path):
    words = ("--backend", "numpy", "--device", "cpu", "--budget", 0.005, "--out", "r.json")
    cli("run", "memory", "--size", "1K,1000", "--kernel", "copy", *words)
    [result] = flopwatch.load(tmp_path / "r.json")
    assert len(result.repeats) == 1


def test_a_size_range_alone_is_the_staircase_and_a_missing_share_is_explained(cli, tmp_path):
    words = ("--backend", "numpy", "--device", "cpu", "--budget", 0.005, "--out", "r.json")
    done = cli("run", "--size-range", "1K:2K", *words, CC="absent", FLOPWATCH_CACHE=str(tmp_path))
    assert {result.name for result in flopwatch.load(tmp_path / "r.json")} == {"memory"}
    assert "no share of the limit: probing it needs a C compiler" in done.stderr


def test_rotated_sets_get_outputs_of_their_own_from_a_library_that_allocates():
    alive = weakref.WeakValueDictionary()

    def allocating(*arrays):
        answer = np.empty(4)
        alive[id(answer)] = answer
        return answer

    operator = memory.allocating(SimpleNamespace(writes_out=False, adopt=id), allocating, CPU)
    calls = [operator.bind(Data([], [])) for _ in range(3)]
    for call in calls * 2:
        call()
    assert operator.allocates
    assert len(alive) == 3
