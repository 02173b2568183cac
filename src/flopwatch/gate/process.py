"""The gate's handle on one side's process, which is suspended whenever it is not its turn."""

import contextlib
import os
import time

from flopwatch.errors import InputError
from flopwatch.gate.messages import Collected, Finished, Go, RunUnit, Stop, Turn, Waiting, lies_in
from flopwatch.gate.side import run_side
from flopwatch.gate.sides import Side
from flopwatch.results.result import Result
from flopwatch.runner.worker import Worker, WorkerLostError

Message = Waiting | Turn | Finished


class SideProcess(contextlib.AbstractContextManager["SideProcess"]):
    """One side's worker.

    A crash or a hang fails the unit that was running, and the next gets a new process.
    """

    def __init__(self, side: Side, seed: int, *, first: bool) -> None:
        hashing = os.environ.get("PYTHONHASHSEED", "")
        seeded = {"PYTHONHASHSEED": hashing if hashing.isdecimal() else str(seed)}
        self._worker = Worker(side.spec._replace(environment={**side.spec.environment, **seeded}))
        self.side, self._start = side, side.start._replace(seed=seed, describe_machine=first)
        self.collected = Collected([], {})
        self.seconds_hung = 0.0
        self._unit = ""

    def launch(self) -> None:
        self._worker.start(run_side, self._start)

    def collect(self) -> None:
        """Wait until the process has loaded the targets."""
        try:
            self.collected = self._worker.receive()
        except WorkerLostError as loss:
            self.collected = Collected([], {"": f"loading the targets {loss}"})
        self._worker.suspend()

    def begin(self, unit: str, later: list[str]) -> Message:
        """Run a unit up to its first measurement. `later` are the units that follow."""
        self._unit = unit
        if unit in self.collected.units and not self._worker.running:
            self.launch()
            self.collect()
        units, errors = self.collected
        if unit in units:
            following = next((each for each in later if each in units), None)
            return self.ask(RunUnit(unit, following))
        reasons = [reason for place, reason in errors.items() if lies_in(unit, place)]
        return self._failure(reasons[0]) if reasons else Finished([], {}, set(), None)

    def ask(self, request: RunUnit | Go | Stop) -> Message:
        """Let the process run until its next message."""
        began = time.monotonic()
        try:
            self._worker.send(request)
            message: Message | str = self._worker.receive()
        except WorkerLostError as loss:
            self.seconds_hung += (time.monotonic() - began) * loss.hung
            return self._failure(str(loss))
        except InputError as error:
            self._worker.close()
            return self._failure(str(error))
        if isinstance(message, str):
            self._worker.close()
            return self._failure(f"it ended the session: {message}")
        self._worker.suspend()
        return message

    def _failure(self, reason: str) -> Finished:
        result = Result(kind="function", name=self._unit)
        result.fail(reason)
        return Finished([result], {}, set(), None)

    def finish(self) -> None:
        """Ask the process to end its session, with its fixtures and its conftests' hooks."""
        if self._worker.running:
            self._worker.send(None)

    def wait(self) -> None:
        with contextlib.suppress(WorkerLostError, InputError):
            self._worker.receive()

    def __exit__(self, *_: object) -> None:
        self._worker.close()
