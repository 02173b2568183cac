"""`flopwatch run`."""

from typing import Annotated

import typer

from flopwatch.cli import common
from flopwatch.cli.common import Cache, Format, seconds_option


def run(
    workloads: Annotated[
        list[str] | None, typer.Argument(metavar="[WORKLOAD]...", help="gemm. The default is all.")
    ] = None,
    *,
    device: Annotated[
        str, typer.Option(metavar="LIST", help="cpu, cuda (every GPU), cuda:0,cuda:3, or all.")
    ] = "all",
    backend: Annotated[
        str | None,
        typer.Option(
            metavar="LIST",
            help="flopwatch, numpy, torch, cupy, or module:function to add a GEMM of your own.",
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
            "The most time to sample a result for: 0.5 on a CPU and 0.08 on a GPU by default."
        ),
    ] = None,
    longest_call: Annotated[
        float, seconds_option("Skip a case whose one call would take longer.")
    ] = 5,
    timeout: common.TimeoutOption = 60,
    details: common.DetailsOption = False,
    form: common.FormatOption = Format.table,
    out: common.OutOption = None,
) -> None:
    """Race our kernels and the installed libraries, checking every answer.

    \b
    Examples:
      flopwatch run gemm
      flopwatch run gemm --shapes deepbench --dtype float32,float16 --device cuda
      flopwatch run gemm --shapes 64x2048x2048:NT,512 --backend mine:gemm --out run.json
    """
    from flopwatch.errors import InputError
    from flopwatch.files import require_distinct, require_writable
    from flopwatch.runner.heat import Heat, Settings
    from flopwatch.runner.meet import Meet
    from flopwatch.runner.planning import plan_heats
    from flopwatch.workloads._base import Options

    if out:
        require_writable(out)
        require_distinct(out, [shapes or ""])
    remarks: list[str] = []
    heats = plan_heats(
        workloads or (),
        devices=device,
        backends=backend,
        options=Options(dtype, shapes),
        settings=Settings(cache and cache.value, budget, sustain or 0, autotune, longest_call),
        tell=remarks.append,
    )
    meet = Meet(heats, repeat=repeat, threads=threads, timeout=timeout, out=out)

    def title(heat: Heat) -> str:
        return " ".join([heat.workload, heat.device, *map(str, heat.params.values())])

    try:
        with common.progress(len(heats) * repeat) as step:
            meet.hold(lambda heat: step(title(heat)))
    except KeyboardInterrupt:
        common.show(meet.run, form, details=details)
        kept = f"; what was finished is in {out}" if out and meet.run.results else ""
        common.tell(f"interrupted{kept}.")
        raise typer.Exit(common.INTERRUPTED) from None
    except InputError:
        common.show(meet.run, form, details=details)
        raise
    common.show(meet.run, form, details=details)
    for remark in remarks:
        common.tell(remark)
    raise typer.Exit(common.exit_status(meet.run))


def register(app: typer.Typer) -> None:
    app.command()(run)
