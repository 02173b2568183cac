"""What a page says in words: its verdict, its best figures and its warnings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from flopwatch.analysis.acceptance import card_faults, share_of_known
from flopwatch.analysis.burn import BurnVerdict, burn_verdicts
from flopwatch.analysis.gemm import baseline_name, by_device_and_dtype, ratios
from flopwatch.analysis.speedups import Speedup, is_baseline, speedups
from flopwatch.analysis.verdict import judge_race, race_title, trusted_rate
from flopwatch.report.pages.frame import Figure, Notice, Severity
from flopwatch.report.tables.burn import fault_lines
from flopwatch.report.tables.checkup import summary_tables
from flopwatch.report.tables.explanation import finding_lines
from flopwatch.results import units
from flopwatch.results.cases import case_label, is_benchmark, is_workload
from flopwatch.results.explanation import Explanation, floor_text
from flopwatch.results.grouping import grouped
from flopwatch.results.labels import device_facts, device_title, short_labels
from flopwatch.results.result import Result
from flopwatch.results.run import Run

_NO_KNOWN_RATES = "There are no known rates to compare it with."
_MOST_CASES = 50
_MOST_NOTICES = 20
_MEANINGS = {
    "noisy": "The time is not well known",
    "drift": "The speed changed during the measurement",
    "throttled": "The GPU slowed itself down",
    "launch-bound": "Launching takes longer than running",
    "cache-resident": "The data stayed in the cache",
    "above-peak": "Faster than the hardware allows",
    "contended": "Something else was using the device",
    "coarse-timer": "Too short for the timer",
    "low-precision": "Less accurate than its type promises",
    "unwaited": "The work was not waited for",
    "cached": "A stored answer was timed",
    "changed-arguments": "The calls did not all do the same work",
    "constant-inputs": "The inputs flatter the GPU",
    "call-overhead": "The time includes a call through ctypes",
    "uncounted": "The work could not be counted",
    "wider-bounds": "The answer was checked within wider bounds",
    "unchecked": "The answer could not be checked",
}


def verdict(results: Sequence[Result]) -> tuple[str, Severity]:
    good = [result for result in results if result.ok]
    if failed := sum(result.status == "failed" for result in results):
        return f"{failed:,} of {units.counted(failed + len(good), 'result')} failed.", "bad"
    if not good:
        return "Nothing was measured.", "doubtful"
    if len(good) == 1 and isinstance(total := good[0], Explanation) and total.seconds:
        text = f"{total.name} takes {units.duration(total.seconds)}"
        if total.floor_seconds:
            text += f", and its floors add up to {floor_text(total)}"
        return f"{text}.", "doubtful" if total.warnings or total.findings else "good"
    checked = sum(result.error is not None for result in good)
    doubted = sum(bool(result.warnings) for result in good)
    answers = {len(good): "every answer right", 0: "answers not checked"}
    words = [
        answers.get(checked, f"{checked:,} checked and right"),
        f"{doubted:,} with warnings" if doubted else "no warnings",
    ]
    text = f"{units.counted(len(good), 'result')}: {', '.join(words)}."
    return text, "doubtful" if doubted or checked < len(good) else "good"


def device_verdicts(run: Run) -> Iterator[Notice]:
    """PASS or FAIL for each device of a check-up or a burn."""
    yield from map(burn_notice, burn_verdicts(run))
    checked = filter(is_workload, run if summary_tables(run) else ())
    for device, own in grouped(checked, lambda result: result.device).items():
        card, title = device_facts(device, run.machine), device_title(device, run.machine)
        counts, severity = verdict(own)
        faults = [f"It is {fault}." for fault in card_faults(card, own)]
        if faults or severity == "bad":
            yield Notice(f"FAIL: {title}", " ".join([counts, *faults]), "bad")
        elif any(result.ok for result in own):
            known = any(share_of_known(result, card.get("name")) for result in own)
            rates = "Its rates are in line with its model's." if known else _NO_KNOWN_RATES
            word = "PASS so far (unfinished)" if run.unfinished else "PASS"
            words = f"{counts} {rates} This was brief: flopwatch burn tests it hot."
            yield Notice(f"{word}: {title}", words, "doubtful" if run.unfinished else "good")


def burn_notice(burn: BurnVerdict) -> Notice:
    severity: Severity = "good" if burn.passed and not burn.unfinished else "doubtful"
    faults = fault_lines(burn)
    title, text = f"{burn.word}: {burn.title}", " ".join([burn.summary, *faults[:1]])
    return Notice(title, text, "bad" if burn.failed else severity, faults if faults[1:] else ())


def winners(run: Run) -> Iterator[str]:
    """Say who was faster, wherever several implementations did the same work."""
    for where, dtype, implementations in by_device_and_dtype(run.results, run.machine):
        base, words = baseline_name(implementations), []
        for name, by_shape in ratios(implementations).items():
            if own := list(by_shape.values()):
                mean = f"geometric mean of {len(own):,} shapes" if own[1:] else "one shape"
                words.append(
                    f"{name} has {geometric_mean(own):.2f} times the rate of {base} ({mean})"
                )
        if words:
            yield f"{dtype} GEMM on {where}: {'; '.join(words)}."

    found = speedups(run.results)
    rivals = (r for r in run if id(r) in found and is_benchmark(r) and not is_baseline(r))
    for (name, device), compared in grouped(rivals, lambda r: (r.name, r.device)).items():
        words = [
            f"{backend} {_mean_speedup([found[id(result)] for result in cases])}"
            for backend, cases in grouped(compared, lambda result: result.backend).items()
        ]
        subject = f"{name} on {device_title(device, run.machine)}"
        yield f"{subject}, speed-up over {compared[0].baseline}: {'; '.join(words)}."

    for title, contenders in grouped(run.results, race_title).items():
        if title is not None and len(contenders) > 1:
            yield f"{title}: {judge_race(contenders, short_labels(contenders))}"


def _mean_speedup(cases: Sequence[Speedup]) -> str:
    ties = sum(case.tie for case in cases)
    mean = f"geometric mean of {len(cases):,} cases" if cases[1:] else "one case"
    tied = f", with {units.counted(ties, 'tie')}" if ties else ""
    return f"{units.ratio(geometric_mean(case.ratio for case in cases))} ({mean}{tied})"


def explained(run: Run) -> Iterator[str]:
    for total in run:
        if isinstance(total, Explanation) and total.ok:
            yield from (f"{total.name}: {line}" for line in finding_lines(total))


def best_figures(run: Run) -> Iterator[Figure]:
    """The top rate of each workload on each device, or the time of a lone result."""

    def kind(result: Result) -> tuple[str, str, str, str]:
        dtype = str(result.params.get("dtype", "")) if result.unit == "FLOP/s" else ""
        return result.device, "" if result.contender else result.name, dtype, result.unit or ""

    for (device, name, dtype, _), own in grouped((r for r in run if r.rate), kind).items():
        result = max(own, key=trusted_rate)
        what = " ".join(filter(None, ["best", dtype, name, "on", device]))
        facts = [result.contender or result.backend]
        if kernel := result.params.get("kernel"):
            facts[0] += f" {kernel}"
        if limit := result.limit:
            facts.append(f"{units.percent(limit['share'])} of the {limit['ceiling']} limit")
        facts += [warning.code for warning in result.warnings]
        rate = units.quantity(result.rate or 0, result.unit or "/s")
        yield Figure(rate, f"{what}: {', '.join(facts)}")
    if len(run.results) == 1 and (seconds := run.results[0].seconds):
        yield Figure(units.duration(seconds), f"one call of {run.results[0].name}")


def notices(results: Sequence[Result]) -> Iterator[Notice]:
    """Failures, then each kind of warning, then what was skipped."""
    groups: dict[tuple[int, str], list[tuple[Result, str]]] = defaultdict(list)
    for result in results:
        if not result.ok:
            key = (0, "Failed") if result.status == "failed" else (2, "Skipped")
            groups[key].append((result, result.reason or "no reason was given"))
        for warning in result.warnings:
            meaning = f"{_MEANINGS.get(warning.code, 'Warning')} ({warning.code})"
            groups[1, meaning].append((result, warning.message))
    for (rank, title), cases in sorted(groups.items(), key=lambda g: g[0][0])[:_MOST_NOTICES]:
        lines = [f"{case_label(result)}: {text}" for result, text in cases[:_MOST_CASES]]
        if len(cases) > _MOST_CASES:
            lines.append(f"And {len(cases) - _MOST_CASES:,} more, which --format csv lists.")
        yield Notice(
            f"{title}: {units.counted(len(cases), 'result')}",
            lines[0],
            "doubtful" if rank else "bad",
            lines if len(cases) > 1 else (),
        )
