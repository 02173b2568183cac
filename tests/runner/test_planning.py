"""From `run`'s words to jobs: axes, their aliases, and the choice of implementations."""

import dataclasses

import pytest
from support import cases

import flopwatch
from flopwatch import InputError
from flopwatch.backends._base import Backend
from flopwatch.cli.run import _axes
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import Gpu
from flopwatch.runner.array_harness import Settings
from flopwatch.runner.axes import as_axis
from flopwatch.runner.planning import plan_jobs
from flopwatch.workloads import all_workloads, transfer, workload_names


def plan(names, *axes, backends=None, **aliases):
    return plan_jobs(
        all_workloads,
        names.split(),
        devices="cpu",
        backends=backends,
        axes=_axes(axes, aliases),
        settings=Settings(),
        tell=print,
    )


def test_each_file_declares_the_benchmark_of_its_name():
    assert [*all_workloads()] == workload_names()


@pytest.mark.parametrize(
    ("name", "axes", "aliases"),
    [
        ("gemm", ["shape=8,4x5x6:NT", "dtype=int32"], {"shapes": "8,4x5x6:NT", "dtype": "int32"}),
        ("gemm", ["shapes=8"], {"shapes": "8"}),
        ("memory", ["size=1K", "size=2Ki", "kernel=Dot"], {"size": "1000,2048", "kernel": "dot"}),
        ("sha256", ["message-bytes=0"], {"message-bytes": 0}),
        ("mlp", ["widths=4-2", "batch=3"], {"widths": "4,2", "batch": 3}),
    ],
)
def test_the_flags_are_aliases(name, axes, aliases):
    assert plan(name, *axes) == plan(name, **aliases) != plan(name)


def test_an_axis_without_a_flag_can_be_chosen_too():
    assert [job.case["key_bits"] for job in plan("aes", "key_bits=256")] == [256]
    assert [(job.workload, job.case["mode"]) for job in plan("", "mode=eager")] == [
        ("mlp", "eager")
    ]


def test_an_axis_is_ignored_by_the_workloads_that_cannot_vary_it():
    dtypes = {job.workload: job.case["dtype"] for job in plan("gemm mlp", dtype="float64")}
    assert dtypes == {"gemm": "float64", "mlp": "float32"}


@pytest.mark.parametrize(
    ("name", "axes", "aliases", "message"),
    [
        (
            "gemm",
            ["colour=red"],
            {},
            "--axis colour: there is no such axis; choose from shape, dtype",
        ),
        ("gemm", ["size=5"], {}, "--axis size applies only to memory, transfer"),
        ("gemm", ["dtype"], {}, "write a name and its values"),
        ("gemm", ["dtype="], {}, "write a name and its values"),
        ("gemm", ["dtype=int32"], {"dtype": "int8"}, "set the same axis"),
        ("aes", ["key_bits=192"], {}, "'192' is unknown here; choose from 128, 256"),
        ("memory", ["size=1,,2"], {}, "--axis size: '' is not a positive whole number"),
    ],
)
def test_mistakes_are_named(name, axes, aliases, message):
    with pytest.raises(InputError, match=message):
        plan(name, *axes, **aliases)


def test_an_axis_applies_only_where_it_says(monkeypatch):
    cards = [Gpu(index, "Scripted", "", (9, 0), 1, 1, 1, 1.0, 1.0) for index in range(3)]
    monkeypatch.setattr(transfer, "find_gpus", lambda: (cards, None))
    assert cases(transfer.WORKLOAD, Device.cuda(1), memory="pinned", size=8) == [
        {"direction": "host to device", "memory": "pinned", "size": 8},
        {"direction": "device to host", "memory": "pinned", "size": 8},
        {"direction": "device to device", "peer": "cuda:0", "size": 8},
        {"direction": "device to device", "peer": "cuda:2", "size": 8},
    ]


def test_a_function_that_refuses_smaller_cases_is_still_held_to_the_longest_call(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def gemm(a, b):\n    assert len(a) == 500\n    return a @ b\n"
    )
    line = (
        "run gemm --shapes 500 --device cpu --backend numpy,mine:gemm --budget 0.005 --out r.json"
    )
    for longest, status in ((1e-6, "skipped"), (60, "ok")):
        cli(*line.split(), "--longest-call", longest)
        assert [result.status for result in flopwatch.load(tmp_path / "r.json")] == [status] * 2


@pytest.mark.parametrize("values", [[0.1, 0.5], [False, True], [0, 1, 2], [-1, 1], ["Up", "down"]])
def test_a_plain_list_takes_each_of_its_own_values(values):
    assert as_axis(values).parse(",".join(map(str, values)), "") == values


def test_an_axis_cannot_hide_a_name_that_functions_are_given():
    with pytest.raises(InputError, match="'seed' is reserved"):
        dataclasses.replace(transfer.WORKLOAD, axes={"seed": [1]})


def test_a_function_cannot_take_its_rivals_threads_while_its_time_is_predicted(cli, tmp_path):
    code = (
        "import threadpoolctl as t\ndef gemm(a, b):\n    t.threadpool_limits(1)\n    return a @ b"
    )
    (tmp_path / "mine.py").write_text(code)
    line = "run gemm --shapes 512 --device cpu --threads 2 --backend numpy,mine:gemm --budget 0.005"
    assert "changes a thread count" in cli(*line.split()).stdout


def test_a_case_that_no_installed_library_runs_is_left_out_unless_no_other_is_left(monkeypatch):
    alone = property(lambda self: self.name in {"numpy", "flopwatch"})
    monkeypatch.setattr(Backend, "installed", alone)
    assert [(job.case["mode"], job.names) for job in plan("mlp")] == [("eager", ("numpy",))]
    assert [job.names for job in plan("mlp", "mode=compiled")] == [("jax", "tensorflow")]
