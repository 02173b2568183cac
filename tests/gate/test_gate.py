"""The real command on small projects. Their clocks are scripted, so no verdict depends on speed."""

import contextlib
import csv
import os
import signal
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import psutil
import pytest

import flopwatch
from flopwatch.gate.sides import Request, describe_code, prepare_sides

LIBRARY = """
import os
now = 0.0
def clock(): return now
def spend(seconds):
    global now
    now += seconds
def steady(): spend(0.001)
def changed(): spend({cost})
def answer(x): return x + {step}
def fragile(): {fragile}
"""
OLD = LIBRARY.format(cost=0.001, step=1, fragile="pass")
NEW = LIBRARY.format(cost=0.0011, step=2, fragile="os.abort()") + "def added(): pass"
TESTS = """
import pytest, mine
from helper import ROUNDS
scripted = pytest.mark.benchmark(timer=mine.clock)

@pytest.fixture(autouse=True)
def log(request):
    with open(mine.os.environ["LOG"], "a") as file:
        print(request.node.name, hash("text"), file=file)

@scripted
def test_steady(benchmark): benchmark(mine.steady)
def test_crash(flopwatch): flopwatch.measure(mine.fragile, name="label")
@scripted
def test_changed(benchmark): benchmark(mine.changed)
@scripted
def test_pedantic(benchmark):
    calls = []
    benchmark.pedantic(mine.changed, setup=lambda: calls.append(1), rounds=ROUNDS, warmup_rounds=2)
    assert len(calls) == ROUNDS + 2
def test_added(benchmark): benchmark(mine.added)
def test_wrong(flopwatch): flopwatch.measure(mine.answer, (1,), reference=lambda x: x + 1)
def test_untimed(): assert False
"""
ONE_PAIR = ("--budget", 0.01)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def git(folder, *words):
    who = "-c", "user.name=test", "-c", "user.email=test@example.com"
    done = subprocess.run(["git", *who, *words], cwd=folder, capture_output=True, check=True)
    return done.stdout.decode().strip()


def commit(folder, files):
    write(folder, files)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "Change")
    return git(folder, "rev-parse", "HEAD")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def rows(done):
    assert done.stdout, done.stderr
    return {row["case"].split("::")[-1]: row for row in csv.DictReader(done.stdout.splitlines())}


def verdicts(done):
    return {case: row["verdict"] for case, row in rows(done).items()}


@pytest.fixture(autouse=True)
def outside(tmp_path_factory, monkeypatch):
    """A folder beside the project. The gate must leave nothing in its `tmp`."""
    folder = tmp_path_factory.mktemp("outside")
    (folder / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder / "tmp"))
    monkeypatch.setenv("LOG", str(folder / "log"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    yield folder
    assert [*(folder / "tmp").iterdir()] == []


def on_path(*folders):
    return os.pathsep.join([*map(str, folders), *filter(None, [os.environ.get("PYTHONPATH")])])


def test_a_pull_request(cli, tmp_path, outside):
    base = commit(tmp_path, {"src/mine.py": OLD, "tests/helper.py": "ROUNDS = 0"})
    settings = "[pytest]\naddopts = --benchmark-disable -x"
    write(tmp_path, {"src/mine.py": NEW, "tests/test_speed.py": TESTS, "pytest.ini": settings})
    write(tmp_path, {"tests/helper.py": "ROUNDS = 45"})
    git(tmp_path, "add", "pytest.ini")
    before = contents(tmp_path)

    words = "gate", "HEAD", "tests", "--format", "csv", "--out", outside / "out", "--budget", 250
    done = cli(*words, PYTHONPATH=on_path(tmp_path / "src"))  # as an editable install does

    assert contents(tmp_path) == before
    assert done.returncode == 1
    assert verdicts(done) == {
        "test_steady": "same",
        "test_crash/label": "began to fail",
        "test_changed": "slower",
        "test_pedantic": "slower",
        "test_added": "appeared",
        "test_wrong": "began to fail",
    }
    found = rows(done)
    assert float(found["test_changed"]["ratio"]) == pytest.approx(1.1)
    assert float(found["test_pedantic"]["ratio"]) == pytest.approx(1.1)
    assert "SIGABRT" in found["test_crash/label"]["remark"]
    assert "no attribute 'added'" in found["test_added"]["remark"]

    log = [line.split() for line in (outside / "log").read_text().splitlines()]
    hashes = [value for test, value in log if test == "test_steady"]
    assert hashes[::2] == hashes[1::2], "a pair shares its hash seed"
    assert len(set(hashes)) == 3, "a decided case stops"
    assert [test for test, _ in log].count("test_wrong") == 2

    files = outside / "out/old.json", outside / "out/new.json"
    again = cli("compare", *files, "--fail-above", "5%", "--format", "csv")
    assert (again.returncode, again.stdout) == (1, done.stdout)
    assert all(flopwatch.load(file).machine["libraries"] for file in files)
    assert [(run.commit, run.dirty) for run in map(flopwatch.load, files)] == [
        (base, False),
        (base, True),
    ]
    history = cli("report", outside / "out", "--format", "csv").stdout.splitlines()
    order = dict.fromkeys(row["file"] for row in csv.DictReader(history))
    assert [*order] == [*map(str, files)], "the base comes first"


def test_a_branch_that_is_behind_its_base_is_told_so(tmp_path):
    fork = commit(tmp_path, {"mine.py": "", "test_it.py": TIMED})
    later = commit(tmp_path, {"mine.py": "faster"})
    git(tmp_path, "checkout", fork)

    def notes(base):
        request = Request(base, ["test_it.py"])
        with contextlib.chdir(tmp_path), tempfile.TemporaryDirectory(dir=tmp_path.parent) as work:
            sides = prepare_sides(request, Path(work))
            return " ".join(describe_code(request, sides, [{Path("mine.py")}] * 2))

    assert f"use {fork[:12]} as the base" in notes(later)
    assert "lacks" not in notes(fork)


BENCHMARKS = """
import flopwatch, mine
add = flopwatch.Benchmark(
    "add",
    {"mine": mine.answer, "plain": lambda x: x + 1},
    axes={"n": [1, 2]},
    setup=lambda n: (n,),
    reference=lambda x: x + 1,
)
"""
FINDER = """
import importlib.util, sys
class Finder:
    def find_spec(name, path, target=None):
        return importlib.util.spec_from_file_location(name, {file!r}) if name == "mine" else None
sys.meta_path.insert(0, Finder)
"""


def test_a_built_project_with_a_benchmark_file_and_an_editable_finder(cli, tmp_path, outside):
    write(outside, {"base/lib/mine.in": OLD, "base/bench.py": ""})
    write(outside, {"site/sitecustomize.py": FINDER.format(file=str(tmp_path / "lib/mine.py"))})
    write(tmp_path, {"lib/mine.in": NEW, "lib/mine.py": "stale", "bench.py": BENCHMARKS})
    before = contents(tmp_path) | contents(outside / "base")
    words = "gate", outside / "base", "bench.py::add", "--build", "cp lib/mine.in lib/mine.py"
    done = cli(*words, *ONE_PAIR, "--out", outside / "out", PYTHONPATH=on_path(outside / "site"))
    assert contents(tmp_path) | contents(outside / "base") == before
    assert done.returncode == 1, done.stderr
    assert "2 began to fail" in done.stdout
    assert "differ in lib/mine.py" in done.stdout
    assert "Both sides had the working tree's bench.py" in done.stdout
    old, new = (flopwatch.load(outside / f"out/{side}.json") for side in ("old", "new"))
    assert all(result.ok for result in old)
    assert [r.pairs for r in old if r.backend == "plain"] == [r.pairs for r in new if r.ok]


def test_another_environment_and_a_hang(cli, tmp_path, outside):
    venv.create(outside / "env", symlinks=True)
    (packages,) = (outside / "env").glob("lib/*/site-packages")
    write(packages, {"dependency.py": "def work(): pass"})
    write(outside, {"site/dependency.py": "import time\ndef work(): time.sleep(600)"})
    tests = (
        "import sys\n"
        f"sys.path.append({str(outside / 'site')!r})\n"
        "import dependency\n"
        "def test_hang(benchmark): benchmark(dependency.work)\n"
        "def test_next(benchmark): benchmark(int)\n"
    )
    write(tmp_path, {"test_it.py": tests})
    words = "gate", ".", "test_it.py", "--base-python", outside / "env/bin/python", "--timeout", 4
    found = rows(cli(*words, *ONE_PAIR, "--format", "csv"))
    assert (found["test_hang"]["verdict"], found["test_hang"]["remark"][:4]) == (
        "began to fail",
        "hung",
    )
    assert float(found["test_next"]["ratio"]) > 0


TIMED = "def test_it(benchmark): benchmark(int)"


@pytest.mark.parametrize(
    ("words", "files", "message"),
    [
        (("nope", "test_it.py"), {}, "shallow clone"),
        ((".", "test_it.py"), {}, "the working tree itself"),
        (("HEAD", "test_no.py"), {}, "test_no.py: no such file"),
        (("HEAD", "test_it.py", "--build", "echo error: bad; exit 3"), {}, "status 3 (error: bad)"),
        (("HEAD", "test_it.py", "--base-python", "nope"), {}, "no such program"),
        (("HEAD", "test_it.py", "--path", "test_it.py"), {}, "test_it.py is a file"),
        (("HEAD", "test_it.py", "--base-python", "true"), {}, "true must be Python 3.11"),
        (("HEAD", "b.py"), {"b.py": ""}, "flopwatch: b.py has no benchmark"),
        (
            ("HEAD", "test_it.py"),
            {
                ".gitignore": "fast.py",
                "fast.py": "",
                "test_it.py": f"try: import fast\nexcept ImportError: pass\n{TIMED}",
            },
            "only the working tree has fast.py",
        ),
        (("HEAD", "test_it.py", "--out", "r.json"), {}, "name a folder"),
        (("HEAD", "test_it.py::test_other"), {}, "test_it.py::test_other measures nothing"),
        (("HEAD", "test_it.py"), {}, "both sides ran the same code"),
        (
            ("HEAD", "test_it.py"),
            {"conftest.py": "import new", "new.py": ""},
            "No module named 'new'",
        ),
    ],
)
def test_bad_input(cli, tmp_path, words, files, message):
    commit(tmp_path, {"test_it.py": TIMED})
    write(tmp_path, files)
    done = cli("gate", *words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_no_repository(cli, tmp_path):
    write(tmp_path, {"test_it.py": TIMED})
    done = cli("gate", "main", "test_it.py", GIT_CEILING_DIRECTORIES=str(tmp_path.parent))
    assert (done.returncode, "no repository" in done.stderr) == (2, True)


def test_a_module_that_is_loaded_at_start_up_is_refused(cli, tmp_path, outside):
    commit(tmp_path, {"mine.py": "", "test_it.py": f"import mine\n{TIMED}"})
    write(outside, {"site/sitecustomize.py": "import mine", "site/mine.py": ""})
    done = cli("gate", "HEAD", "test_it.py", PYTHONPATH=on_path(outside / "site"))
    assert (done.returncode, f"loaded mine from {outside}" in done.stderr) == (2, True)


def test_a_side_that_cannot_load_fails_every_case(cli, tmp_path):
    commit(tmp_path, {"mine.py": "", "test_it.py": f"import mine\n{TIMED}"})
    write(tmp_path, {"mine.py": "import os; os.abort()"})
    done = cli("gate", "HEAD", "test_it.py")
    assert (done.returncode, "1 began to fail" in done.stdout) == (1, True)
    assert "library" not in done.stdout, "its libraries are unknown, not absent"


STALLING = """
import os, time, mine
def test_it(benchmark):
    os.mkdir(f"../{os.getpid()}.ran")
    if sum(name.endswith(".ran") for name in os.listdir("..")) > 2 * mine.PAIRS:
        open(os.environ["LOG"], "w").close()
        time.sleep(600)
    benchmark(int)
"""


@pytest.mark.parametrize(("number", "pairs"), [(signal.SIGTERM, 0), (signal.SIGQUIT, 1)])
def test_a_signal_shows_what_is_finished_and_leaves_nothing(tmp_path, outside, number, pairs):
    commit(tmp_path, {"test_it.py": STALLING, "mine.py": f"PAIRS = {pairs}"})
    with subprocess.Popen(
        [sys.executable, "-m", "flopwatch", "gate", "HEAD", "test_it.py"],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a background job ignores it
    ) as gate:
        while not (outside / "log").exists() and gate.poll() is None:
            time.sleep(0.02)
        sides = psutil.Process(gate.pid).children()
        while not any(side.status() == psutil.STATUS_STOPPED for side in sides):
            time.sleep(0.02)  # the side that waits is suspended
        gate.send_signal(number)
        shown, told = gate.communicate(timeout=60)
    assert (gate.returncode, told) == (130, "flopwatch: interrupted.\n")
    assert ("test_it.py::test_it" in shown) == bool(pairs)
    assert [side.is_running() for side in sides] == [False, False]


def test_a_history_follows_the_commits(cli, tmp_path):
    commits = [commit(tmp_path, {"file": str(number)}) for number in range(3)]
    for day, known in enumerate([commits[2], "f" * 40, commits[0], commits[1]], 1):
        run = flopwatch.Run([flopwatch.Result(name="case", seconds=day)])
        run.created, run.commit = f"2026-01-0{day}T00:00:00Z", known
        run.save(tmp_path / f"{day}.json")
    done = cli("report", *(f"{day}.json" for day in range(1, 5)), "--format", "csv")
    found = [row["commit"] for row in csv.DictReader(done.stdout.splitlines())]
    assert found == [commits[0], "f" * 40, commits[1], commits[2]]
