"""The tables of an explanation, and of two that are compared."""

import re
from collections.abc import Callable, Iterator

from flopwatch.analysis.comparison import Comparison
from flopwatch.analysis.operators import changed_operators
from flopwatch.report.tables import notes
from flopwatch.report.tables.table import Column, Table, table_of
from flopwatch.results import units
from flopwatch.results.explanation import OUTSIDE, Explanation, Row, floor_text, merged

_ROWS_SHOWN, _MOST_ROWS = 15, 1000
_LONGEST_NAME = 40
_NEEDLESS = re.compile(r"^void |(\b\w+|\(anonymous namespace\))::|_scaled_dot_product_|_for_cpu")
# PyTorch's kernels share a few loops, and differ in the function that these apply.
_LOOP = re.compile(
    r"^(\w*elementwise|reduce)_kernel<(\d+, )*(gpu_kernel_impl\w*<|ReduceOp<\w+, )?"
    r"(\w*(Un|Bin)aryFunctor<(\w+, ){3})?"
)
_MEANINGS = {
    "in cache": "beats its floor, because its data was in the cache",
    "latency": "does so little in a call that starting it takes most of the time",
    "unknown work": "has no floor, because its work cannot be counted",
    "partly unknown": "has a floor for only some of its operators",
    "beats the limit": "has no floor, because it must do less work than was counted",
}


def explanation_tables(total: Explanation, where: str, *, details: bool = False) -> list[Table]:
    return [_summary(total, where), _rows(total, details=details)]


def finding_lines(total: Explanation) -> list[str]:
    return [
        f"{units.duration(each.seconds)} at stake, {each.code}: {each.message}"
        for each in total.findings
    ]


def row_label(row: Row) -> str:
    return " ".join(filter(None, [_short(row.operator), row.shape]))


def _short(name: str) -> str:
    """An operator's or a kernel's name, without its namespaces."""
    name = _LOOP.sub("", _NEEDLESS.sub("", name))
    number = "".join(re.findall(r"_\d{1,4}$", name))  # all that tells some compiled kernels apart
    clipped = f"{name[: _LONGEST_NAME - len(number) - 1]}…{number}"
    return name if len(name) <= _LONGEST_NAME else clipped


def _time(seconds: float | None) -> str:
    return "" if seconds is None else units.duration(seconds) if seconds else "0"


def _amount(value: float | None, unit: str) -> str:
    return "" if value is None else units.quantity(value, unit) if value else "0"


def _summary(total: Explanation, where: str) -> Table:
    on_gpu = total.device != "cpu"
    cells = {
        "caller waits ": notes.time_cell(total),
        "GPU busy": _time(total.busy_seconds) * on_gpu,
        "GPU idle": _time(total.idle_seconds) * on_gpu,
        "sum of floors": floor_text(total),
        "peak memory": _amount(total.peak_memory, "B"),
    }
    table = table_of(f"On {where}", [total.name], {name: [cell] for name, cell in cells.items()})
    table.notes = [*finding_lines(total), *notes.remarks([total], [total.name])]
    return table


def _rows(total: Explanation, *, details: bool) -> Table:
    most = _MOST_ROWS if details else _ROWS_SHOWN
    rows, rest = total.rows[:most], total.rows[most:]
    words: dict[str, Callable[[Row], str]] = {
        "operator": row_label,
        "module": lambda row: row.module,
        "phase": lambda row: row.phase,
    }
    only_forward = all(row.phase in {"forward", ""} for row in total.rows)
    if only_forward and any(row.operator for row in rows):
        del words["phase"]
    words = {name: cell for name, cell in words.items() if any(map(cell, rows))} or words
    figures: dict[str, Callable[[Row], str]] = {
        "time": lambda row: _time(row.seconds),
        "floor": lambda row: _time(row.floor_seconds),
        "could win": lambda row: _time(row.gain_seconds),
        "bound": lambda row: row.bound,
        "calls": lambda row: f"{row.calls:,}",
        "FLOP": lambda row: _amount(row.flops, ""),
        "bytes": lambda row: _amount(row.bytes, "B"),
    }
    if details:
        figures["dtype"] = lambda row: row.dtype
    if details and any(row.kernel for row in rows):
        figures["kernel"] = lambda row: _short(row.kernel)
    cells = [[cell(row) for cell in (words | figures).values()] for row in rows]
    for first in cells:
        first[0] = first[0] or "(none)"
    if rest:
        label = [f"{len(rest):,} more", *[""] * (len(words) - 1)]
        others = merged(rest)
        cells.append(
            [*label, *(cell(others) * (name != "bound") for name, cell in figures.items())]
        )
    columns = [
        Column(name, left=name in {*words, "bound", "dtype", "kernel"}) for name in words | figures
    ]
    names, remarks = [first for first, *_ in cells], [*_notes(total, rows)]
    return Table("By the time that could be won", columns, cells, notes=remarks, names=names)


def _notes(total: Explanation, shown: list[Row]) -> Iterator[str]:
    whole = sum(row.seconds for row in total.rows)
    if whole:
        yield (
            "A floor is the time of the work at the device's limit; fusing, or not copying, can "
            f"win more. Rows with a floor take {units.percent(total.floored_share)} of the time."
        )
    bounds = {row.bound for row in shown if row.operator != OUTSIDE}
    yield from (
        f'"{bound}": the row {text}.' for bound, text in _MEANINGS.items() if bound in bounds
    )
    if "unknown limit" in bounds:
        cause = (
            "A CPU's is probed, in float32 and float64, given a C compiler"
            if total.device == "cpu"
            else "A GPU's needs Flopwatch's cuda12 or cuda13 extra, and a dtype that it knows"
        )
        yield f'"unknown limit": the row has no floor, because the limit is unknown. {cause}.'
    if whole > 1.02 * (total.busy_seconds or whole):
        yield f"Kernels overlap, so the rows add up to {units.duration(whole)}."
    if total.note:
        yield total.note


def operator_tables(comparison: Comparison) -> Iterator[Table]:
    """For each pair of explanations, the operators that changed."""
    for case in comparison:
        old, new = case.old, case.new
        if not (
            isinstance(old, Explanation) and isinstance(new, Explanation) and old.ok and new.ok
        ):
            continue
        changes = changed_operators(old, new)
        headings = ("old", "new", "change", "old calls", "new calls")
        rows = [
            [
                _short(operator),
                *(_time(row.seconds if row else None) for row in (before, after)),
                "+-"[seconds < 0] + units.duration(abs(seconds)),
                *(f"{row.calls:,}" if row else "" for row in (before, after)),
                module,
            ]
            for operator, before, after, seconds, module in changes[:_ROWS_SHOWN]
        ]
        columns = [
            Column("operator", left=True),
            *map(Column, headings),
            Column("most in", left=True),
        ]
        left_out = f"; the table has the {len(rows)} largest" * (len(changes) > len(rows))
        remarks = [
            f"{units.counted(len(changes), 'operator')} changed by over 10%, by over 1% of the "
            f"busy time, and by more than from call to call{left_out}. This is no test of "
            "significance."
        ]
        if old.device != "cpu":
            busy, idle = (
                " to ".join(_time(getattr(side, name)) for side in (old, new))
                for name in ("busy_seconds", "idle_seconds")
            )
            remarks.insert(
                0, f"The GPU's busy time went from {busy}, and its idle time from {idle}."
            )
        yield Table(f"Operators of {case.label}", columns, rows, notes=remarks)
