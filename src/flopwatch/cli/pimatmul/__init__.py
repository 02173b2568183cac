"""`flopwatch pimatmul`."""

import json
import os
import sys

import typer

from flopwatch.cli.command import command
from flopwatch.cli.options import option, switch, timeout_option
from flopwatch.cli.output import FAILED, tell


@command
def pimatmul(
    *,
    backend: str = option(
        "NAME", "tensorflow, torch, jax, numpy, cupy, jittor or flopwatch.", default="tensorflow"
    ),
    legacy_rate: bool = switch("--legacy-rate", "Use the original's too low operation count."),
    timeout: float = timeout_option(600, "repetition"),
) -> None:
    """Run Thoth's PiMatmul indicator and print its JSON.

    \b
    Environment variables, with their defaults:
      MATMUL_DTYPE=float32      or float16, float64, int32
      MATMUL_DEVICE=cpu         or gpu
      MATMUL_REPS=50            2000 with torch
      MATMUL_MINI_BATCH=40      products in a repetition; not with torch
      MATMUL_MATRIX_SIZE=512

    \b
    Examples:
      flopwatch pimatmul
      MATMUL_DEVICE=gpu MATMUL_DTYPE=float16 flopwatch pimatmul --backend torch
    """
    from flopwatch.cli.pimatmul.indicator import read_settings, run_indicator
    from flopwatch.errors import FailedError

    settings = read_settings(os.environ, backend.strip().lower())
    try:
        record = run_indicator(settings, legacy=legacy_rate, timeout=timeout)
    except FailedError as error:
        tell(f"{error}.")
        raise typer.Exit(FAILED) from None
    json.dump(record, sys.stdout, indent=2)
    sys.stdout.flush()
    if sys.stdout.isatty():  # the original ends without a newline
        print()
