"""Decides which results count when a host has run more than once. Summaries come oldest first."""

from collections.abc import Sequence
from dataclasses import replace

from flopwatch.fleet.reading import Device, RunSummary


def unresolved_problem(summaries: Sequence[RunSummary]) -> str | None:
    """The problem of one host's newest incomplete run that no later run supersedes."""
    remeasured: set[str] = set()
    whole: set[str] = set()
    for summary in reversed(summaries):
        if not summary.problem:
            remeasured.update(device.identity for device in summary.devices)
            whole.add(summary.series)
        elif summary.series not in whole and not (summary.tried and summary.tried <= remeasured):
            return summary.problem
    return None


def newest_devices(summaries: Sequence[RunSummary]) -> list[Device]:
    """Merge the runs of each device. Where several have the same case, the newest counts."""
    devices: dict[tuple[str, str], Device] = {}
    for device in (device for summary in summaries for device in summary.devices):
        key = device.host, device.identity
        if older := devices.get(key):
            redone = {case[:3] for case in (*device.timings, *device.failures)}
            timings = {c: t for c, t in older.timings.items() if c[:3] not in redone}
            failures = {c: r for c, r in older.failures.items() if c[:3] not in redone}
            failures = {c: r for c, r in failures.items() if c.burn_check not in device.burn_checks}
            devices[key] = replace(
                device,
                timings=device.timings | timings,
                failures=device.failures | failures,
                skips={k: r for k, r in older.skips.items() if k not in redone} | device.skips,
            )
        else:
            devices[key] = device
    return list(devices.values())
