"""A burn's verdict on each device, from the checks that its file records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from flopwatch.results.grouping import grouped
from flopwatch.results.labels import device_facts, device_title
from flopwatch.results.result import Result
from flopwatch.results.run import Run
from flopwatch.results.units import counted

PASSED, FAILED, WARNING, NOT_CHECKED = "pass", "FAIL", "warning", "not checked"
MEMORY, KNOWN_RATE = "memory", "rate for this model"


class Check(NamedTuple):
    name: str
    outcome: str
    detail: str
    faults: Sequence[str] = ()
    """What went wrong, and when, in full."""


@dataclass
class BurnVerdict:
    host: str
    card: dict[str, Any]
    """The device's entry in the machine block."""
    title: str
    checks: list[Check]
    results: list[Result]
    unfinished: bool

    @property
    def failed(self) -> bool:
        return any(check.outcome == FAILED for check in self.checks)

    @property
    def passed(self) -> bool:
        """Whether products have run and nothing has failed."""
        return not self.failed and any(r.ok and "dtype" in r.params for r in self.results)

    @property
    def word(self) -> str:
        if self.unfinished and (self.passed or self.failed):
            return "FAIL (unfinished)" if self.failed else "PASS so far (unfinished)"
        return "FAIL" if self.failed else "PASS" if self.passed else "NOT TESTED"

    @property
    def summary(self) -> str:
        """Say what failed, or else how much was tested."""
        names = {o: [c.name for c in self.checks if c.outcome == o] for o in _HEADINGS}
        lists = [f"{_HEADINGS[o]}: {', '.join(own)}." for o, own in names.items() if own]
        elapsed = self.card["burn"]["elapsed"]
        users = [r.backend for r in self.results if r.status == "failed" and ":" in r.backend]
        if self.failed and users:
            return f"{lists[0]} The GEMM was {users[0]}, which may itself be at fault."
        if self.failed or not self.passed:
            return lists[0] if lists else "Nothing has run."
        passed = counted(sum(check.outcome == PASSED for check in self.checks), "check")
        return " ".join([f"{passed} passed in {span(elapsed)} of load.", *lists])


_HEADINGS = {FAILED: "Failed", WARNING: "Warnings", NOT_CHECKED: "Not checked"}


def burn_verdicts(run: Run) -> list[BurnVerdict]:
    """Give a verdict for each device that was burned, GPUs first."""
    burned = grouped((r for r in run if r.kind == "burn"), lambda result: result.device)
    cards = [device_facts(device, run.machine) for device in burned]
    return [
        BurnVerdict(
            str(run.machine.get("host") or ""),
            card,
            device_title(card["device"], run.machine),
            checks_of(card),
            burned[card["device"]],
            run.unfinished,
        )
        for card in sorted(cards, key=lambda card: card.get("device") == "cpu")
        if card.get("burn")
    ]


def checks_of(card: Mapping[str, Any]) -> list[Check]:
    """Read a burn's checks from a device's entry in the machine block, if it has any."""
    checks = card["burn"]["checks"] if card.get("burn") else ()
    return [Check(*map(each.get, Check._fields)) for each in checks]


def name_of_test(result: Result) -> str:
    """A result's mode, `MEMORY`, or the name of a check that failed."""
    return str(result.params.get("dtype") or result.params.get("test"))


def span(seconds: float) -> str:
    """Format a duration, such as `4.2 s`, `5 min 00 s` or `8 h 00 min`."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{seconds:.1f} s"
