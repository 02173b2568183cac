"""Jittor needs an environment of its own, so the tests that use it are run on request.

FLOPWATCH_JITTOR_PYTHON names a Python with Flopwatch and its jittor extra.
FLOPWATCH_JITTOR_NUMPY2_PYTHON names one with Flopwatch, Jittor 1.3.8.5 and NumPy 2.
"""

import json
import os
import subprocess

import pytest

SMALL = ["--backend", "jittor", "--device", "cpu", "--budget", "0.01", "--out", "r.json"]


def run_in(variable, folder, *words):
    if not (python := os.environ.get(variable)):
        pytest.skip(f"set {variable} to run it")
    command = [python, "-m", "flopwatch", "run", *words, *SMALL, "--timeout", "1200"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return done, json.loads((folder / "r.json").read_text())


def test_jittor_gives_right_answers(tmp_path):
    words = "gemm memory mlp --shapes 33x20x70:NT,33x20x70:TN --size 100003"
    done, run = run_in("FLOPWATCH_JITTOR_PYTHON", tmp_path, *words.split())
    eager = [r for r in run["results"] if r["params"].get("mode") != "compiled"]
    assert [r["status"] for r in eager] == ["ok"] * 10, done.stdout
    assert run["machine"]["builds"]["jittor"]["compiler"]
    assert len(done.stderr.splitlines()) < 3


def test_jittor_leaves_no_work_undone():
    if not (python := os.environ.get("FLOPWATCH_JITTOR_PYTHON")):
        pytest.skip("set FLOPWATCH_JITTOR_PYTHON to run it")
    script = """
import numpy as np
from flopwatch.devices.device import CPU
from flopwatch.workloads import gemm, memory, mlp
from flopwatch.backends.jittor import BACKEND as jittor
jittor.require(CPU)
a = jittor.upload(np.ones((8, 8), "f4"), CPU)
def pending(value):
    return value.location() == "none"
case = {"kernel": "add", "dtype": "float32"}
assert pending(a + a)
assert not pending(gemm.WORKLOAD.build("jittor", case, CPU).function(a, a, a))
assert not pending(memory.WORKLOAD.build("jittor", case, CPU).function(a, a, a))
assert not pending(mlp._jittor_layer(jittor.lib, a, a, a, False))
"""
    done = subprocess.run([python, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_garbage_under_numpy_2_fails_with_its_cause(tmp_path):
    done, run = run_in("FLOPWATCH_JITTOR_NUMPY2_PYTHON", tmp_path, "gemm", "--shapes", "32")
    (result,) = run["results"]
    assert (done.returncode, result["status"], result["rate"]) == (1, "failed", None)
    assert "NumPy below 2" in result["reason"]


def test_a_jittor_that_garbles_arrays_fails(cli, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/jittor.py").write_text(
        """
from unittest.mock import MagicMock
__version__ = "1.3.8.5"
Var, array, compiler = MagicMock, MagicMock(), MagicMock()
compiler.kernel_opt_flags = ""
def sync_all(): pass
array().stop_grad().__mul__().numpy.return_value = [0.0]
"""
    )
    done = cli("run", "gemm", "--shapes", 32, *SMALL, PYTHONPATH=str(tmp_path / "site"))
    (result,) = json.loads((tmp_path / "r.json").read_text())["results"]
    assert (done.returncode, result["status"]) == (1, "failed")
    assert "Jittor 1.3.8.5 garbles arrays under NumPy" in result["reason"]
