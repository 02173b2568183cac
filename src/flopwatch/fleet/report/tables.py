"""A fleet's findings as sentences and tables."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from flopwatch.analysis.burn import KNOWN_RATE
from flopwatch.errors import WRONG
from flopwatch.fleet.findings import Findings
from flopwatch.fleet.group import Slowdown
from flopwatch.fleet.hosts import fold_hosts
from flopwatch.fleet.reading import Device
from flopwatch.report.tables.table import Column, Table
from flopwatch.results.grouping import grouped
from flopwatch.results.units import counted, duration, percent, quantity

_IDENTITY = ("host", "device", "UUID")
_NUMBERS = {"behind", "devices", "cases", "scatter", "bar", "median", "of reference", "its share"}


def is_wrong(reason: str) -> bool:
    """Whether a failure is a wrong answer, rather than a crash, a hang or an exception."""
    return WRONG in reason


def verdict(findings: Findings) -> str:
    reasons = [device.failures.values() for device in findings.devices]
    stragglers = len({slowdown.device for slowdown in findings.slowdowns})
    slow = len({ratio.model for ratio in findings.reference_ratios if ratio.slow})
    wrong = sum(any(map(is_wrong, own)) for own in reasons)
    broken = sum(not all(map(is_wrong, own)) for own in reasons)
    counts = {
        counted(stragglers, "straggler"): stragglers,
        f"{counted(slow, 'model')} slow throughout": slow,
        f"{counted(wrong, 'device')} with wrong answers": wrong,
        f"{counted(broken, 'device')} with other failures": broken,
        counted(len(findings.missing), "missing node"): len(findings.missing),
    }
    faults = [words for words, count in counts.items() if count]
    faults = faults or ["no stragglers, wrong answers or missing nodes"]
    if doubted := {slowdown.device for slowdown in findings.possible_slowdowns}:
        faults.append(f"{counted(len(doubted), 'device')} in doubt")
    if findings.damaged:
        faults.append(counted(len(findings.damaged), "damaged file"))
    hosts = counted(len({device.host for device in findings.devices}), "host")
    words = f"{counted(len(findings.devices), 'device')} on {hosts}: {', '.join(faults)}."
    return words + _burn_outcome(findings)


def _burn_outcome(findings: Findings) -> str:
    outcomes = [
        "FAIL" if any(case.kind == "burn" for case in device.failures) else "PASS"
        for device in findings.devices
        if device.host not in findings.missing or device.failures
        if any(case.kind == "burn" for case in (*device.timings, *device.failures))
    ]
    passed = outcomes.count("PASS")
    return f" Burn: {passed:,} PASS, {len(outcomes) - passed:,} FAIL." if outcomes else ""


def notes(findings: Findings) -> list[str]:
    """Say what could not be judged."""
    lines = [f"Not read: {damage}" for damage in findings.damaged] + findings.not_compared
    judged = {ratio.model for ratio in findings.reference_ratios}
    judged |= {device.model for device in findings.devices if KNOWN_RATE in device.burn_checks}
    for group in findings.groups:
        if alone := [device.host for device, own in group.speeds.items() if not own]:
            lines.append(
                f"{group.model}: no other device ran the same cases in the same way as on "
                f"{fold_hosts(alone)}, so a straggler there would not show."
            )
        if group.model not in judged:
            lines.append(
                f"{group.model}: no case is in {findings.reference}, so it would not show if all "
                "were slow. --baseline takes a healthy machine's file of the same cases."
            )
    return lines


def _table(title: str, headings: Sequence[str], rows: list[list[str]], keys: int = 1) -> Table:
    return Table(title, [Column(h, left=h not in _NUMBERS) for h in headings], rows, keys)


def _identity(device: Device) -> list[str]:
    return [device.host, device.label, device.uuid]


def group_table(findings: Findings) -> Table:
    lowest_last = sorted(findings.reference_ratios, key=lambda ratio: -ratio.share)
    reference_ratios = {(s.model, s.workload): percent(s.share) for s in lowest_last}
    rows = []
    for group in findings.groups:
        for workload, cases in grouped(group.stats.items(), lambda pair: pair[0].name).items():
            case, best = max(cases, key=lambda c: (c[1].devices, c[1].rate or 0, -c[1].seconds))
            peers = [typical for _, typical in cases if typical.devices > 1]
            rows.append(
                [
                    group.model,
                    workload,
                    f"{best.devices:,}",
                    str(len(cases)),
                    quantity(best.rate, case.unit or "/s") if best.rate else duration(best.seconds),
                    percent(median(typical.scatter for typical in peers)) if peers else "",
                    percent(median(typical.threshold for typical in peers)) if peers else "",
                    reference_ratios.get((group.model, workload), ""),
                ]
            )
    headings = ["model", "workload", "devices", "cases", "median", "scatter", "bar", "of reference"]
    table = _table("Groups", headings, rows, 2)
    table.notes = [
        "The median is of the fastest case. A straggler is further behind than the bar. "
        f"The reference is {findings.reference}."
    ]
    return table


def fault_tables(findings: Findings) -> list[Table]:
    """Make a table for each kind of fault that was found."""
    stragglers = [
        [*_slowdown(own[0]), ", ".join(f"{s.case.name} {s.slow_cases}/{s.cases}" for s in own)]
        for own in grouped(findings.slowdowns, lambda slowdown: slowdown.device).values()
    ]
    unsure = [*map(_slowdown, findings.possible_slowdowns)]
    slow = defaultdict(list)
    for s in findings.reference_ratios:
        if s.slow:
            row = [s.model, s.workload, percent(s.share), s.worst.label, percent(s.least_share)]
            slow[f"Slow throughout, against {s.reference}"].append(row)
    failures = [
        [*_identity(device), case.label, reason]
        for device in findings.devices
        for case, reason in device.failures.items()
    ]
    wrong, broken = ([f for f in failures if is_wrong(f[-1]) == which] for which in (True, False))
    missing = grouped(findings.missing, findings.missing.__getitem__)
    faults = [[*_identity(device), fault] for device in findings.devices for fault in device.faults]
    odd = [[o.what, o.value, o.usual, fold_hosts(o.hosts)] for o in findings.mismatches]
    behind = [*_IDENTITY, "workload", "behind", "what explains it", "worst case"]
    slow_headings = ["model", "workload", "of reference", "worst case", "its share"]
    tables = [
        _table("Stragglers", [*behind, "slow cases"], stragglers, 2),
        _table("Behind, but too noisy to be sure: measure again", behind, unsure, 2),
        *(_table(title, slow_headings, rows, 2) for title, rows in slow.items()),
        _table("Wrong answers", [*_IDENTITY, "case", "why"], wrong, 2),
        _table("Other failures", [*_IDENTITY, "case", "why"], broken, 2),
        _table("Missing nodes", ["nodes", "why"], [[fold_hosts(n), r] for r, n in missing.items()]),
        _table("Heat, links and memory errors", [*_IDENTITY, "the card is"], faults, 2),
        _table("Odd versions and counts", ["what", "is", "most have", "hosts"], odd),
    ]
    return [table for table in tables if table.rows]


def _slowdown(slow: Slowdown) -> list[str]:
    case = slow.case
    return [*_identity(slow.device), case.name, percent(slow.behind), slow.evidence, case.label]
