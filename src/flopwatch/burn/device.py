"""One device's burn: its tests in turn, until the time is up or its worker is lost."""

import dataclasses
import itertools
import threading
import time
from collections.abc import Sequence
from typing import Any

from flopwatch.analysis.burn import FAILED, MEMORY, checks_of
from flopwatch.burn.account import ON_A_CPU, Account
from flopwatch.burn.jobs import BurnJob, Step
from flopwatch.burn.record import Record, rate_checks, reason_of
from flopwatch.devices.nvml import Reading
from flopwatch.results.result import Result
from flopwatch.results.units import quantity
from flopwatch.runner.supervisor import Supervisor

_FEWEST_CYCLES, _LONGEST_TURN = 6, 5.0
_SHORTEST_ON_A_GPU = 0.5  # it rests for some milliseconds a turn, while the host makes inputs


class DeviceBurn:
    """One device's burn.

    `prepare` and `burn` run on the device's own thread, and the rest on any.
    """

    def __init__(
        self,
        jobs: Sequence[BurnJob],
        duration: float,
        card: dict[str, Any],
        account: Account | None,
    ) -> None:
        """`jobs` has one for each test, the memory's last. `card` is in the machine block."""
        self._jobs, self._duration, self._card, self.account = jobs, duration, card, account
        self._records = {job.title: Record(job.blank(job.title)) for job in jobs}
        self._lock, self._ended = threading.Lock(), False
        self._start: float | None = None
        self._elapsed, self._doing = 0.0, "setting up"
        self.has_begun = False

    def prepare(self, supervisor: Supervisor) -> None:
        """Run each test once, which loads, compiles and allocates what it needs."""
        for job in self._jobs:
            if job.title != MEMORY or any(r.progress.calls for r in self._records.values()):
                self._step(supervisor, job)

    def burn(self, supervisor: Supervisor, start: float) -> None:
        """Give each test that can run the same share of the time, and at least one turn."""
        jobs = [job for job in self._jobs if self._records[job.title].progress.calls]
        if not jobs:
            return
        self._start = start
        if self.account:
            self.account.start = start
        share = self._duration / len(jobs)
        shortest = min(share, _SHORTEST_ON_A_GPU) if jobs[0].device.is_gpu else 0
        turn = min(max(share / _FEWEST_CYCLES, shortest), _LONGEST_TURN)
        steps = max(1, round(turn))
        for cycle, job in ((cycle, job) for cycle in itertools.count() for job in jobs):
            record, left = self._records[job.title], start + self._duration - time.monotonic()
            if self._ended or (cycle and left <= 0):
                break
            # One whose single pass is longer than a turn waits for the others to catch up.
            for _ in range(steps if record.progress.elapsed <= (cycle + 0.5) * turn else 0):
                if cycle and time.monotonic() >= start + self._duration:
                    break
                self._step(supervisor, dataclasses.replace(job, seconds=turn / steps))
        self._doing = "done"

    def _step(self, supervisor: Supervisor, job: BurnJob) -> None:
        if self._ended:
            return
        began = time.monotonic()
        step = next(supervisor.run(job), {}).get(job.title)
        self._ended = step is None or step.status == "failed"  # None if the burn was interrupted
        if not isinstance(step, Step):
            return
        reading = self.account.reading if self.account else Reading()
        start = 0 if self._start is None else began - self._start
        with self._lock:
            self._records[job.title].add(step, start, reading, timed=bool(job.seconds))
            self.has_begun = True
            if job.seconds and step.seconds:
                self._elapsed += (
                    step.progress.elapsed
                )  # not the clock's, which runs on after Ctrl-Z
                self._doing = _state(job.title, step, reading)

    def snapshot(self) -> list[Result]:
        """Give the results so far, and put the checks in the machine block.

        A failed check that is no test's gets a failed result, for programs that read only those.
        """
        with self._lock:
            records = [*self._records.values()]
            results, checks = [r.result for r in records], [r.check for r in records]
            model = self._card.get("uuid") and self._card.get("name")
            others = rate_checks(records, model, self._card.get("memory") or 0)
            products = [record.progress for record in records if record.name != MEMORY]
            elapsed, working = sum(p.elapsed for p in products), sum(p.working for p in products)
        others += self.account.checks() if self.account else [ON_A_CPU]
        for check in (check for check in others if check.outcome == FAILED):
            results.append(failure := self._jobs[-1].blank(MEMORY))
            failure.params, failure.unit = {"test": check.name}, None
            failure.fail(reason_of(check))
        for result in results:
            result.device_uuid = self._card.get("uuid")
        self._card["burn"] = {
            "duration": self._duration,
            "elapsed": self._elapsed,
            "checking": 1 - working / elapsed if elapsed else None,
            "checks": [check._asdict() for check in checks + others],
        }
        return results

    def status(self) -> str:
        """A line for the live display, as of the last snapshot."""
        failed = ", ".join(check.name for check in checks_of(self._card) if check.outcome == FAILED)
        return (
            f"{self._card['device']:7} {f'FAIL: {failed}' if failed else 'no fault'}  {self._doing}"
        )


def _state(name: str, step: Step, reading: Reading) -> str:
    rate = (step.flops or step.bytes or 0) / (step.seconds or 1)
    words = [f"{name:8} {quantity(rate, step.unit or ''):>12}"]
    words += [f"{reading.power:.0f} W"] if reading.power else []
    words += [f"{reading.temperature:.0f} °C"] if reading.temperature else []
    return "  ".join(words)
