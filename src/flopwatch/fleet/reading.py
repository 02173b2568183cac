"""Reads a fleet's result files, keeping only the numbers that a comparison needs."""

import json
import multiprocessing
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

from flopwatch.analysis.acceptance import card_faults
from flopwatch.analysis.burn import NOT_CHECKED, WARNING, checks_of
from flopwatch.errors import InputError
from flopwatch.results.cases import case_label, is_trial
from flopwatch.results.destination import OUR_NAME
from flopwatch.results.grouping import grouped
from flopwatch.results.labels import device_facts
from flopwatch.results.machines import unmet_expectations
from flopwatch.results.result import Result
from flopwatch.results.run import load

_FILES_FOR_A_PROCESS, _MOST_PROCESSES = 50, 8
UNFINISHED = "its run did not finish, so only a part of its results is here"
SERIES = ("sm_clock", "memory_clock", "power", "temperature")
Key = tuple[str, str, str]
"""A case's name, backend and params."""


class Case(NamedTuple):
    """What was measured, and how. Only times of equal cases are compared."""

    name: str
    backend: str
    params: str
    cache: str | None = None
    timer: str | None = None
    threads: int | None = None
    unit: str | None = None
    sustained: bool = False
    kind: str = ""

    def as_result(self, rate: float | None = None) -> Result:
        fields: dict[str, Any] = {**self._asdict(), "params": json.loads(self.params)}
        del fields["sustained"]  # a flag here, and a record there
        return Result(**fields, rate=rate)

    @property
    def work(self) -> tuple[Key, bool]:
        """What was measured, whatever the method."""
        return self[:3], self.sustained

    @property
    def burn_check(self) -> str:
        """Its name, if it is a check of every burn. Most have a result only if they fail."""
        return str(json.loads(self.params).get("test", "")) if self.kind == "burn" else ""

    @property
    def method(self) -> str:
        known = {"timer": self.timer, "cache": self.cache, "threads": self.threads}
        return ", ".join(f"{name} {value}" for name, value in known.items() if value) or "unknown"

    @property
    def label(self) -> str:
        return case_label(self.as_result(), device=False) + " sustained" * self.sustained


class Timing(NamedTuple):
    """One device's time for a case, with the middle value of each series of its telemetry."""

    seconds: float
    lower_bound: float
    """The lower end of the time's interval."""
    rate: float | None
    throttle: tuple[str, ...]
    other_processes: float | None
    warnings: tuple[str, ...]
    sm_clock: float | None
    memory_clock: float | None
    power: float | None
    temperature: float | None


@dataclass(eq=False)
class Device:
    host: str
    label: str
    card: dict[str, Any]
    """Its entry in the machine block."""
    versions: dict[str, str]
    faults: list[str]
    timings: dict[Case, Timing] = field(default_factory=dict)
    failures: dict[Case, str] = field(default_factory=dict)
    skips: dict[Key, str] = field(default_factory=dict)

    @property
    def model(self) -> str:
        return self.card.get("name") or ("unnamed CPU" if self.label == "cpu" else "unnamed GPU")

    @property
    def uuid(self) -> str:
        return self.card.get("uuid") or ""

    @property
    def burn_checks(self) -> set[str]:
        """The names of those that its burn could make."""
        return {check.name for check in checks_of(self.card) if check.outcome != NOT_CHECKED}

    @property
    def identity(self) -> str:
        """What identifies it within its host. A label changes with the cards that are visible."""
        return "cpu" if self.label == "cpu" else self.uuid or self.label


@dataclass
class RunSummary:
    """What one result file holds."""

    path: Path
    host: str | None
    created: str = ""
    devices: list[Device] = field(default_factory=list)
    problem: str | None = None
    """Why the run is incomplete, if it is."""
    tried: frozenset[str] = frozenset()
    """The `identity` of each device that has results here, even if all are skipped."""
    processor: str | None = None
    damage: str | None = None

    @property
    def cards(self) -> frozenset[str]:
        return self.tried - {"cpu"}

    @property
    def series(self) -> str:
        """The part of the file's name that all runs on the same host and devices share."""
        match = OUR_NAME.fullmatch(self.path.name)
        return match["series"] if match else str(self.path)

    @property
    def age_key(self) -> tuple[str, str]:
        """Sorts by age. The time in the name serves for damaged files, and breaks ties."""
        match = OUR_NAME.fullmatch(self.path.name)
        moment = (match and match["moment"]) or ""
        return re.sub("[-:Z]", "", self.created) or moment[:-3], moment


def host_in_name(path: Path) -> str | None:
    """The host, if `run --out FOLDER/` named the file."""
    match = OUR_NAME.fullmatch(path.name)
    return match["host"] if match else None


def read_summaries(paths: Sequence[Path]) -> list[RunSummary]:
    """Summarize each file, and return the summaries oldest first."""
    shared: dict[Case, Case] = {}  # one object for each case, not one for each device
    summaries = []
    for summary in _read_all(paths):
        for device in summary.devices:
            device.timings = {shared.setdefault(c, c): t for c, t in device.timings.items()}
        summaries.append(summary)
    return sorted(summaries, key=lambda summary: summary.age_key)


def _read_all(paths: Sequence[Path]) -> Iterator[RunSummary]:
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    processes = min(cores, _MOST_PROCESSES, len(paths) // _FILES_FOR_A_PROCESS)
    if processes < 2:
        yield from map(read_summary, paths)
        return
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(processes, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        yield from pool.map(read_summary, paths, chunksize=8)
    finally:
        pool.shutdown(cancel_futures=True)


def read_summary(path: Path) -> RunSummary:
    try:
        run = load(path)
    except InputError as error:
        why = f"its file {path.name} is damaged"
        return RunSummary(path, host_in_name(path), problem=why, damage=str(error))
    machine = run.machine
    host = str(machine.get("node") or machine.get("host") or path.stem)
    by_device = grouped((r for r in run if not is_trial(r)), lambda result: result.device)
    devices = [_device(host, label, results, machine) for label, results in by_device.items()]
    idle = [device.label for device in devices if not device.timings and not device.failures]
    problem: str | None = None
    if run.unfinished:
        problem = UNFINISHED
    elif objections := unmet_expectations(machine):
        problem = " ".join(objections)
    elif not devices:
        problem = f"its file {path.name} holds no results"
    elif idle and (idle != ["cpu"] or len(devices) == 1):  # a workload may be for GPUs alone
        label = next((label for label in idle if label != "cpu"), "cpu")
        problem = f"nothing could run on {label}: {by_device[label][0].reason}"
    busy = [device for device in devices if device.label not in idle]
    tried = frozenset(device.identity for device in devices)
    processor = device_facts("cpu", machine).get("name")
    return RunSummary(path, host, run.created or "", busy, problem, tried, processor)


def _device(host: str, label: str, results: list[Result], machine: dict[str, Any]) -> Device:
    card = device_facts(label, machine)
    card = card | {"uuid": card.get("uuid") or results[0].device_uuid}
    versions = {key: card.get(key) for key in ("driver", "cuda")} | (machine.get("libraries") or {})
    device = Device(
        host,
        label,
        card,
        {name: str(version) for name, version in versions.items() if version},
        card_faults(card | {"name": None}, results),  # rates are judged for the whole group
    )
    if errors := card.get("ecc_uncorrected_errors"):
        device.faults.append(f"counting uncorrected ECC errors: {errors:g}")
    warnings = (check for check in checks_of(card) if check.outcome == WARNING)
    device.faults += [f"under a warning for {check.name}: {check.detail}" for check in warnings]
    for result in results:
        name, backend, _, params = result.key
        if result.status == "failed":
            case = Case(name, backend, params, kind=result.kind)
            device.failures[case] = result.reason or "failed"
        elif result.status == "skipped":
            device.skips[name, backend, params] = result.reason or "skipped"
        elif result.seconds:
            method = result.cache, result.timer, result.threads, result.unit
            case = Case(name, backend, params, *method, kind=result.kind)
            lower_bound = min(result.seconds, *result.interval or (result.seconds,))
            device.timings[case] = _timing(result, result.seconds, lower_bound, result.telemetry)
            if held := result.sustained:
                timing = _timing(result, held["seconds"], held["seconds"], held.get("telemetry"))
                device.timings[case._replace(sustained=True)] = timing
    return device


def _timing(
    result: Result, seconds: float, lower_bound: float, telemetry: dict[str, Any] | None
) -> Timing:
    record = telemetry or {}
    return Timing(
        seconds,
        lower_bound or seconds,
        result.rate and result.rate * (result.seconds or seconds) / seconds,
        tuple(record.get("throttle") or ()),
        record.get("other_processes"),
        tuple([warning.code for warning in result.warnings]),
        *[middle(record.get(name) or ()) for name in SERIES],
    )


def middle(values: Sequence[float | None]) -> float | None:
    """The median of the values that are known; of two in the middle, the lower."""
    known = [value for value in values if value is not None]
    return median_low(known) if known else None
