"""`flopwatch hat`."""

import contextlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from flopwatch.cli import common
from flopwatch.cli.common import Format, seconds_option
from flopwatch.errors import InputError

if TYPE_CHECKING:
    from flopwatch.hat.formula import Formula
    from flopwatch.hat.heat import Heat
    from flopwatch.results.result import Result
    from flopwatch.results.run import Run


class _Command(TyperCommand):
    """Takes hatlib's `--functions A B` and `--verbose True`, which Click has no form for."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        option = ""
        for word in args:
            if word.startswith("--verbose="):
                word = "--verbose"
            if word.startswith("-") or word.lower().endswith(".hat"):
                option = word
            elif option == "--verbose":
                option = ""
                continue
            elif option == "--functions" and words[-1] != option:
                words.append(option)
            words.append(word)
        return super().parse_args(ctx, words)


def _amount(value: float | None) -> float | None:
    if value is not None and not 0 <= value < 2**40:
        raise typer.BadParameter(f"{value:g} is not a finite number from 0 up.")
    return value


def _hatlib(flag: str, text: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(flag, metavar=metavar, help=f"As in hatlib: {text}", **more)


def hat(
    package: Annotated[Path, typer.Argument(metavar="PACKAGE.hat", show_default=False)],
    *,
    only_list: Annotated[
        bool, typer.Option("--list", help="Show the functions, and load and run nothing.")
    ] = False,
    functions: Annotated[
        list[str] | None, typer.Option(metavar="NAME...", help="Only these, by their full names.")
    ] = None,
    dim: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A run-time size (128 by default) or any scalar."),
    ] = None,
    flops: Annotated[
        list[str] | None,
        typer.Option(metavar="[FUNCTION=]COUNT", help="Operations in a call, such as 2*M*N*K."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="FUNCTION", help="Check its variants' outputs against this one's."),
    ] = None,
    rtol: Annotated[
        float | None,
        typer.Option(
            metavar="ERROR", callback=_amount, help="The relative error --against allows."
        ),
    ] = None,
    device: Annotated[
        str, typer.Option(metavar="cuda:N", help="The GPU for a CUDA package.")
    ] = "cuda:0",
    budget: Annotated[
        float | None,
        seconds_option(
            "The most time to sample a result for: 1 on a CPU, 0.2 on a GPU by default."
        ),
    ] = None,
    timeout: common.TimeoutOption = 60,
    details: common.DetailsOption = False,
    form: common.FormatOption = Format.table,
    out: common.OutOption = None,
    store_in_hat: Annotated[
        bool, _hatlib("--store_in_hat", "add each mean, in seconds, to the .hat file.")
    ] = False,
    results_file: Annotated[
        Path | None,
        _hatlib(
            "--results_file",
            "add rows to this CSV file. With any other of hatlib's flags it is results.csv.",
            "PATH",
        ),
    ] = None,
    batch_size: Annotated[
        int | None, _hatlib("--batch_size", "the fewest batches to time.", "N", min=1)
    ] = None,
    least_calls: Annotated[
        int | None,
        _hatlib("--min_timing_iterations", "the fewest calls to time.", "N", min=1, max=2**40),
    ] = None,
    least_seconds: Annotated[
        float | None,
        _hatlib("--min_time_in_sec", "the least time for each function.", "N", callback=_amount),
    ] = None,
    megabytes: Annotated[
        float | None,
        _hatlib(
            "--input_sets_minimum_size_MB",
            "what the rotating sets of arguments total: 50 by default, 0 for a warm cache.",
            "N",
            callback=_amount,
        ),
    ] = None,
    time_in_ms: Annotated[bool, _hatlib("--time_in_ms", "milliseconds in the CSV file.")] = False,
    verbose: Annotated[bool, _hatlib("--verbose", "tell of each function as it ends.")] = False,
    cpp: Annotated[bool, _hatlib("--cpp", "no effect, since the loop is always native.")] = False,
    working_dir: Annotated[
        Path | None, _hatlib("--working_dir", "no effect, since builds go to the cache.", "DIR")
    ] = None,
) -> None:
    """Time the functions of a HAT package. This runs the package's code.

    \b
    Examples:
      flopwatch hat matmul.hat --list
      flopwatch hat matmul.hat --against matmul --flops '2*256**3'
      flopwatch hat gemm.hat --dim M=512 --dim N=64 --out run.json
    """
    from flopwatch.files import require_distinct, require_writable
    from flopwatch.hat import timings
    from flopwatch.hat.annotate import require_storable
    from flopwatch.hat.header import read_package
    from flopwatch.hat.heat import Settings
    from flopwatch.hat.listing import describe_package, with_parameters
    from flopwatch.hat.meet import plan_heats

    names = _items(functions) if functions else None
    header = read_package(package, names, also=against)
    if only_list:
        print(describe_package(header))
        return
    heats = plan_heats(
        header,
        Settings(megabytes, budget, least_seconds or 0, batch_size or 1, least_calls or 1, rtol),
        dims=_dims(dim or ()),
        flops=_flops(flops or ()),
        against=against,
        gpu=_gpu(device),
    )

    given = (batch_size, least_calls, least_seconds, megabytes, working_dir)
    if store_in_hat or time_in_ms or cpp or any(value is not None for value in given):
        results_file = results_file or Path("results.csv")
    if out:
        require_writable(out)
        sources = [header.library, *(f.kernel.source for f in header.functions if f.kernel)]
        require_distinct(out, [package, *(package.resolve().parent / name for name in sources)])
    if results_file:
        if out and out.resolve() == results_file.resolve():
            raise InputError(f"--out {out}: that is the --results_file too; choose another name.")
        timings.require_appendable(results_file)
    if store_in_hat:
        require_storable(header)

    def keep(results: "list[Result]") -> None:
        if store_in_hat:
            timings.store_in_header(header, results)
        for result in results if verbose else ():
            common.tell(f"{result.name}: {result.reason or result.note}")

    def finish(run: "Run") -> None:
        common.show(run if form == Format.csv else with_parameters(run), form, details=details)
        if results_file and (rows := [timings.Timing.of(r, in_ms=time_in_ms) for r in run if r.ok]):
            timings.append_csv(results_file, rows)
            common.tell(f"hatlib's figures are in {results_file}.")

    run = _hold(heats, timeout, out, keep, finish)
    _remark(heats, against)
    raise typer.Exit(common.exit_status(run))


def _hold(
    heats: "Sequence[Heat]",
    timeout: float,
    out: Path | None,
    keep: "Callable[[list[Result]], None]",
    finish: "Callable[[Run], None]",
) -> "Run":
    """Whatever ends the run, `finish` gets the results so far."""
    from flopwatch.hat.meet import Meet

    meet = Meet(heats, timeout)
    streams = out is not None and out.exists() and not out.is_file()
    try:
        with (
            common.progress(len(heats)) as step,
            contextlib.closing(
                meet.hold(lambda heat: step(heat.cases[0].function.name))
            ) as arrivals,
        ):
            for results in arrivals:
                if out and not streams:
                    _save(meet.run, out)
                keep(results)
    finally:
        finish(meet.run)
    if out and streams:
        _save(meet.run, out)
    return meet.run


def _save(run: "Run", out: Path) -> None:
    try:
        run.save(out)
    except OSError as error:
        raise InputError(f"--out {out}: {error.strerror}; the run stops here.") from None


def _remark(heats: "Sequence[Heat]", against: str | None) -> None:
    from flopwatch.hat.library import missing_extensions

    package = heats[0].package
    if package.helpers:
        common.tell(f"not timed unless named in --functions: {', '.join(package.helpers)}.")
    others = [case.function.name for heat in heats if not heat.reference for case in heat.cases]
    if against and others:
        common.tell(f"not checked, as {against} has another signature: {', '.join(others)}.")
    if (absent := missing_extensions(package)) and any(h.cases[0].device == "cpu" for h in heats):
        common.tell(f"{package.path} was built for a CPU with {', '.join(absent)}; this lacks it.")


def _items(options: Sequence[str]) -> list[str]:
    return [item.strip() for option in options for item in option.split(",") if item.strip()]


def _dims(options: Sequence[str]) -> dict[str, float]:
    dims: dict[str, float] = {}
    for item in _items(options):
        name, _, text = (part.strip() for part in item.partition("="))
        try:
            value = float(text)
            if not name or not math.isfinite(value):
                raise ValueError
            dims[name] = int(text) if text.lstrip("+-").isdecimal() else value
        except ValueError:
            raise InputError(f"--dim {item:.80}: write a name and a number, as in M=512.") from None
    return dims


def _flops(options: Sequence[str]) -> "dict[str, Formula]":
    from flopwatch.hat.formula import Formula

    counts = {}
    for option in options:
        name, _, text = option.rpartition("=")
        try:
            counts[name.strip()] = Formula.parse(text)
        except ValueError as error:
            raise InputError(f"--flops {option:.80}: {error}; write it like 2*M*N*K.") from None
    return counts


def _gpu(device: str) -> int:
    number = "0" if device == "cuda" else device.removeprefix("cuda:")
    if not (number.isascii() and number.isdecimal() and len(number) < 7):
        raise InputError(
            f"--device {device}: name one GPU, as in cuda:1; the header says what runs on the CPU."
        )
    return int(number)


def register(app: typer.Typer) -> None:
    app.command(cls=_Command)(hat)
