"""The result file, format 1: strict JSON, one result to a line."""

import dataclasses
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any

from flopwatch.errors import InputError
from flopwatch.results.result import Result

FORMAT = 1
_STORED = tuple(f.name for f in dataclasses.fields(Result) if f.name not in {"extra", "machine"})


def plain(value: Any) -> Any:
    """A value as strict JSON holds it. What JSON has no form for becomes text."""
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
    rows = ({name: getattr(result, name) for name in _STORED} | result.extra for result in results)
    head = _dumps({"format": FORMAT, **header})
    body = ",\n".join(map(_dumps, rows))
    return f'{head[:-1]}, "results": [\n{body}\n]}}\n'.encode()


def _dumps(value: Any) -> str:
    try:
        return json.dumps(value, allow_nan=False, default=plain)
    except (ValueError, TypeError):
        return json.dumps(plain(value), allow_nan=False)


def decode(text: str, place: str) -> tuple[dict[str, Any], list[Result]]:
    """The header and the results of a file's text. `place` names the file in errors."""
    try:
        header = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{place}: not JSON, or cut short ({error}); write it again.") from None
    if not isinstance(header, dict) or not isinstance(version := header.pop("format", None), int):
        raise InputError(f"{place}: not a Flopwatch result file; write one with --out.")
    if version != FORMAT:
        raise InputError(f"{place}: format {version} is not known here; upgrade Flopwatch.")
    try:
        return header, [_result(row) for row in header.pop("results")]
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{place}: its results are damaged ({error}); write it again.") from None


def _result(row: dict[str, Any]) -> Result:
    known = {name: row.pop(name) for name in _STORED if name in row}
    return Result(**{name: value for name, value in known.items() if value is not None}, extra=row)
