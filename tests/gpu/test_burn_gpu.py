"""The burn on a real card: it passes, and planted faults are named."""

import re

import pytest

import flopwatch
from flopwatch.analysis.burn import burn_verdicts
from flopwatch.burn.gpu import GpuBits
from flopwatch.burn.memory import Amount, MemoryTest
from flopwatch.burn.modes import case_of, modes_of
from flopwatch.burn.products import ProductTest
from flopwatch.checking.arrays import ArrayFactory
from flopwatch.devices.device import Device
from flopwatch.runner.workload import Operator
from flopwatch.workloads import gemm

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu
GPU = Device.cuda(0)


def test_a_sound_card_passes_in_every_mode(cli, tmp_path):
    torch.cuda.empty_cache()
    done = cli("burn", "--device", GPU, "--duration", 4, "--out", "r.json")
    print(done.stdout)
    (verdict,) = burn_verdicts(flopwatch.load(tmp_path / "r.json"))
    assert (done.returncode, verdict.word) == (0, "PASS")
    assert [result.status for result in verdict.results] == ["ok"] * (len(modes_of(GPU)) + 1)
    assert int(re.search(r"(\d+)% of what was free", done.stdout)[1]) >= 90


@pytest.mark.parametrize("wrong_calls", [{0}, {1}, {3}, {0, 1, 2, 3}])
def test_a_flipped_low_bit_is_named(wrong_calls):
    """One exact product comes first, and then three of random data."""
    factory, case, calls = ArrayFactory(GPU), case_of("float16", GPU, 1), iter(range(4))

    def multiply(a, b, out):
        answer = a @ b
        answer.view(torch.int16)[1003, 77] ^= int(next(calls) in wrong_calls)
        return answer

    library = gemm.WORKLOAD.build("torch", case, GPU).library
    operator = Operator.of(library, multiply, returns_answer=True)
    found, _ = ProductTest(case, "", operator, factory, GpuBits(factory)).run(0)
    ((_, words),) = found.faults
    assert re.fullmatch(r"C\[1003, 77\] .*: bit 0 flipped; .* in 1 element", words)


def test_a_flipped_bit_in_memory_is_named():
    factory = ArrayFactory(GPU)
    test = MemoryTest(Amount(size=2**30 + 2**20), 0, factory, GpuBits(factory))
    assert test.run(0)[0].wrong == 0
    test.blocks[1][5] ^= 1 << 37
    ((_, words),) = test.run(0)[0].faults
    assert f"offset {2**30 + 40:#x} " in words and "bit 37 flipped" in words
    assert test.run(0)[0].wrong == 0
    test.blocks.clear()
    factory.release_memory()
