"""The GPU's kernels build. On the CPU, with threads in turn, they agree with the host's code."""

import contextlib
import ctypes
import re
import shutil
import subprocess
import types

import numpy as np
import pytest

from flopwatch.burn import gpu
from flopwatch.burn.bits import Pattern, Rewrite
from flopwatch.burn.host import HostBits
from flopwatch.burn.modes import random_bits
from flopwatch.devices.device import Device
from flopwatch.kernels import nvrtc

AS_CPP = """
#define __device__
#define __global__
#define __forceinline__ inline
struct { unsigned x; } blockIdx, threadIdx, blockDim{4}, gridDim{3};
struct ulonglong2 { unsigned long long x, y; };
template <class T> T atomicAdd(T* to, T more) { return (*to += more) - more; }
extern "C" void become(unsigned thread) { blockIdx.x = thread / 4, threadIdx.x = thread % 4; }
"""


@pytest.mark.parametrize("target", ["sm_75", "sm_90a", "sm_120"])
def test_they_build(target):
    pytest.importorskip("cuda.core")
    cubin, report = nvrtc.compile_source(gpu.SOURCE, target)
    assert cubin.startswith(b"\x7fELF") and not re.search(r"warning|[1-9]\d* bytes spill", report)


class Array(np.ndarray):
    """Has its address where a CuPy array has."""

    data = property(lambda self: types.SimpleNamespace(ptr=self.ctypes.data))


@pytest.fixture
def on_gpu(monkeypatch, tmp_path):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    command = ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "burn.so"]
    subprocess.run(command, input=AS_CPP + gpu.SOURCE.text(), text=True, check=True)
    library = ctypes.CDLL(tmp_path / "burn.so")

    def launch(function, grid, threads, arguments):
        return lambda stream: [(library.become(i), function(*arguments)) for i in range(12)]

    fake = types.SimpleNamespace
    monkeypatch.setattr(gpu, "load", lambda source, name, index: library[name])
    monkeypatch.setattr(gpu, "Launch", launch)
    monkeypatch.setattr(gpu, "gpu", lambda index: fake(sms=1))
    monkeypatch.setattr(gpu, "cuda", fake(using=contextlib.nullcontext, synchronize=int))
    events = fake(Event=lambda: fake(record=int), get_elapsed_time=lambda start, end: 2.0)
    cupy = fake(zeros=lambda *how: np.zeros(*how).view(Array), cuda=events)
    return gpu.GpuBits(fake(xp=cupy, device=Device.cuda(0)))


def test_they_find_what_the_host_finds(on_gpu):
    def exercise(bits):
        expected = np.arange(400, dtype="i2").view(Array)
        for wrong in ([], [333, 334], [0]):
            answer = expected.copy()
            answer[wrong] ^= 5
            bits.compare(answer, expected)
            assert (answer == -1).all()
        found, block = bits.collect()[0], np.zeros(70, "u8").view(Array)
        patterns = [None, *(Pattern.of_pass(number).after(2**40) for number in range(3))]
        for number in range(3):
            bits.rewrite([Rewrite(block, *patterns[number : number + 2])])
            block[69] ^= np.uint64(number << 50)
        return found, bits.collect()[0], block.tolist()

    products, memory, _ = own = exercise(on_gpu)
    assert [each[:3] for each in products + memory] == [(1, 2, 83), (2, 1, 0), (2, 1, 69)]
    assert own == exercise(HostBits(int))


def test_their_random_operands_are_sane(on_gpu):
    one, other = np.empty((2, 4096), "f4").view(Array)
    for seed, array in enumerate((one, other)):
        on_gpu.randomize(array, seed << 40, *random_bits("float32"))
    assert 1 / 8 <= abs(one).min() < abs(one).max() < 2 and abs(one.mean()) < 0.05
    assert len(np.unique([one, other])) > 8150
