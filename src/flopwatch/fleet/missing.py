"""Finds cards and cases that a host lacks, compared with its peers and its earlier files."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from flopwatch.fleet.reading import Case, Device, Key, RunSummary

Hosts = Mapping[str, Sequence[RunSummary]]
"""Each host's runs that hold results, oldest first."""


@dataclass
class MissingCases:
    """Cases that most devices of a model ran, and this one did not."""

    device: Device
    cases: list[Case]
    usual: int

    @property
    def message(self) -> str:
        first = self.cases[0]
        why = self.device.skips.get(first[:3], "not tried")
        return (
            f"{self.device.label} lacks {len(self.cases)} of the {self.usual} cases that most of "
            f"its peers ran, such as {first.label} ({why})"
        )


def missing_cases(devices: Sequence[Device]) -> Iterator[MissingCases]:
    """Find cases that a device did not run, though most did; or skipped, though half ran them."""
    counts = Counter(key for device in devices for key in _ran(device))
    usual = {
        key: count
        for key, count in counts.items()
        if 2 * count >= len(devices) and "peer" not in json.loads(key[2])  # each card has its own
    }
    for device in devices:
        ran = _ran(device)
        lacking = [
            Case(*key)
            for key, count in usual.items()
            if key not in ran and (key in device.skips or 2 * count > len(devices))
        ]
        if lacking:
            yield MissingCases(device, lacking, len(usual))


def _ran(device: Device) -> dict[Key, None]:
    keys = (case[:3] for case in (*device.timings, *device.failures) if not case.burn_check)
    return dict.fromkeys(key for key in keys if key not in device.skips)


def lost_cards(hosts: Hosts) -> dict[str, list[Device]]:
    """For each host, find the cards that an earlier file has and a later one has lost."""
    gpu_hosts = [own for own in hosts.values() if any(summary.cards for summary in own)]
    # A run without cards is no sign of a loss if most other hosts also ran their CPU apart.
    others_apart = sum(not all(summary.cards for summary in own) for own in gpu_hosts) - 1
    usual = 2 * others_apart > len(gpu_hosts) - 1 or len(gpu_hosts) == 1
    lost: dict[str, list[Device]] = defaultdict(list)
    for host, own in hosts.items():
        seen: set[str] = set()
        for place in reversed(range(len(own))):
            summary = own[place]
            gone = summary.cards - seen
            if gone and _has_shrunk(summary, own[place + 1 :], cpu_apart_is_usual=usual):
                lost[host] += [device for device in summary.devices if device.identity in gone]
            seen |= summary.cards
    return {host: cards for host, cards in lost.items() if cards}


def _has_shrunk(old: RunSummary, later: Sequence[RunSummary], *, cpu_apart_is_usual: bool) -> bool:
    """Whether a later run has fewer of the same cards. Runs on other cards do not count."""
    for new in reversed(later):
        chosen = len(new.tried) == 1 and len(old.cards) > 2  # one card, to confirm a finding
        if new.cards & old.cards and not chosen:
            return len(new.cards) < len(old.cards)
    if not later or later[-1].cards:
        return False
    before = _cpu_cases(old)
    return not cpu_apart_is_usual or bool(before and before <= _cpu_cases(later[-1]))


def _cpu_cases(summary: RunSummary) -> set[Key]:
    return {key for device in summary.devices if device.label == "cpu" for key in _ran(device)}


def without_cards(hosts: Hosts) -> dict[str, bool]:
    """Find hosts with no card, where most have some.

    The value says whether most hosts with the same CPU have some too.
    """
    gpuless = {host for host, own in hosts.items() if not any(summary.cards for summary in own)}
    balance: Counter[str | None] = Counter()
    for host, own in hosts.items():
        balance[own[-1].processor] += -1 if host in gpuless else 1
    alike = {host: balance[hosts[host][-1].processor] >= 0 for host in sorted(gpuless)}
    return {host: same for host, same in alike.items() if same or 2 * len(gpuless) <= len(hosts)}
