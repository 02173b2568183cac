"""`flopwatch judge`. Most cases run their job in this process, since a worker takes seconds."""

import dataclasses
import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import flopwatch
from flopwatch import InputError, Result, UnavailableError
from flopwatch.analysis.judging import judged
from flopwatch.devices.device import CPU
from flopwatch.judge.pairing import Pair, pair_files
from flopwatch.judge.planning import earlier_run, plan_solutions
from flopwatch.runner import repeating
from flopwatch.runner.worker import Heartbeat

PROBLEM = """
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, features)

    def forward(self, x, rows):
        return torch.relu(self.linear(x[rows]))

def get_inputs():
    return [torch.rand(16, 32), torch.randint(16, (24,))]

def get_init_inputs():
    return [32]
"""
RIGHT = "return self.linear(x)[rows].clamp(min=0)"
IN_TF32 = "return torch.relu(self.linear(x[rows].half().float()))"
ANOTHER_ORDER = """
def build(self, features, build=Model.__init__):
    torch.randn(features)
    build(self, features)
Model.__init__ = build
"""


def solution(body=RIGHT, top=""):
    return f"{top}\nclass ModelNew(Model):\n    def forward(self, x, rows):\n        {body}\n"


def plan(folder, text=None, problem=PROBLEM, encoding="utf-8", **options):
    (folder / "1_p.py").write_text(problem)
    (folder / "s.py").write_bytes((text or solution()).encode(encoding))
    usual = {"dtype": None, "compiled": False, "threads": None, "budget": 0.002, "timeout": 60}
    return plan_solutions(
        [Pair(folder / "1_p.py", folder / "s.py", "s.py")], CPU, **usual | options
    )


@pytest.fixture
def judge(tmp_path, monkeypatch):
    monkeypatch.setattr(repeating, "_THOROUGH", repeating._USUAL)
    monkeypatch.syspath_prepend(tmp_path)  # and put the path back

    def run(*args, **options):
        (job,) = plan(tmp_path, *args, **options)
        with mock.patch.dict(os.environ), torch.enable_grad():
            results = dataclasses.replace(job, builds=str(tmp_path)).run(Heartbeat())
        return judged([*results.values()])[0]

    return run


@pytest.mark.parametrize(
    ("text", "verdict", "words"),
    [
        (solution(), "right", None),
        (PROBLEM, "right", None),
        (solution("return self.linear(x[rows].abs()).relu()"), "wrong", "with the inputs negated"),
        (solution(IN_TF32), "wrong", "TF32"),
        (solution("return torch.empty(24, 32)"), "wrong", "wrong answer"),
        (solution(RIGHT + ".half()"), "wrong", "its dtype is less precise"),
        (solution(RIGHT + ".double()"), "right", None),
        (solution(top=ANOTHER_ORDER), "wrong", "lacks the values of the model's linear.weight"),
        ("Model.forward = lambda self, x, rows: x[rows]\nModelNew = Model", "wrong", "wrong"),
        (solution("raise SystemExit(0)"), "failed", "SystemExit"),
        (solution(top="import absent"), "failed", "s.py, line 1, does not load: ModuleNotFound"),
        ("```python\n" + solution(), "failed", "does not load: SyntaxError"),
        (PROBLEM + "# renamed nothing", "failed", "has no ModelNew"),
        (
            solution(top="raise RuntimeError('nvcc ' * 999 + '/a/k.cu(3): error: no y\\nninja')"),
            "failed",
            "does not load: k.cu(3): error: no y",
        ),
    ],
)
def test_verdicts(judge, text, verdict, words):
    entry = judge(text)
    assert entry.verdict == verdict
    assert words in entry.solution.reason if words else entry.speedup(entry.eager).ratio > 0


@pytest.mark.parametrize(("model", "verdict"), [("x.relu()", "failed"), ("x.relu_()", "right")])
def test_a_solution_may_overwrite_its_input_only_if_the_model_does(judge, model, verdict):
    problem = PROBLEM.replace("torch.relu(self.linear(x[rows]))", model)
    entry = judge(solution("return x.relu_()"), problem)
    assert entry.verdict == verdict
    assert ("writes into its inputs" in (entry.solution.reason or "")) == (verdict == "failed")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_loads(judge, encoding):
    as_triton_does = "def f(): 'größe'\nimport inspect\nassert 'größe' in inspect.getsource(f)"
    text = solution(top=as_triton_does).replace("\n", "\r\n")
    assert judge(text, encoding=encoding).solution.reason is None


def test_a_solution_that_replaces_a_function_of_pytorchs_fails(judge, monkeypatch):
    monkeypatch.setattr(torch, "relu", torch.relu)  # to put it back
    entry = judge(solution("return self.linear(x[rows])", top="torch.relu = torch.clone"))
    assert (entry.verdict, "changes the answer" in entry.solution.reason) == ("failed", True)


def test_a_convolution_may_be_as_inexact_as_pytorchs_in_another_layout(judge):
    class Tf32ForChannelsLast(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            tf32 = func is torch.ops.aten.convolution.default and torch.backends.cudnn.allow_tf32
            if tf32 and not args[0].is_contiguous():
                args = (args[0].half().float(), *args[1:])
            return func(*args, **kwargs or {})

    problem = (
        "import torch\nModel = torch.nn.Conv2d\nget_init_inputs = lambda: [4, 4, 3]\n"
        "get_inputs = lambda: [torch.rand(2, 4, 9, 9)]"
    )
    text = (
        "class ModelNew(Model):\n    def forward(self, x):\n"
        "        return super().forward(x.contiguous(memory_format=torch.channels_last))"
    )
    with Tf32ForChannelsLast():
        result = judge(text, problem).solution
    assert (result.reason, result.error > 5e-5) == (None, True)


def test_dtype_converts_the_weights_and_the_floats_only(judge):
    body = f"assert x.dtype == self.linear.weight.dtype == torch.bfloat16; {RIGHT}"
    assert judge(solution(body), dtype="bfloat16").solution.reason is None


def test_a_baseline_in_tf32_is_labelled_and_a_solution_may_match_it(judge):
    problem = PROBLEM.replace(
        "return torch.relu",
        f"if torch.backends.cudnn.allow_tf32: {IN_TF32}\n        return torch.relu",
    )
    entry = judge(solution(IN_TF32), problem)
    assert ["low-precision" in str(result.warnings) for result in entry.results] == [True, True]
    assert "TF32" in str(flopwatch.Run(entry.results)).splitlines()[4]
    assert "low-precision" not in str(judge(solution(), problem).solution.warnings)
    assert judge(solution(IN_TF32.replace("half", "bfloat16")), problem).verdict == "wrong"


def test_a_setting_that_a_solution_makes_as_it_loads_is_its_own(judge):
    problem = PROBLEM.replace(
        "return torch.relu", "assert not torch.is_grad_enabled(); return torch.relu"
    )
    assert judge(solution(top="torch.set_grad_enabled(True)"), problem).verdict == "right"


def test_only_a_right_solution_is_raced_against_the_compiled_model(judge, monkeypatch):
    compiled = []
    monkeypatch.setattr(torch, "compile", lambda model, **_: compiled.append(model) or model)
    assert judge(solution("return x"), compiled=True).compiled.status == "skipped"
    assert not compiled
    assert judge(compiled=True).compiled.seconds > 0
    monkeypatch.setattr(torch, "compile", lambda model, **_: 1 / 0)
    entry = judge(compiled=True)
    assert (entry.verdict, entry.compiled.status) == ("right", "skipped")


def test_a_problem_that_fails_is_not_held_against_a_solution(judge):
    stateful = PROBLEM.replace("return torch.relu", "self.linear.bias += 1; return torch.relu")
    assert judge(problem=stateful).verdict == "not judged"
    with pytest.raises(UnavailableError, match="has no Model; a problem, which is named first"):
        judge(problem="class ModelNew: pass")


def timed(label, backend, seconds, **more):
    turns = [seconds * (1 + i / 1000) for i in range(9)]
    params = {"solution": label}
    return Result(
        kind="judge", name="p", backend=backend, params=params, seconds=seconds, turns=turns, **more
    )


def test_the_scores():
    cached = [{"code": "cached", "message": ""}]
    results = [timed(label, "eager", 1.0) for label in "abcde"]
    results += [
        timed(label, "solution", s) for label, s in zip("abcd", [0.4, 0.6, 0.995, 2], strict=True)
    ]
    results += [timed("e", "solution", 0.1, warnings=cached)]
    for label, end in [("f", Result.fail), ("g", Result.skip)]:
        results.append(timed(label, "solution", 1))
        end(results[-1], "a reason")
    lines = [" ".join(line.split()) for line in str(flopwatch.Run(results)).splitlines()]
    assert lines[-5:] == [
        "right 5 of 6 (83%)",
        "fast_1 (right, and faster) 2 of 6 (33%)",
        "fast_2 (right, and twice as fast) 1 of 6 (17%)",
        "",
        "Left out: 1 solution that could not be judged.",
    ]


def folder(path, *names):
    path.mkdir()
    for name in names:
        (path / name).touch()
    return path


def test_files_are_paired_by_name_or_number(tmp_path):
    problems = folder(tmp_path / "level1", "1_a.py", "10_b.py", "2_c.py", "soft.py", "soft_max.py")
    expected = {
        "01.py": "1_a",
        "level_1_problem_2_sample_0_kernel.py": "2_c",
        "10_other.py": "10_b",
        "Soft_Max-v2.py": "soft_max",
    }
    left = "level_2_problem_2_sample_0_kernel.py", "softer.py", "100.py", "._01.py"
    told = []
    pairs = pair_files(problems, [folder(tmp_path / "s", *expected, *left)], told.append)
    assert [(pair.label, pair.problem.stem) for pair in pairs] == [*expected.items()]
    assert "100.py and 2 more" in told[0]
    assert "1 problem without a solution" in told[1]


@pytest.mark.parametrize(
    ("names", "words"),
    [(["1.py"], "could solve 1_a.py or 1_b.py"), (["x.py"], "no solution has"), ([], "holds no")],
)
def test_files_that_cannot_be_paired(tmp_path, names, words):
    with pytest.raises(InputError, match=words):
        pair_files(
            folder(tmp_path / "p", "1_a.py", "1_b.py"), [folder(tmp_path / "s", *names)], print
        )


def test_what_is_taken_from_an_earlier_run(tmp_path):
    (job,) = plan(tmp_path)
    (result := job.blank("solution")).fail("hung: no progress for 60 s")
    run, out = flopwatch.Run([result]), str(tmp_path / "r.json")
    run.unfinished = True
    run.save(out)
    assert len(earlier_run(out, plan(tmp_path))) == 1
    for change in [{"timeout": 99}, {"dtype": "float16"}, {"text": solution("return x")}]:
        assert earlier_run(out, plan(tmp_path, **change)) is None
    with pytest.raises(InputError, match="unfinished run of other solutions"):
        earlier_run(out, [dataclasses.replace(job, label="other.py")])


def test_the_command_carries_on_after_a_crash_and_a_hang_and_resumes(cli, tmp_path):
    (folder(tmp_path / "p") / "1_p.py").write_text(PROBLEM)
    solutions = folder(tmp_path / "s")
    (solutions / "1_a.py").write_text(solution("os.abort()", "import os"))
    (solutions / "1_b.py").write_text(solution("time.sleep(600)", "import time"))
    words = "judge", "p", "s", "--device=cpu", "--no-compile", "--threads=1", "--timeout=3"
    words += "--budget=0.01", "--out=r.json"
    first = cli(*words)
    assert (first.returncode, "no sandbox" in first.stderr) == (1, True)

    (solutions / "1_c.py").write_text(solution())
    second = cli(*words)
    assert (second.returncode, "2 of 3 are taken from r.json" in second.stderr) == (1, True)
    run = flopwatch.load(tmp_path / "r.json")
    assert [entry.verdict for entry in judged(run.results)] == ["crashed", "hung", "right"]
    assert "1 of 3 (33%)" in second.stdout

    alone = cli("judge", Path("p/1_p.py"), Path("s/1_c.py"), *words[3:])
    assert (alone.returncode, "1 of 1 (100%)" in alone.stdout) == (0, True)
