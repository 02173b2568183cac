"""`flopwatch gate`."""

import tempfile
from pathlib import Path

import typer

from flopwatch.cli import measuring, numbers, options, output
from flopwatch.cli.command import command
from flopwatch.cli.options import OUTPUT, option
from flopwatch.errors import InputError
from flopwatch.files import make_folder, require_writable

_SIDES = "The two sides"
_FILES = ("old.json", "new.json")


@command
def gate(
    base: str = typer.Argument(metavar="BASE", help="A git revision, or a folder."),
    targets: list[str] = typer.Argument(
        metavar="TARGET...",
        help="pytest tests with the flopwatch or the benchmark fixture, or files of Benchmarks.",
    ),
    *,
    fail_above: str = option(
        "PERCENT",
        "Exit with 1 if a case is significantly slower than this allows, or has begun to fail.",
        default="5%",
    ),
    fail_on: str | None = option("LIST", "inconclusive, missing or both: such cases fail too."),
    path: str | None = option(
        "LIST", "The folders to import the project from, besides its top and src.", _SIDES
    ),
    build: str | None = option("COMMAND", "A shell command that compiles each side.", _SIDES),
    base_python: str | None = option("PATH", "The base's Python, if not this one.", _SIDES),
    budget: float | None = options.seconds_option(
        "The most time to measure for. The default is 6 for each test, and at least 60."
    ),
    timeout: float = options.TIMEOUT,
    form: options.Format = options.FORMAT,
    out: Path | None = option("FOLDER", "Write the results to old.json and new.json here.", OUTPUT),
) -> None:
    """Say whether the working tree is slower than a base.

    Both versions stay alive and take turns of milliseconds, so a noisy machine disturbs them alike.

    \b
    Examples:
      flopwatch gate origin/main tests/test_speed.py --fail-above 5% --format markdown
      flopwatch gate v1.2 benchmarks/ --build "python setup.py build_ext -i"
      flopwatch gate HEAD tests/test_speed.py --base-python ../old-venv/bin/python
    """
    from flopwatch.analysis.comparison import gate_limits
    from flopwatch.gate.session import Session
    from flopwatch.gate.sides import Request, prepare_sides
    from flopwatch.report.comparison import render_comparison

    limit = numbers.share(fail_above, "--fail-above")
    gate_limits(limit, fail_on or "")
    request = Request(base, targets, options.split([path or ""]), build, base_python, timeout)
    if out and out.suffix and not out.is_dir() and out.suffix[1:].isalpha():
        raise InputError(f"--out {out}: name a folder, which gets {' and '.join(_FILES)}.")
    with tempfile.TemporaryDirectory(prefix="flopwatch-") as work:
        sides = prepare_sides(request, Path(work).resolve())
        if out:
            make_folder(out)
            require_writable(out / _FILES[0])
        session, found = Session(request, sides, limit, fail_on or "", budget), None
        try:
            with measuring.progress(100) as step:
                found = session.run(step)
        except KeyboardInterrupt:
            if session.comparison is not None:
                print(render_comparison(session.comparison, form.value, output.terminal_width()))
            kept = out and any(run.results for run in session.runs())
            output.tell(f"interrupted{f'; what was finished is in {out}' if kept else ''}.")
            raise
        finally:
            for run, name in zip(session.runs(), _FILES, strict=True):
                run.unfinished = found is None
                if out and run.results:
                    run.save(out / name)
    print(render_comparison(found, form.value, output.terminal_width()))
    if form == "csv":
        output.tell(found.summary)
    raise typer.Exit(0 if found.passed else output.FAILED)
