"""What the docs show works, and their links lead somewhere."""

import functools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import flopwatch

ROOT = Path(__file__).parents[1]
BRIEF = ("--device", "cpu", "--budget", 0.005, "--out", "r.json")
DOCS = sorted((ROOT / "docs").rglob("*.md"))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

# The pages' commands run as they stand, with flags appended that only make them short.
SHELL = f"""
set -e
git() {{ command git -c user.name=test -c user.email=test@example.com "$@"; }}
flopwatch() {{
    case "$1 $2" in
        "run --"*) set -- "$@" --device cpu --budget 0.005 --backend numpy --shapes 64 ;;
        run*) set -- "$@" --device cpu --budget 0.005 ;;
        burn*) set -- "$@" --device cpu --duration 1s --threads 1 --memory 20M --dtype float32 ;;
    esac
    "{sys.executable}" -m flopwatch "$@"
}}
"""


def blocks(page, language):
    found = BLOCK.findall((ROOT / "docs" / page).read_text())
    return [code for own, code in found if own == language]


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *DOCS], ids=lambda page: page.name
)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_pages_that_code_names_exist():
    files = [file for top in ("src", "benchmarks") for file in (ROOT / top).rglob("*.py")]
    named = {page for file in files for page in re.findall(r"docs/\S+?\.md", file.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in DOCS if f"({page.relative_to(ROOT)})" not in readme] == []


@pytest.fixture
def follow(tmp_path):
    """Does what a page says, in an empty folder, and returns each step's status and output.

    Python that begins with `# NAME.py` is saved under that name. The rest of it is one program,
    which is the first step, and each shell block is another.
    """

    def step(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, " ".join(done.stdout.split())

    def run(page):
        program = ""
        for code in blocks(page, "python"):
            if name := re.match(r"# (\w+\.py)\n", code):
                (tmp_path / name[1]).write_text(code)
            else:
                program += code
        commands = [code for code in blocks(page, "sh") if "pip install" not in code]
        steps = [step(sys.executable, "-c", program)] if program else []
        return steps + [step("bash", "-c", SHELL + code) for code in commands]

    return run


def test_the_readme(follow, tmp_path):
    """Its first block installs, which is left to scripts/check-package."""
    race, machine, gate = follow("../README.md")
    assert (race[0], "Failed, off by one: wrong answer" in race[1]) == (0, True)
    assert "FLOP/s" in race[1]
    assert (machine[0], "PASS: cpu" in machine[1]) == (0, True)
    assert "<svg" in (tmp_path / "run.html").read_text()
    assert (gate[0], "slower: FAILS" in gate[1]) == (1, True)


def test_the_guide_to_racing(follow, tmp_path):
    usual, thorough = follow("guides/race-a-kernel.md")
    assert (usual[0], "geomean" in usual[1]) == (0, True)
    assert [path.name for path in (tmp_path / "plots").iterdir()] == ["softmax-cpu.png"]
    assert thorough[0] == 1
    assert re.findall(r"Failed, (\w+) 1,000: with the inputs scaled", thorough[1]) == ["no_max"]


def test_the_guide_to_explaining(follow):
    ((status, output),) = follow("guides/explain-a-model.md")
    assert status == 0
    assert "Give it fused=True" in output
    assert "_fused_adamw_" in output


def test_the_guide_to_accepting(follow, tmp_path):
    assert [status for status, _ in follow("guides/accept-a-machine.md")] == [0, 0, 0]
    assert "<svg" in (tmp_path / "speed.html").read_text()
    assert "PASS" in (tmp_path / "burn.html").read_text()


def test_the_guide_to_gating(follow):
    ((status, output),) = follow("guides/gate-a-pull-request.md")
    assert (status, "slower: FAILS" in output) == (1, True)


def test_the_minimal_hat_header(cli, tmp_path):
    (tmp_path / "scale.hat").write_text(blocks("hat.md", "toml")[0])
    source = "void scale(float *x, float by) { for (int i = 0; i < 1000; ++i) x[i] *= by; }"
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libscale.so"]
    subprocess.run(build, input=source, text=True, check=True)
    assert "needs a header" in cli("hat", "libscale.so").stderr
    assert cli("hat", "scale.hat", *BRIEF[2:]).returncode == 0
    assert [(r.name, r.ok) for r in flopwatch.load(tmp_path / "r.json")] == [("scale", True)]


@pytest.fixture
def extended(cli, tmp_path):
    """The program, with the files of docs/extending.md added and nothing else changed."""
    shutil.copytree(Path(flopwatch.__file__).parent, tmp_path / "src/flopwatch")
    for code in blocks("extending.md", "python"):
        (tmp_path / code.splitlines()[0].removeprefix("# ")).write_text(code)
    return functools.partial(cli, PYTHONPATH=str(tmp_path / "src"))


def test_a_new_workload_is_one_file(extended, tmp_path):
    (line,) = blocks("extending.md", "sh")
    done = extended(*line.split()[1:], *BRIEF)
    run, names = flopwatch.load(tmp_path / "r.json"), ["numpy", "torch-exp", "torch-exp2"]
    assert [(r.kind, r.name, r.params, r.backend) for r in run] == [
        ("workload", "exp", {"size": size, "dtype": "float32"}, name)
        for size in (1000, 100_000)
        for name in names
    ]
    assert all(result.ok and 0 < result.error < 1e-6 for result in run)
    assert ["size", *names] in [row.split()[:4] for row in done.stdout.splitlines()]
    assert len([*(tmp_path / "plots").glob("*.png")]) == 1
    assert "exp" in extended("run", "--help").stdout.replace(",", " ").split()

    extended("run", "exp", "pow", "--size", 1000, "--backend", "numpy,openssl", *BRIEF)
    summary = extended("report", "r.json").stdout.partition("best rate")[2].partition("\n\n")[0]
    assert "exp" in [row.split()[0] for row in summary.splitlines() if row.strip()]


def test_a_new_backend_is_one_file(extended, tmp_path):
    workload = tmp_path / "src/flopwatch/workloads/exp.py"
    ours = '"scipy": Implementation("scipy", lambda library: library.lib.special.expm1), "numpy":'
    workload.write_text(
        workload.read_text().replace('"numpy":', ours).replace("np.exp)", "np.expm1)")
    )
    assert extended("run", "exp", "--size", 1000, "--backend", "scipy", *BRIEF).returncode == 0
    run = flopwatch.load(tmp_path / "r.json")
    assert [(result.backend, result.ok) for result in run] == [("scipy", True)] * 2
    assert "scipy" in run.machine["libraries"]
