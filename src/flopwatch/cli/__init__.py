"""The command line. Commands import what they need when they run, so that --help is quick."""

import importlib
import pkgutil
import sys
import traceback

import typer

from flopwatch import __version__
from flopwatch.cli.command import app
from flopwatch.cli.output import BAD_INPUT, INTERRUPTED, tell
from flopwatch.cli.streams import guard_streams
from flopwatch.errors import FlopwatchError, describe, exhaustion
from flopwatch.signals import interruptible

for _file in pkgutil.iter_modules(__path__):  # importing a module adds its commands
    importlib.import_module(f"{__name__}.{_file.name}")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"flopwatch {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _version: bool = typer.Option(
        False, "--version", help="Show the version.", callback=_print_version, is_eager=True
    ),
) -> None:
    """Time compute on CPUs and NVIDIA GPUs, and say whether the number can be believed.

    \b
    Examples:
      flopwatch run --out run.json              check this machine
      flopwatch report run.json --out run.html  make a page of it
      flopwatch compare old.json new.json       did it get slower?
      flopwatch COMMAND --help                  a command's options and examples

    The exit status is 0 when done; 1 for a wrong answer, a faulty device or a slowdown; and 2 for
    bad input, a failure to write, or if nothing could run.
    """
    import logging

    # It warns of a read-only home folder, and then does well without one.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)


def _run_command() -> int:
    """Turn every ending into a status. Only a finding may give 1, which a gate acts on."""
    try:
        with interruptible("SIGQUIT", resend=False):
            return (
                app(sys.argv[1:] or ["--help"], prog_name="flopwatch", standalone_mode=False) or 0
            )
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except Exception as error:  # noqa: BLE001
        if hasattr(error, "format_message"):  # a usage error, of Click or of Typer's copy of it
            message = " ".join(error.format_message().split())
            tell(f"{message}{'' if message.endswith(('.', '?', ')')) else '.'} See --help.")
        elif lack := exhaustion(error):
            tell(f"{lack}.")
        elif isinstance(error, FlopwatchError):
            tell(str(error))
        elif isinstance(error, OSError):
            tell(f"{describe(error)}; check the path and its permissions.")
        else:  # a bug of ours
            traceback.print_exc()
        return BAD_INPUT


def main() -> None:
    output = guard_streams()
    status = _run_command()
    sys.stdout.flush()
    if output.failure and status != INTERRUPTED:
        tell(f"cannot write standard output ({output.failure.strerror}); send it elsewhere.")
        status = BAD_INPUT
    sys.exit(status)
