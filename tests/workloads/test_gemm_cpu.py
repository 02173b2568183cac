"""Our GEMM in the `gemm` workload, on the CPU."""

import json
import subprocess
import sys

import pytest

import flopwatch
from flopwatch.devices.device import CPU
from flopwatch.workloads import gemm

QUICK = ("run", "gemm", "--device", "cpu", "--budget", 0.005, "--out", "r.json")


def test_it_races_by_default_with_the_threads_asked_for(cli, tmp_path):
    assert gemm.WORKLOAD.implementations["flopwatch"].is_default({}, CPU)
    line = ("--shapes", "33x70x129:NT", "--backend", "flopwatch", "--threads", 1)
    assert cli(*QUICK, *line).returncode == 0
    ours = flopwatch.load(tmp_path / "r.json").results[0]
    assert (ours.backend, ours.status, ours.threads) == ("flopwatch", "ok", 1)


def test_its_dtypes_pass_the_check_and_others_are_skipped(cli, tmp_path):
    shapes, dtypes = "33x70x129:TN,1x70x129", "float64,float16,bfloat16,int32,int8"
    done = cli(*QUICK, "--shapes", shapes, "--dtype", dtypes, "--backend", "flopwatch")
    run = flopwatch.load(tmp_path / "r.json")
    assert done.returncode == 0
    assert [result.ok for result in run] == [True, True, True, True, False] * 2
    assert "our GEMM takes only" in done.stdout


def test_without_a_compiler_it_is_skipped_with_the_remedy(cli):
    done = cli(*QUICK, "--shapes", 8, "--backend", "flopwatch,numpy", CC="absent")
    assert done.returncode == 0
    assert "Skipped, flopwatch float32 8x8x8:NN: there is no C compiler; install" in done.stdout


@pytest.mark.parametrize("op", ["NN", "TT"])
def test_matmul_uses_the_variant_that_autotune_kept(cli, tmp_path, op):
    line = ("--shapes", f"40x50x60:{op}", "--backend", "flopwatch", "--autotune")
    assert cli(*QUICK, *line).returncode == 0
    *trials, final = flopwatch.load(tmp_path / "r.json")
    assert len(trials) > 1
    assert all(trial.ok for trial in trials)
    assert final.variant == min(trials, key=lambda trial: trial.seconds).variant
    order = "C" if op == "NN" else "F"
    code = f"""
import numpy as np
from flopwatch.kernels import choices, matmul
kept = choices.kept
choices.kept = lambda key: print(kept(key)) or kept(key)
matmul(*(np.ones(shape, "float32", "{order}") for shape in [(40, 60), (60, 50)]))
"""
    asked = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert asked.strip() == final.variant


def test_pimatmul_can_use_it(cli):
    done = cli("pimatmul", "--backend", "flopwatch", MATMUL_MATRIX_SIZE="32", MATMUL_REPS="2")
    assert json.loads(done.stdout)["@result"]["rate"] > 0
