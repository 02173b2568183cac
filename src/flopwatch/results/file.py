"""The result file, format 1: strict JSON, one result to a line."""

import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from flopwatch.collector import collector_paused
from flopwatch.errors import InputError, is_finite
from flopwatch.results.explanation import Explanation, from_record, to_record
from flopwatch.results.foreign import translate
from flopwatch.results.kinds import KINDS
from flopwatch.results.result import FIGURES, Result
from flopwatch.results.schema import DamageError, check_schema

FORMAT = 1
_DEEPEST = 50
_NOT_STORED = {"extra", "machine", "config", "_origin"}
_STORED = tuple(f.name for f in dataclasses.fields(Result) if f.name not in _NOT_STORED)
_ADDED: dict[str, Callable[[Any], bool]] = {
    "kind": lambda value: value in KINDS,
    "basis": lambda value: value in (None, "span", "busy", "elapsed"),
    "pairs": lambda value: value is None or (type(value) is list and {*map(type, value)} == {str}),
    "busy_seconds": lambda value: value is None or (_is_number(value) and value > 0),
    "baseline": lambda value: isinstance(value, str | None),
    "peak_memory": lambda value: value is None or (_is_whole(value) and 0 <= value < 2**63),
    "slowest_rank": lambda value: value is None or _is_rank(value),
}
"""The fields that version 0.1 lacked, and what each can hold. Where a user's `extra` has taken
such a key, ours is stored with the prefix `flopwatch_`."""
_FIRST_FIELDS = tuple(name for name in _STORED if name not in _ADDED)


def _is_number(value: Any) -> bool:
    """Other JSON writers may save 12 as 12.0, or 1.0 as 1."""
    return type(value) in (int, float) and is_finite(value)


def _is_whole(value: Any) -> bool:
    return _is_number(value) and value == int(value)


def _is_rank(value: Any) -> bool:
    known = value if type(value) is dict else {}
    rank, host, lag = (known.get(key) for key in ("rank", "host", "lag"))
    return _is_whole(rank) and type(host) is str and _is_number(lag)


def plain(value: Any) -> Any:
    """Convert a value to one that strict JSON can hold. Anything else becomes text."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        return plain(value.item())
    return getattr(value, "__name__", None) or str(value)


def encode(header: Mapping[str, Any], results: Iterable[Result]) -> bytes:
    head = _dumps({"format": FORMAT, **header})
    body = ",\n".join(_dumps(_row(result)) for result in results)
    return f'{head[:-1]}, "results": [\n{body}\n]}}\n'.encode()


def _row(result: Result) -> dict[str, Any]:
    row = {name: getattr(result, name) for name in _STORED} | result.extra
    row |= {f"flopwatch_{name}": getattr(result, name) for name in _ADDED if name in result.extra}
    if isinstance(result, Explanation):
        row["explanation"] = to_record(result)
    if not math.isfinite(result.error or 0):  # the reason describes it
        row["error"] = None
    return row


def _dumps(value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False, default=plain)
    except (ValueError, TypeError):
        return json.dumps(plain(value), allow_nan=False)


def decode(content: Any, place: str) -> tuple[dict[str, Any], list[Result]]:
    """Make the header and the results from a file's parsed JSON. `place` names it in errors."""
    version = content.get("format") if isinstance(content, dict) else None
    if type(version) is int and version > FORMAT:
        raise InputError(
            f"{place}: format {version} is newer than is known here; upgrade Flopwatch."
        )
    try:
        is_ours = version is not None and "results" in content
        header, results = _checked(content if is_ours else translate(content, place))
    except DamageError as damage:
        raise InputError(f"{place}: {damage}; correct the file, or write it again.") from None
    if machine := header.get("machine"):
        devices = machine.get("devices") or ()
        machine["devices"] = [{"name": d} if isinstance(d, str) else d for d in devices]
    return header, results


@collector_paused()
def require_loadable(content: bytes) -> None:
    """Raise `DamageError` if `decode` would refuse what `encode` has made."""
    _checked(json.loads(content))


def _checked(header: dict[str, Any]) -> tuple[dict[str, Any], list[Result]]:
    check_schema(header, "format-1")
    del header["format"]
    results = [_result(row, index) for index, row in enumerate(header.pop("results"))]
    _require_shallow(header, "")
    return header, results


def _require_shallow(value: dict[str, Any], place: str) -> None:
    """Refuse deep nesting, which could be parsed and then overflow the stack when it is shown."""
    level: list[Any] = [value]
    for _ in range(_DEEPEST):
        members = (each.values() if type(each) is dict else each for each in level)
        if not (level := [m for each in members for m in each if type(m) in (dict, list)]):
            return
    raise DamageError(f"is nested more than {_DEEPEST} deep", place)


def _pop_added(row: dict[str, Any], name: str) -> Any:
    """Take one of the added fields out of a row. A user's own key stays, as an extra one."""
    key = ours if (ours := f"flopwatch_{name}") in row else name
    if key not in row or not _ADDED[name](row[key]):
        return None
    if key == name and "timeline" in row:  # version 0.1's last field, which extra keys follow
        keys = list(row)
        if keys.index("name") < keys.index("timeline") < keys.index(name):  # unless reordered
            return None
    value = row.pop(key)
    return int(value) if name == "peak_memory" and value is not None else value


def _result(row: dict[str, Any], index: int) -> Result:
    known = {name: value for name in _ADDED if (value := _pop_added(row, name)) is not None}
    known |= {name: value for name in _FIRST_FIELDS if (value := row.pop(name, None)) is not None}
    if known.get("kind") == "explanation" and "explanation" in row:
        check_schema(
            record := row.pop("explanation"), "explanation", f"results[{index}].explanation"
        )
        known |= from_record(record)
    result = (Explanation if "rows" in known else Result)(**known, extra=row)
    _require_shallow(result.params, f"results[{index}].params")
    if result.interval and result.interval[0] > result.interval[1]:
        raise DamageError("runs backwards", f"results[{index}].interval")
    if blocks := result.timeline:
        blocks["sms"] = int(blocks["sms"])  # the schema takes 4.0 for a whole number
        counts = {len(blocks[key]) for key in ("sm", "start", "end")}
        if len(counts) > 1 or not blocks["sm"] or max(blocks["sm"]) >= blocks["sms"]:
            fault = "lacks one sm (below sms), start and end for each block"
            raise DamageError(fault, f"results[{index}].timeline")
    for name in () if result.ok else FIGURES:  # even if the file has them
        setattr(result, name, None)
    return result
