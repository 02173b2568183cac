"""Collectives, with real Gloo ranks on loopback."""

import os
import socket
import subprocess
import sys

import psutil
import pytest
from support import cases

import flopwatch
from flopwatch.cli.launchers import rank_variables
from flopwatch.devices.device import Device
from flopwatch.runner import planning
from flopwatch.runner.array_harness import Settings
from flopwatch.runner.axes import call_by_name
from flopwatch.workloads import all_workloads
from flopwatch.workloads.collective import WORKLOAD

pytest.importorskip("torch")
BRIEF = ["run", "collective", "--device", "cpu", "--budget", "0.02", "--out", "r.json"]
# Rank 1 is faulty, but only on arrays of 2,400 elements.
PLANTED = """
import os, time

if os.environ.get("RANK", os.environ.get("SLURM_PROCID")) == "1":
    import torch.distributed as calls

    open("pid", "w").write(str(os.getpid()))

    def plant(name, fault):
        right = getattr(calls, name)

        def call(*tensors, **options):
            if max(map(len, tensors)) == 2400:
                fault(*tensors)
            return right(*tensors, **options)

        setattr(calls, name, call)

    plant("all_reduce", lambda out: time.sleep(0.03))
    for name in {"all_gather_single", "all_gather_into_tensor"} & {*dir(calls)}:
        plant(name, lambda out, given: given[5:6].add_(1))
    plant("all_to_all_single", lambda out, given: os._exit(9))
"""


@pytest.fixture
def planted(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(PLANTED)
    path = [str(tmp_path / "site"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(path), "GLOO_SOCKET_IFNAME": "lo"}


def test_three_ranks_of_which_one_is_slow_then_wrong_and_then_dies(cli, tmp_path, planted):
    done = cli(*BRIEF, "--size", "4800,9600", "--axis", "ranks=3", **planted)
    results = flopwatch.load(tmp_path / "r.json").results
    sound, (slow, wrong, _, dead) = results[::2], results[1::2]
    assert done.returncode == 1
    assert [result.error for result in sound] == [0] * 4
    factors = [4 / 3, 2 / 3, 2 / 3, 2 / 3]
    assert [r.rate * r.seconds / 4800 for r in sound] == pytest.approx(factors)
    assert slow.slowest_rank["rank"] == 1 and slow.seconds >= 0.03 and " 1, by " in done.stdout
    assert wrong.reason.startswith("on rank 0, wrong answer: element 805 is ")
    assert "rank 1 exited with status 9" in dead.reason
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_under_srun_only_rank_0_reports_and_a_lost_rank_hangs_nobody(tmp_path, planted):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    step = {"JOB_ID": 1, "STEP_ID": 0, "STEP_NUM_TASKS": 2, "STEP_NUM_NODES": 1}
    words = [*BRIEF, "--size", "4800,9600,4000", "--axis", "operation=all-to-all"]

    def start(rank):
        slurm = step | {"STEP_NODELIST": "localhost", "PROCID": rank, "LOCALID": rank}
        variables = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
        variables |= planted | {"MASTER_PORT": str(port)}
        command, environment = [sys.executable, "-m", "flopwatch", *words], os.environ | variables
        return subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE)

    ranks = [start(0), start(1)]
    try:
        printed = [rank.communicate(timeout=150)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [1, 9]
    assert b"collective on cpu" in printed[0] and not printed[1]
    sound, dead, later = flopwatch.load(tmp_path / "r.json")
    assert sound.ok and (sound.params["ranks"], sound.params["nodes"]) == (2, 1)
    assert "rank 1 did not answer" in dead.reason and "lost in an earlier case" in later.reason


def test_launchers_variables():
    slurm = {"JOB_ID": "7", "STEP_ID": "1", "STEP_NUM_TASKS": "16", "STEP_NUM_NODES": "2"}
    slurm |= {"STEP_NODELIST": "gpu[08-09]", "PROCID": "9", "LOCALID": "1"}
    variables, nodes = rank_variables({f"SLURM_{name}": value for name, value in slurm.items()})
    assert ([*variables.values()], nodes) == (["9", "16", "1", "gpu08", "20218"], 2)
    assert rank_variables(variables | {"LOCAL_WORLD_SIZE": "8"}) == (variables, 2)
    assert rank_variables({"SLURM_NTASKS": "16", "SLURM_PROCID": "0"}) is None
    with pytest.raises(flopwatch.InputError, match="WORLD_SIZE is 2"):
        rank_variables(variables | {"WORLD_SIZE": "2"})


@pytest.mark.parametrize(
    ("devices", "groups"),
    [("cpu", []), ("cuda:0 cpu", []), ("cuda:1 cuda:3 cpu", [("cuda:1", "1,3", 2)])],
)
def test_it_is_in_the_check_up_only_with_several_gpus(monkeypatch, devices, groups):
    monkeypatch.setattr(planning, "select_devices", lambda text: [*map(Device, text.split())])
    catalog = {name: all_workloads()[name] for name in ("collective", "pow")}
    options = {"backends": None, "axes": {}, "settings": Settings(), "tell": print}
    jobs = planning.plan_jobs(lambda: catalog, [], devices=devices, **options)
    own = [job for job in jobs if job.workload == "collective"]
    assert [*{(job.device, job.case["gpus"], job.case["ranks"]) for job in own}] == groups
    assert all(job.needs_every_gpu for job in own)


def test_the_rate_counts_the_bytes_that_are_really_sent():
    (case,) = cases(WORKLOAD, operation="all-gather", size=1000, ranks=3)
    (given,), (out,) = call_by_name(WORKLOAD.arrays, case)
    assert (given.nbytes, out.nbytes) == (320, 960)
    assert call_by_name(WORKLOAD.work, case).amount == (640, "B/s")
    assert call_by_name(WORKLOAD.work, case | {"ranks": 1}).amount is None
