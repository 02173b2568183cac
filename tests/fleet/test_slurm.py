"""A real Slurm with three nodes on this machine.

It lives in network and process namespaces of its own: it has only loopback, and when its first
process ends, so does every other. Its GPUs are stand-ins that Slurm schedules and CUDA cannot see.
"""

import csv
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from flopwatch.fleet.hosts import expand_hosts
from flopwatch.results.run import load

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
TOOLS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "ip", "unshare", "nsenter")
UNSHARE = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
CONFIG = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.sock
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
SlurmctldLogFile={home}/controller.log
SlurmdLogFile={home}/%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
CommunicationParameters=EnableIPv6,NoInAddrAny,NoCtldInAddrAny
GresTypes=gpu
NodeName=DEFAULT CPUs=2 RealMemory=1000 Gres=gpu:2
NodeName=n[1-3] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[17001-17003]
PartitionName=main Nodes=ALL Default=YES State=UP
"""
START = """
set -e
ip link set lo up
mkdir state n1 n2 n3
mknod gpu0 c 1 3
mknod gpu1 c 1 3
mungekey --create --keyfile=$PWD/munge.key
munged --foreground --socket=$PWD/munge.sock --key-file=$PWD/munge.key \
    --pid-file=$PWD/munge.pid --seed-file=$PWD/munge.seed &
until [ -S munge.sock ]; do kill -0 $!; sleep 0.05; done
slurmctld -D &
for node in n1 n2 n3; do slurmd -D -N $node & done
echo started
read -r _
"""
CRASH = """
import os, signal

def gemm(a, b):
    if os.environ["SLURMD_NODENAME"] == "n2":
        os.kill(os.getppid(), signal.SIGKILL)
    return a @ b
"""
FLIP = """
import os

def gemm(a, b):
    c = a @ b
    c.view("u4")[3, 5] ^= os.environ["SLURMD_NODENAME"] == "n2"
    return c
"""
# The nodes share two cores, so their times mean nothing.
QUICK = ["gemm", "--shapes=16", "--budget=0.005", "--tolerance=99.9%", "--format=csv"]
OUT = "my results"


def obstacle():
    if absent := [tool for tool in TOOLS if not shutil.which(tool, path=PATH)]:
        return (
            f"needs Slurm, and {absent[0]} is missing: "
            "apt-get install slurmctld slurmd slurm-client munge iproute2"
        )
    if not importlib.util.find_spec("submitit"):
        return "needs submitit: pip install submitit"
    if os.geteuid():
        return "needs root, to start Slurm's daemons"
    trial = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True, check=False)
    return f"needs namespaces for Slurm: {trial.stderr}" if trial.returncode else None


def until(condition):
    end = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.1)


class Cluster:
    def __init__(self, pid, environment):
        self.enter, self.environment = ["nsenter", f"--target={pid}", "--net"], environment

    def ask(self, *words):
        return subprocess.check_output([*self.enter, *words], env=self.environment, text=True)

    def set(self, node, *settings):
        self.ask("scontrol", "update", f"nodename={node}", *settings)

    def idle(self):
        return self.ask("sinfo", "-hN", "-o%T").split() == ["idle"] * 3

    def queue(self, *words):
        return sorted(self.ask("squeue", "-h", "-o%n %T", *words).splitlines())

    def start(self, folder, *words):
        return subprocess.Popen(
            [*self.enter, sys.executable, "-m", "flopwatch", "fleet", *words],
            cwd=folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def fleet(self, folder, *words):
        """The exit status, the hosts that were measured, and the missing ones with the reason."""
        process = self.start(folder, *words)
        output, messages = process.communicate(timeout=240)
        assert process.returncode in (0, 1), messages
        assert "Traceback" not in messages, messages
        rows = list(csv.DictReader(output.splitlines()))
        missing = {row["host"]: row["detail"] for row in rows if row["finding"] == "missing"}
        return process.returncode, {row["host"] for row in rows if row["device"]}, missing


@pytest.fixture(scope="module")
def daemons():
    if reason := obstacle():
        (pytest.fail if os.environ.get("REQUIRE_SLURM") else pytest.skip)(reason)
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as log:
        home = Path(name)
        home.chmod(0o755)  # munged insists
        (home / "slurm.conf").write_text(CONFIG.format(home=home))
        (home / "gres.conf").write_text(f"Name=gpu File={home}/gpu[0-1]\n")
        environment = os.environ | {"PATH": PATH, "SLURM_CONF": str(home / "slurm.conf")}
        with subprocess.Popen(
            [*UNSHARE, "bash", "-c", START],
            cwd=home,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as first:  # leaving closes its input, which ends it
            assert first.stdout.readline() == "started\n", (log.seek(0), log.read())
            yield Cluster(first.pid, environment)


@pytest.fixture
def cluster(daemons):
    until(daemons.idle)
    yield daemons
    daemons.ask("scancel", "--user=root")


def test_a_node_is_down_and_a_second_run_does_only_that_one(cluster, tmp_path):
    line = ["run", *QUICK, "--backend=numpy", "--device=cpu", "--partition=main", "--out", OUT]
    cluster.set("n2", "state=down", "reason=bad fan")
    try:
        outcome = cluster.fleet(tmp_path, *line)
    finally:
        cluster.set("n2", "state=resume")
    assert outcome == (1, {"n1", "n3"}, {"n2": "the node is down (bad fan)"})
    assert cluster.fleet(tmp_path, "report", OUT, *QUICK[-2:]) == outcome
    files = {path: path.stat().st_mtime_ns for path in (tmp_path / OUT).glob("*.json")}
    assert sorted(load(path).machine["node"] for path in files) == ["n1", "n3"]
    assert all(load(path)[0].params["m"] == 16 for path in files)

    assert cluster.fleet(tmp_path, *line) == (0, {"n1", "n2", "n3"}, {})
    assert files == {path: path.stat().st_mtime_ns for path in files}
    assert len(list((tmp_path / OUT).glob("slurm/*_submission.sh"))) == 3

    changed = cluster.start(tmp_path, *line, "--dtype=float64")
    assert "give the same options" in changed.communicate()[1]
    assert changed.returncode == 2


def test_a_crash_a_drained_node_a_stranger_and_lost_gpus_are_each_named(cluster, tmp_path):
    (tmp_path / "crash.py").write_text(CRASH)
    line = ["run", *QUICK, "--backend=numpy,crash:gemm", "--nodes=n[1-4]", "--out", OUT]
    cluster.set("n3", "state=drain", "reason=repair")
    try:
        status, measured, missing = cluster.fleet(tmp_path, *line)
    finally:
        cluster.set("n3", "state=resume")
    assert (status, measured) == (1, {"n1"})
    assert "--expect-gpus 2, but there are" in missing.pop("n1")
    assert missing == {
        "n2": "its job ended as FAILED: the run died: Killed",
        "n3": "the node is drained (repair)",
        "n4": "Slurm has no such node",
    }


def test_the_deadline_and_ctrl_c_cancel_our_jobs_and_no_others(cluster, tmp_path):
    cluster.ask("sbatch", "-w", "n1", "--exclusive", "-o/dev/null", "--wrap=sleep 600")
    until(lambda: cluster.queue() == ["n1 RUNNING"])
    line = ["run", *QUICK, "--device=cpu", "--nodes=n1", "--out", OUT]
    status, _, missing = cluster.fleet(tmp_path, *line, "--deadline=1s")
    assert (status, cluster.queue()) == (1, ["n1 RUNNING"])
    assert "had not started by the deadline" in missing["n1"]

    process = cluster.start(tmp_path, *line, "--nodes=n[1-2]", "--sustain=600", "--backend=numpy")
    until(lambda: cluster.queue() == ["n1 PENDING", "n1 RUNNING", "n2 RUNNING"])
    process.send_signal(signal.SIGINT)
    assert "cancelled" in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert cluster.queue("--states=PENDING,RUNNING") == ["n1 RUNNING"]


def test_a_burn_names_the_node_that_flips_a_bit(cluster, tmp_path):
    (tmp_path / "flip.py").write_text(FLIP)
    line = "run burn --duration=0.3s --memory=8M --threads=1 --device=cpu --dtype=float32"
    line += " --backend=flip:gemm --nodes=n[1-2] --tolerance=99.9% --out=burn"
    process = cluster.start(tmp_path, *line.split())
    output, messages = process.communicate(timeout=240)
    assert process.returncode == 1, messages
    assert "Burn: 1 PASS, 1 FAIL." in " ".join(output.split())
    assert re.search(r"n2 .*C\[3, 5\]", output, re.DOTALL)


@pytest.mark.parametrize("text", ["gpu[08-11,7],x", "r[1-2]n[001-002]", "a[9-10],b1"])
def test_host_ranges_mean_what_they_mean_to_slurm(daemons, text):
    assert expand_hosts(text) == daemons.ask("scontrol", "show", "hostnames", text).split()
