"""Planted faults are caught and named. Each burn has one thread, and tests little memory."""

import functools
import itertools
import json
import math
import re
import signal
import subprocess
import sys
import time
from fractions import Fraction

import numpy as np
import pytest

import flopwatch
from flopwatch.analysis.history import Source
from flopwatch.backends import all_backends
from flopwatch.burn import memory
from flopwatch.burn.bits import Mismatch, Pattern, flipped_bits, words_of
from flopwatch.burn.exact import ROWS, exact_product
from flopwatch.burn.host import HostBits
from flopwatch.burn.memory import Amount, MemoryTest
from flopwatch.burn.modes import MODES, numpy_dtype, random_bits
from flopwatch.burn.products import ProductTest, _by_majority
from flopwatch.burn.progress import Progress
from flopwatch.checking.arrays import ArrayFactory
from flopwatch.cli import app
from flopwatch.devices.device import CPU
from flopwatch.fleet import launcher, node
from flopwatch.report.pages.burn import burn_page
from flopwatch.runner.workload import Operator
from flopwatch.workloads.gemm import DTYPES

SMALL = ("--device", "cpu", "--threads", 1, "--memory", "8M", "--out", "r.json")
CASE = {"m": 16, "n": 32, "k": 64, "op": "NT", "dtype": "float32"}
PLANTED = """
import time
import numpy as np

def sound(a, b, out):
    np.matmul(a, b, out=out)

def late_in_float64(a, b, calls=[]):
    c = a @ b
    if a.dtype == np.float64:
        calls.append(0)
        c.view("u8")[7, 9] ^= 1 if len(calls) == 10 else 0
    return c

def refuses(a, b):
    raise TypeError("<b>no</b>")
"""


def products(function, dtype="float32", calls=1):
    """Burn a function of (a, b, out) on small matrices, for at least so many calls."""
    case = CASE | {"dtype": dtype}
    operator = Operator.of(all_backends()["numpy"], function)
    test, total = ProductTest(case, "", operator, ArrayFactory(CPU), HostBits(int)), Progress()
    test._random = np.random.default_rng(0)
    while total.calls < calls:
        total.add(test.run(0.01 * (calls > 1000))[0], 0)
    return total


@pytest.mark.parametrize("unlucky", [0, 1, 2, 9_999])
def test_one_flipped_low_bit_in_one_product_of_many(unlucky):
    """Call 0 has an exact answer, and call 1 is the one that its round is compared with."""
    calls = itertools.count()

    def gemm(a, b, out):
        np.matmul(a, b, out=out)
        out.view("u4")[3, 5] ^= next(calls) == unlucky

    found = products(gemm, calls=max(10, unlucky + 1))
    ((_, words),) = found.faults
    assert found.wrong == 1
    assert re.fullmatch(r"C\[3, 5\] is \S+, not \S+: bit 0 flipped; .* in 1 element", words)


def test_several_threads_fill_and_compare_every_word(monkeypatch):
    monkeypatch.setattr("flopwatch.burn.host.thread_count", lambda: 3)
    bits, expected = HostBits(int), np.zeros(100_004, "u8")
    bits.randomize(expected, 1, 2**64 - 1, 0)
    assert expected.all() and len(np.unique(expected)) == expected.size
    answer = expected.copy()
    answer[[40_000, -1]] ^= np.uint64(1)
    bits.compare(answer, expected)
    assert [each[1:3] for each in bits.collect()[0]] == [(2, 40_000)] and not (~answer).any()


def test_many_flipped_bits_are_given_as_a_mask():
    assert flipped_bits(0b1100, 0b0101) == "bits 0, 3 flipped"
    assert flipped_bits(0xFFF0, 0) == "12 bits flipped (0xfff0)"


def always_flips(a, b, out):
    np.matmul(a, b, out=out).view(f"u{out.itemsize}")[15, 31] ^= 1


def stuck_low_bit(a, b, out):
    np.matmul(a, b, out=out).view(f"u{out.itemsize}")[2] &= 256**out.itemsize - 2


def drops_a_term(a, b, out):
    np.matmul(a[:, :-1], b[:-1], out=out)


def rounds_its_operands(a, b, out):
    np.matmul(*(x.astype("f2").astype(x.dtype) for x in (a / 1024, b / 1024)), out=out)
    out *= 1024**2


def writes_nothing(a, b, out):
    pass


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "gemm", [always_flips, stuck_low_bit, drops_a_term, rounds_its_operands, writes_nothing]
)
def test_a_fault_that_always_repeats(gemm, dtype):
    found = products(gemm, dtype, calls=120)
    assert 0 < found.wrong <= found.exact
    assert all("the exact answer" in words for _, words in found.faults)


def test_a_fault_on_random_data_names_the_right_value():
    calls, right = itertools.count(), []

    def gemm(a, b, out):
        np.matmul(a, b, out=out)
        if next(calls) == 1:
            right.append(float(out[0, 1]))
            out[0, 1:3] = np.nan

    ((_, words),) = products(gemm).faults
    assert words.startswith(f"C[0, 1] is nan, not {right[0]}: ")
    assert words.endswith("other products of the same inputs in 2 elements")


def burned(function, seconds, **options):
    """One step of a function of (a, b, out), after the step that sets it up."""
    operator = Operator.of(all_backends()["numpy"], function, **options)
    test = ProductTest(CASE, "", operator, ArrayFactory(CPU), HostBits(int))
    test.run(0)
    return test.run(seconds)[0]


def test_a_wrong_first_product_is_outvoted_though_another_is_wrong_too():
    like, other = Mismatch(0, 1, 7, 2, 3), Mismatch(2, 2, 7, 2, 3)
    found = [other if n == 2 else like._replace(comparison=n) for n in range(1, 9)]
    assert _by_majority(found, 9) == (2, [Mismatch(0, 1, 7, 3, 2)])
    scattered = [like._replace(comparison=n, word=n) for n in range(1, 9)]
    assert _by_majority(scattered, 9) == (8, scattered)


def test_products_that_all_differ_in_every_element_are_no_majority():
    garbage = [Mismatch(n, 512, 0, n, 99) for n in range(1, 9)]
    assert _by_majority(garbage, 9) == (8, garbage)
    others = [garbage[0], *(each._replace(got=7) for each in garbage[1:])]
    assert _by_majority(others, 9) == (2, [Mismatch(0, 512, 0, 99, 7)])
    any_example = [each._replace(word=each.comparison) for each in garbage]  # as a GPU gives
    assert _by_majority(any_example, 9)[0] == 1


def test_a_returned_array_that_holds_an_earlier_answer():
    """As when PyTorch reuses the memory, and a kernel skips a row. Call 7 repeats call 6."""
    calls, kept = itertools.count(), np.empty((16, 32), "f4")

    def gemm(a, b, _out):
        first = next(calls) == 7
        kept[first:] = (a @ b)[first:]
        return kept

    assert burned(gemm, 0, returns_answer=True).wrong == 1


def test_a_read_only_or_strided_answer_is_no_fault():
    for change in (np.asfortranarray, lambda c: np.broadcast_to(c, c.shape)):
        assert not burned(lambda a, b, _, f=change: f(a @ b), 0, returns_answer=True).wrong


def test_a_round_ends_early_on_a_device_that_has_become_slow(monkeypatch):
    calls = itertools.count()

    def gemm(a, b, out):
        clock[0] += 1e-3 if next(calls) < 4 else 1
        np.matmul(a, b, out=out)

    clock = [0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(ProductTest, "_count", lambda test, left: 1000 if left else 3)
    assert burned(gemm, 1).calls == 2 + 3


@pytest.mark.parametrize("dtype", MODES)
def test_exact_answers_are_exact_in_any_order_and_fill_the_last_bit(dtype):
    random, operand, answer = np.random.default_rng(1), *map(numpy_dtype, DTYPES[dtype])
    last_bits = 0
    for _ in range(25):
        a, b, c = exact_product(dtype, 2048, random)
        assert (a.dtype, b.dtype, c.dtype) == (operand, operand, answer)
        row, column = random.integers(ROWS, size=2)
        terms = a[row].astype(float) * b[column].astype(float)
        assert sum(map(Fraction, terms[terms != 0])) == Fraction(float(c[row, column]))
        for partial in (np.cumsum(np.sort(terms)), np.cumsum(np.sort(terms)[::-1])):
            assert (partial.astype(answer).astype(float) == partial).all()
        if dtype == "tf32":
            assert not (np.vstack([a, b]).view("u4") % 2**13).any()
        last_bits += (np.ascontiguousarray(c).view(f"u{c.itemsize}") & 1).sum()
    assert last_bits


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16", "float8"])
def test_random_operands_toggle_every_bit_of_the_mantissa_and_stay_finite(dtype):
    array = np.empty(4096, numpy_dtype(dtype))
    HostBits(int).randomize(array, 1, *random_bits(dtype))
    sizes = abs(array.astype(float))
    assert 1 / 8 <= sizes.min() < 0.15 and 1.8 < sizes.max() < 2
    changing = functools.reduce(np.bitwise_or, words_of(array) ^ words_of(array)[0])
    assert changing == random_bits(dtype)[0]


@pytest.fixture
def tested(monkeypatch):
    """Makes a memory test of 1 MiB blocks, on a machine with 8 MiB free."""
    free = [2**23]
    monkeypatch.setitem(memory._BLOCK_BYTES, "cpu", 2**20)
    monkeypatch.setattr(memory.cpu, "free_memory", lambda: free[0])
    return lambda **amount: (
        MemoryTest(Amount(**amount), 0, ArrayFactory(CPU), HostBits(int)),
        free,
    )


def test_a_flipped_bit_in_memory(tested):
    test, _ = tested(size=2_500_000)
    assert (test.bytes, test.run(0)[0].wrong) == (2_500_000, 0)
    test.blocks[1][40_000] ^= np.uint64(1 << 37)
    ((_, words),) = test.run(0)[0].faults
    assert f"offset {2**20 + 8 * 40_000:#x} " in words and ": bit 37 flipped" in words
    assert test.run(0)[0].wrong == 0


@pytest.mark.parametrize("stuck", [0, 2**64 - 1])
def test_two_passes_find_a_bit_stuck_at_either_value(tested, stuck):
    test, wrong = tested()[0], 0
    for _ in range(2):
        test.blocks[0][9] = int(test.blocks[0][9]) & ~4 | stuck & 4
        wrong += test.run(0)[0].wrong
    assert wrong == 1


def test_two_addresses_that_share_a_cell(tested):
    test, _ = tested()
    assert len(np.unique(np.concatenate(test.blocks))) == test.bytes // 8
    test.blocks[1] = test.blocks[0]
    assert test.run(0)[0].wrong
    assert len({Pattern.of_pass(number) for number in range(100)}) == 100


def test_the_hosts_memory_is_never_exhausted(tested):
    assert [tested(**each)[0].bytes for each in ({}, {"share": 0.5})] == [2**21, 2**22]
    test, free = tested(size=2**40)
    assert math.isclose(test.bytes, 0.8 * 2**23, rel_tol=1e-4)
    free[0] = 2**19  # another program has taken the rest
    with pytest.raises(flopwatch.FlopwatchError, match="too little memory"):
        test.run(0)
    assert test.bytes == 0


# ---- Through the command


@pytest.fixture
def burn(cli, tmp_path):
    (tmp_path / "planted.py").write_text(PLANTED)
    return lambda name, *more: cli("burn", *SMALL, "--backend", f"planted:{name}", *more)


def test_a_late_fault_in_one_mode_fails_the_device_and_opens_every_report(burn, cli, tmp_path):
    done = burn("late_in_float64", "--duration", "0.5s", "--dtype", "float64,float32")
    assert done.returncode == 1
    first = " ".join(done.stdout.partition("\n\n")[0].split())
    assert re.match(r"FAIL: cpu .* Failed: float64 products\. The GEMM was planted:late_in", first)
    assert re.search(r"float32 products +pass", done.stdout)
    fault = r"float64 products: at \d\.\d s, C\[7, 9\] is \S+, not \S+: bit 0 flipped"
    assert re.search(fault, done.stdout)
    run = flopwatch.load(tmp_path / "r.json")
    assert [(r.kind, r.status) for r in run] == [("burn", s) for s in ("failed", "ok", "ok")]
    assert cli("report", "r.json").stdout == done.stdout

    page = cli("report", "r.json", "--format", "html").stdout.partition("<body>")[2]
    order = ['"bad">FAIL: 1 of 1 device', "C[7, 9]", "<h2>Sustained rates", "<h2>Over time", "<svg"]
    assert sorted(order, key=page.index) == order
    fleet = cli("fleet", "report", "r.json")
    assert fleet.returncode == 1 and "C[7, 9]" in fleet.stdout
    assert "1 device with wrong answers. Burn: 0 PASS, 1 FAIL." in fleet.stdout


def test_ctrl_c_gives_the_verdict_so_far(burn, tmp_path):
    words = ["burn", *map(str, SMALL), "--backend", "planted:sound", "--dtype", "float32"]
    command, path = [sys.executable, "-m", "flopwatch", *words], tmp_path / "r.json"
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
        deadline = time.monotonic() + 100
        while time.monotonic() < deadline and not (path.exists() and flopwatch.load(path)[0].ok):
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        text = process.communicate(timeout=60)[0]
    assert process.returncode == 130
    assert text.startswith("PASS so far (unfinished): cpu")
    assert json.loads(path.read_text())["unfinished"]

    run = flopwatch.load(path)
    run.machine["objections"] = ["--expect-gpus 8, but there are 7."]
    page = burn_page([Source("", run)])
    assert "The machine is not as it should be.</h1>" in page, "with no PASS in the headline"


def test_a_function_that_cannot_run_is_no_pass(burn):
    done = burn("refuses", "--dtype", "float32")
    assert (done.returncode, done.stdout[:10]) == (2, "NOT TESTED")
    assert "nothing could run on cpu" in done.stderr and "TypeError: <b>no</b>" in done.stderr


def test_a_function_that_does_not_load_leaves_an_earlier_file(cli, tmp_path):
    (tmp_path / "r.json").write_text("{}")
    done = cli("burn", *SMALL, "--backend", "absent:gemm")
    assert (done.returncode, done.stdout) == (2, "") and "does not load" in done.stderr
    assert (tmp_path / "r.json").read_text() == "{}"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("burn --duration soon", "write 90s, 5m or 8h"),
        ("burn --memory 200", "'200' is too small"),
        ("burn --memory 1e30", "'1e30' is too large"),
        ("burn --memory 150%", "100% at most"),
        ("burn --device cpu --backend jax", "or module:function"),
        ("fleet run burn --sustain 5 --nodes a --out f", "--sustain=5.0 is no part of a burn"),
        ("fleet run gemm --duration 5m --nodes a --out f", "write `fleet run burn`"),
    ],
)
def test_bad_options(words, message):
    with pytest.raises(flopwatch.InputError, match=message):
        app(words.split(), standalone_mode=False)


def test_fleet_run_burns_each_node_and_allows_it_the_time(monkeypatch, tmp_path):
    def launch(folder, request):
        commands.append(request.sbatch["time"])
        node.measure_node([*request.node_arguments("a", 8), *request.arguments], [], folder)
        raise flopwatch.InputError("enough")

    commands = []
    monkeypatch.setattr(launcher, "Launcher", launch)
    monkeypatch.setattr(subprocess, "call", lambda command: commands.extend(command[3:]) or 1)
    with pytest.raises(flopwatch.InputError, match="enough"):
        words = "fleet run burn --duration 2h --device cuda --nodes a --out"
        app([*words.split(), str(tmp_path)], standalone_mode=False)
    assert commands == [130, "burn", "--expect-gpus=8", "--device=cuda", "--duration=2h"]
