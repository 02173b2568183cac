"""`flopwatch run`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flopwatch.cli import common, numbers
from flopwatch.cli.common import Cache, Format, seconds_option

if TYPE_CHECKING:
    from flopwatch.results.run import Run


def run(
    workloads: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WORKLOAD]...",
            help="gemm, memory, transfer, sha256, pow, aes, chacha20, mlp. "
            "With none, all are run and summed up.",
        ),
    ] = None,
    *,
    device: Annotated[
        str, typer.Option(metavar="LIST", help="cpu, cuda (every GPU), cuda:0,cuda:3, or all.")
    ] = "all",
    in_turn: Annotated[
        bool, typer.Option("--in-turn", help="Measure GPUs one after another, not all at once.")
    ] = False,
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="flopwatch, numpy, torch, cupy, jax, tensorflow, jittor, openssl, "
            "or module:function to add a GEMM of your own.",
        ),
    ] = None,
    dtype: Annotated[
        str | None,
        typer.Option(
            metavar="LIST", help="float64, float32, tf32, float16, bfloat16, int32, int8, float8."
        ),
    ] = None,
    shapes: Annotated[
        str | None,
        typer.Option(
            metavar="SPEC",
            help="A named set (deepbench, square, llm, ...), a list such as 64x2048x2048:NT,512, "
            "or a CSV file with the columns m, n, k and op.",
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="N",
            help="Elements for memory, bytes for transfer and the ciphers, "
            "messages or nonces: 7680000, 100M or 4e8.",
        ),
    ] = None,
    size_range: Annotated[
        str | None,
        typer.Option(
            metavar="LOW:HIGH",
            help="Doubling sizes with a warm cache: the staircase from L1 to main memory.",
        ),
    ] = None,
    kernel: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="For memory: copy, scale, add, triad, dot, read, write."),
    ] = None,
    message_bytes: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="For sha256: each message's length.")
    ] = None,
    widths: Annotated[
        str | None, typer.Option(metavar="LIST", help="For mlp: the layers' widths.")
    ] = None,
    batch: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="For mlp: the batch size.")
    ] = None,
    cache: Annotated[
        Cache | None, typer.Option(help="The default is cold on a GPU and warm on a CPU.")
    ] = None,
    threads: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=4096, help="CPU threads. The default is every core."),
    ] = None,
    repeat: Annotated[
        int, typer.Option(metavar="N", min=1, help="Measure in N fresh processes.")
    ] = 1,
    sustain: Annotated[
        float | None, seconds_option("Also hold each case under load for this long.")
    ] = None,
    autotune: Annotated[
        bool,
        typer.Option("--autotune", help="Time every variant of our kernels and keep the best."),
    ] = False,
    budget: Annotated[
        float | None,
        seconds_option(
            "The most time to sample a result for: up to 0.5 on a CPU and 0.08 on a GPU by default."
        ),
    ] = None,
    longest_call: Annotated[
        float, seconds_option("Skip a case whose one call would take longer.")
    ] = 5,
    expect_gpus: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Exit with 1 unless there are N GPUs.")
    ] = None,
    strict: Annotated[
        bool,
        typer.Option(
            "--strict",
            help="Exit with 1 if a card is out of line, slowed by heat or on a degraded link.",
        ),
    ] = False,
    plots: common.PlotsOption = None,
    timeout: common.TimeoutOption = 60,
    details: common.DetailsOption = False,
    form: common.FormatOption = Format.table,
    destination: Annotated[
        str | None,
        typer.Option(
            "--out",
            metavar="PATH",
            help="Write the result file, as results arrive. "
            "In FOLDER/ each run gets a file of its own.",
        ),
    ] = None,
) -> None:
    """Race our kernels and the installed libraries, checking every answer.

    \b
    Examples:
      flopwatch run
      flopwatch run memory --size-range 1K:100M --plots plots
      flopwatch run gemm --shapes deepbench --dtype float32,float16 --device cuda
      flopwatch run gemm --shapes 64x2048x2048:NT,512 --backend mine:gemm --out run.json
    """
    from flopwatch.errors import InputError
    from flopwatch.files import require_distinct
    from flopwatch.runner.fleet.naming import slurm_node
    from flopwatch.runner.heat import Heat, Settings
    from flopwatch.runner.meet import Meet
    from flopwatch.runner.planning import plan_heats
    from flopwatch.workloads._base import Options

    out = None if destination is None else _result_file(destination, device)
    common.prepare_outputs(out, plots)
    if out:
        require_distinct(out, [shapes or ""])
    sizes = (
        None if size is None else tuple(numbers.count(word, "--size") for word in size.split(","))
    )
    if size_range is not None:
        if sizes:
            raise InputError("--size and --size-range both give sizes; leave one out.")
        sizes, cache = numbers.doublings(size_range, "--size-range"), cache or Cache.warm
    remarks: list[str] = []
    heats = plan_heats(
        workloads or (),
        devices=device,
        backends=backend,
        options=Options(
            dtypes=dtype,
            shapes=shapes,
            sizes=sizes,
            kernels=kernel,
            message_bytes=message_bytes,
            widths=widths,
            batch=batch,
        ),
        settings=Settings(cache and cache.value, budget, sustain or 0, autotune, longest_call),
        tell=remarks.append,
    )
    objections = _count_gpus(expect_gpus)
    meet = Meet(heats, repeat=repeat, threads=threads, timeout=timeout, out=out, in_turn=in_turn)
    if node := slurm_node():
        meet.run.machine["node"] = node
    if objections:
        meet.run.machine["objections"] = list(objections)

    def title(heat: Heat) -> str:
        return " ".join([heat.workload, heat.device, *map(str, heat.params.values())])

    def measure() -> None:
        with common.progress(len(heats) * repeat) as step:
            meet.hold(lambda heat: step(title(heat)))

    def show() -> None:
        if details or workloads or len({heat.workload for heat in heats}) == 1:
            common.show(meet.run, form, details=details)
        else:
            common.show_checkup(meet.run, form)

    common.measure_and_show(measure, meet.run, show, out)
    common.write_plots(meet.run, plots)
    objections += _card_faults(meet.run) if strict else []
    for remark in remarks + objections:
        common.tell(remark)
    raise typer.Exit(common.exit_status(meet.run) or (common.FAILED if objections else 0))


def _result_file(destination: str, devices: str) -> Path:
    from flopwatch.devices.select import select_devices
    from flopwatch.runner.fleet.naming import file_name, make_folder

    path = Path(destination)
    if not (destination.endswith("/") or (destination and os.path.isdir(path))):  # noqa: PTH112
        return path
    name = file_name(select_devices(devices))
    make_folder(path)
    return path / name


def _count_gpus(expected: int | None) -> list[str]:
    from flopwatch.devices.gpu import find_gpus

    cards, reason = find_gpus() if expected is not None else ([], None)
    if expected is None or len(cards) == expected:
        return []
    return [
        f"--expect-gpus {expected}, but there are {len(cards)}{f': {reason}' if reason else ''}."
    ]


def _card_faults(run: "Run") -> list[str]:
    from flopwatch.results.acceptance import card_faults

    return [
        f"--strict: {card['device']} is {fault}."
        for card in run.machine["devices"]
        for fault in card_faults(card, [r for r in run.results if r.device == card["device"]])
    ]


def register(app: typer.Typer) -> None:
    app.command()(run)
