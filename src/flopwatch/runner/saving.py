"""Keeping a result file up to date while results arrive."""

import time
from collections.abc import Callable
from pathlib import Path

from flopwatch.errors import InputError
from flopwatch.results.result import Result
from flopwatch.results.run import Run

_QUICK_SAVE = 0.02


class Saver:
    """Brings `run` up to date from `results`, and writes it to `out` if there is one."""

    def __init__(self, run: Run, out: Path | None, results: Callable[[], list[Result]]) -> None:
        self._run, self._out, self._results = run, out, results
        self._due = 0.0

    def offer(self) -> None:
        """A file that has grown slow to write is written less often, and a pipe only at the end."""
        start = time.monotonic()
        if self._out and start >= self._due and (self._out.is_file() or not self._out.exists()):
            self._save()
            cost = time.monotonic() - start
            self._due = start + 20 * cost if cost > _QUICK_SAVE else 0

    def _save(self) -> None:
        self._run.results = self._results()
        if self._out and self._run.results:
            try:
                self._run.save(self._out)
            except OSError as error:
                raise InputError(
                    f"--out {self._out}: {error.strerror}; the run stops here."
                ) from None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._save()
