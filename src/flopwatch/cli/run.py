"""`flopwatch run`."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from flopwatch.cli import launchers, measuring, numbers, options, output
from flopwatch.cli.command import command
from flopwatch.cli.options import MEASURING, Cache, Format, option, seconds_option, switch
from flopwatch.errors import InputError
from flopwatch.runner.axes import Choice, axis_name
from flopwatch.workloads import workload_names

if TYPE_CHECKING:
    from flopwatch.results.run import Run
    from flopwatch.runner.supervisor import Job

_CASES, _ACCEPTING = "Choosing cases", "Accepting a machine"


@command
def run(
    workloads: list[str] | None = typer.Argument(
        None,
        metavar="[WORKLOAD]...",
        help=f"{', '.join(workload_names())}; or FILE.py[::NAME], to run its code and its "
        "benchmarks. With none, the machine gets a check-up.",
    ),
    *,
    device: str = option(
        "LIST", "cpu, cuda (every GPU), cuda:0,cuda:3, or all.", _CASES, default="all"
    ),
    backend: str | None = option(
        "LIST",
        "Implementations or their libraries (flopwatch, numpy, torch, cupy, jax, tensorflow, "
        "jittor, openssl), or module:function to add a GEMM of your own.",
        _CASES,
    ),
    axis: list[str] | None = option(
        "NAME=A,B",
        "The values of a workload's axis. The options below are short for the usual axes.",
        _CASES,
    ),
    dtype: str | None = option(
        "LIST", "float64, float32, tf32, float16, bfloat16, int32, int8, float8.", _CASES
    ),
    shapes: str | None = option(
        "LIST",
        "For gemm: shapes such as 64x2048x2048:NT,512 and named sets (deepbench, square, "
        "llm, ...), or one CSV file with the columns m, n, k and op.",
        _CASES,
    ),
    size: str | None = option(
        "LIST",
        "Elements for memory, bytes for transfer and the ciphers, "
        "messages or nonces: 7680000, 100M or 4e8.",
        _CASES,
    ),
    size_range: str | None = option(
        "LOW:HIGH",
        "Doubling sizes with a warm cache, to show each level from L1 to main memory.",
        _CASES,
    ),
    kernel: str | None = option(
        "LIST",
        "For memory: copy, scale, add, triad, dot, read, write. For norm: rms, layer, softmax.",
        _CASES,
    ),
    message_bytes: int | None = option("N", "For sha256: each message's length.", _CASES, min=0),
    widths: str | None = option("LAYERS", "For mlp: their widths, such as 784-256-128-10.", _CASES),
    batch: int | None = option("N", "For mlp, attention and conv: the batch size.", _CASES, min=1),
    cache: Cache | None = option(
        "cold|warm", "The default is cold on a GPU and warm on a CPU.", MEASURING
    ),
    threads: int | None = options.THREADS,
    repeat: int = options.REPEAT,
    budget: float | None = seconds_option(
        "The most time to sample a result for: up to 0.5 on a CPU and 0.08 on a GPU by default."
    ),
    sustain: float | None = seconds_option("Also hold each case under load for this long."),
    thorough: bool = switch(
        "--thorough",
        "For a file: also check other seeds, signs and scales, and many calls.",
        MEASURING,
    ),
    autotune: bool = switch(
        "--autotune", "Time every variant of our kernels and keep the best.", MEASURING
    ),
    in_turn: bool = switch(
        "--in-turn", "Measure GPUs one after another, not all at once.", MEASURING
    ),
    longest_call: float = seconds_option(
        "Skip a case whose one call would take longer.", default=5
    ),
    timeout: float = options.TIMEOUT,
    expect_gpus: int | None = option(
        "N", "Exit with 1 unless there are N GPUs.", _ACCEPTING, min=0
    ),
    strict: bool = switch(
        "--strict",
        "Exit with 1 if a card is slower than known ones, slows down under load or heat, or has a "
        "degraded link.",
        _ACCEPTING,
    ),
    out: str | None = options.RESULTS,
    form: Format = options.FORMAT,
    details: bool = options.DETAILS,
    plots: Path | None = options.PLOTS,
) -> None:
    """Run the check-up, some workloads, or your own benchmarks.

    Every answer is checked, before and after the timing.

    \b
    Examples:
      flopwatch run --out run.json
      flopwatch run memory --size-range 1K:100M --plots plots
      flopwatch run gemm --shapes deepbench --dtype float32,float16 --device cuda
      flopwatch run gemm --shapes 64x2048x2048:NT,512 --backend mine:gemm
      flopwatch run mlp --axis batch=1,64 --axis mode=eager
      flopwatch run bench_softmax.py --axis n=512,65536 --plots plots
    """
    from flopwatch.analysis.acceptance import machine_faults
    from flopwatch.runner.array_harness import Settings
    from flopwatch.runner.benchmark_files import Request, file_of, is_benchmark_file, plan_files
    from flopwatch.runner.ceilings import why_no_shares
    from flopwatch.runner.planning import plan_jobs, user_imports
    from flopwatch.runner.scheduler import Scheduler
    from flopwatch.runner.worker import WorkerSpec
    from flopwatch.timing.sampler import Budget
    from flopwatch.workloads import all_workloads

    names = options.split(workloads or ())
    launchers.join_launcher(names)
    if size_range is not None:
        if size is not None:
            raise InputError("--size and --size-range both give sizes; leave one out.")
        size = ",".join(map(str, numbers.doublings(size_range, "--size-range")))
        names, cache = names or ["memory"], cache or Cache.warm
    aliases = {"dtype": dtype, "shapes": shapes, "size": size, "kernel": kernel}
    axes = _axes(
        axis or (), {**aliases, "message-bytes": message_bytes, "widths": widths, "batch": batch}
    )
    files = [*filter(is_benchmark_file, names)]
    if thorough and not files:
        raise InputError(
            "--thorough is for a file of your own benchmarks; name one, or leave it out."
        )
    measuring.prepare_results(
        out, [*(choice.text for choice in axes.values()), *map(file_of, files)]
    )
    output.prepare_plots(plots)
    sampling = Budget(budget) if budget else None
    remarks: list[str] = []
    jobs: list[Job] = []
    if (built_in := [name for name in names if name not in files]) or not files:
        jobs += plan_jobs(
            all_workloads,
            built_in,
            devices=device,
            backends=backend,
            axes=axes,
            settings=Settings(
                cache and cache.value, sampling, sustain or 0, autotune, longest_call
            ),
            tell=remarks.append,
        )
    imports = user_imports(jobs)
    if files:
        given = {"cache": cache and cache.value, "budget": budget, "thorough": thorough}
        request = Request(
            device, backend, axes, {k: v for k, v in given.items() if v}, sustain or 0
        )
        jobs += plan_files(files, request, WorkerSpec(timeout), remarks.append)
    objections = [] if expect_gpus is None else measuring.count_gpus(expect_gpus)
    scheduler = Scheduler(
        jobs,
        repeat=repeat,
        threads=threads,
        timeout=timeout,
        out=out,
        in_turn=in_turn,
        longest_call=longest_call,
        initializers=imports,
    )
    done = scheduler.run
    if objections:
        done.machine["objections"] = list(objections)
    show = functools.partial(_show, done, form, details=details, named=bool(names))
    with measuring.showing(scheduler.saver, show), measuring.progress(scheduler.steps) as step:
        scheduler.execute(step)
    output.write_plots(done, plots)
    if strict:
        objections += [f"--strict: {f}" for f in machine_faults(done.machine, done.results)]
    for remark in remarks + why_no_shares(done.results) + objections:
        output.tell(remark)
    raise typer.Exit(measuring.exit_status(done) or (output.FAILED if objections else 0))


def _axes(given: Sequence[str], aliases: Mapping[str, object]) -> dict[str, Choice]:
    """Gather each axis's values, from `--axis` and from the options that are short for it."""
    axes: dict[str, Choice] = {}
    for item in given:
        word, _, text = item.partition("=")
        if not (word.strip() and text.strip()):
            raise InputError(f"--axis {item}: write a name and its values, as in size=1K,1M.")
        name = axis_name(word)
        axes[name] = Choice(f"{axes[name].text},{text}" if name in axes else text, f"--axis {name}")
    for word, value in aliases.items():
        if value is not None:
            if (name := axis_name(word)) in axes:
                raise InputError(f"--{word} and --axis {name} set the same axis; leave one out.")
            axes[name] = Choice(str(value), f"--{word}")
    return axes


def _show(run: "Run", form: Format, *, details: bool, named: bool) -> None:
    """Print the run. As text, a check-up shows only its summary."""
    from flopwatch.report.tables.checkup import summary_tables
    from flopwatch.report.tables.table import as_text

    if form == Format.table and not (details or named) and (summary := summary_tables(run)):
        print(as_text(summary, output.terminal_width()))
    else:
        output.show(run, form, details=details)
