"""`flopwatch judge` on a GPU, where PyTorch's convolutions use TF32 by default."""

import dataclasses
import os
from unittest import mock

import pytest

import flopwatch
from flopwatch.analysis.judging import judged
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import gpu
from flopwatch.judge.pairing import Pair
from flopwatch.judge.planning import plan_solutions
from flopwatch.runner.worker import Heartbeat

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

PROBLEM = """
import torch

class Model(torch.nn.Conv2d):
    pass

def get_inputs():
    return [torch.rand(16, 64, 32, 32)]

def get_init_inputs():
    return [64, 64, 3]
"""
RELU = """
import torch

class Model(torch.nn.ReLU):
    pass

def get_inputs():
    return [torch.rand(100_003)]

def get_init_inputs():
    return []
"""
IN_TRITON = """
import triton
import triton.language as tl

@triton.jit
def relu(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.maximum(tl.load(x + i, i < n, 0), 0), i < n)

class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        relu[(triton.cdiv(len(x), 1024),)](x, y, len(x), 1024)
        return y
"""
# It leaves out PyTorch's headers, which take a minute to compile.
IN_CUDA = """
import ctypes
from torch.utils.cpp_extension import load_inline

SOURCE = '''
__global__ void kernel(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = fmaxf(x[i], 0);
}
extern "C" void relu(const float* x, float* y, int n) { kernel<<<n / 256 + 1, 256>>>(x, y, n); }
'''
built = load_inline("relu", "", SOURCE, is_python_module=False, no_implicit_headers=True)
relu = ctypes.CDLL(built).relu

class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = torch.empty_like(x)
        relu(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()), len(x))
        return y
"""


@pytest.fixture
def judge(tmp_path, monkeypatch):
    """Judges a solution to `RELU` in this process, since a worker takes seconds to start."""
    monkeypatch.syspath_prepend(tmp_path)  # and put the path back

    def run(text):
        pair = Pair(tmp_path / "p.py", tmp_path / "s.py", "s.py")
        pair.problem.write_text(RELU)
        pair.solution.write_text(text)
        options = {"dtype": None, "compiled": False, "threads": None, "budget": 0.01, "timeout": 60}
        (job,) = plan_solutions([pair], Device.cuda(0), **options)
        with mock.patch.dict(os.environ), torch.enable_grad():
            results = dataclasses.replace(job, builds=str(tmp_path)).run(Heartbeat())
        return judged([*results.values()])[0]

    return run


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        ("", "", None),
        ("0), 0), i < n", "0), -1e9), i < n", "with the inputs negated"),
        ("0), i < n", "0), i < n + 2", "2 elements past the end of an array that it allocated"),
    ],
)
def test_a_solution_in_triton(judge, right, wrong, words):
    pytest.importorskip("triton")
    solution = judge(IN_TRITON.replace(right, wrong)).solution
    assert words in solution.reason if words else solution.reason is None


def test_a_solution_in_cuda(judge):
    if not pytest.importorskip("torch.utils.cpp_extension").CUDA_HOME:
        pytest.skip("needs the CUDA toolkit")
    entry = judge(IN_CUDA)
    assert (entry.solution.reason, entry.solution.device) == (None, "cuda:0")


def test_a_convolution_passes_against_itself_and_its_tf32_is_labelled(cli, tmp_path):
    (tmp_path / "p.py").write_text(PROBLEM)
    done = cli("judge", "p.py", "p.py", "--no-compile", "--budget", 0.05, "--out", "r.json")
    assert done.returncode == 0, done.stdout
    eager = flopwatch.load(tmp_path / "r.json")["eager"]
    assert eager.device == "cuda:0"
    labelled = "low-precision" in {warning.code for warning in eager.warnings}
    assert labelled == (gpu(0).capability >= (8, 0))
