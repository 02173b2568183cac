"""Counts, ranges, percentages and spans of time as the command line takes them."""

import math
import re

from flopwatch.errors import InputError
from flopwatch.runner.axes import parse_count

_BY_SMS = re.compile(r"([0-9]{0,9})sm([-+][0-9]{1,9})?")


def count(text: str, option: str, sms: int | None = None) -> int:
    """Parse `7680000`, `100M`, `4e8` or `64Ki`; with `sms`, also `1sm` and `3sm+1`."""
    if not sms:
        return parse_count(text, option)
    found = _BY_SMS.fullmatch(text.strip().lower().replace("_", ""))
    value = int(found[1] or 1) * sms + int(found[2] or 0) if found else 0
    return value if value > 0 else parse_count(text, option, forms="128, 1sm or 3sm+1")


def ranges(text: str, option: str, sms: int | None = None) -> list[range]:
    """A list of counts and of inclusive ranges `FIRST:LAST[:STEP]`, none of them expanded."""
    found = []
    for item in text.split(","):
        parts = [count(part, option, sms) for part in item.split(":")]
        if len(parts) > 3:
            raise InputError(f"{option}: {item!r} has too many colons; write FIRST:LAST:STEP.")
        first, last, step = (*parts, 1)[:3] if len(parts) > 1 else (parts[0], parts[0], 1)
        if last < first:
            raise InputError(f"{option}: the range {item!r} is empty; put its lower end first.")
        found.append(range(first, last + 1, step))
    return found


def doublings(text: str, option: str) -> tuple[int, ...]:
    """`LOW:HIGH` as LOW, twice that, and so on, ending with HIGH."""
    if text.count(":") != 1 or "," in text:
        raise InputError(f"{option}: {text!r} is not a range; write LOW:HIGH, such as 1K:100M.")
    (span,) = ranges(text, option)
    sizes = [span[0] << power for power in range((span[-1] // span[0]).bit_length())]
    return tuple(dict.fromkeys([*sizes, span[-1]]))


def share(text: str, option: str) -> float:
    """`5%` as 0.05. A bare number is refused, as 0.5 could mean a half or half a percent."""
    if not (found := re.fullmatch(r"\s*([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*%\s*", text)):
        raise InputError(f"{option} {text}: not a percentage; write it as in 5% or 2.5%.")
    return float(found[1]) / 100


def span(text: str, option: str) -> float:
    """Seconds, from a number with s, m or h, or from any of the ways that Slurm writes a time."""
    seconds = 0.0
    if match := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smh]?)", text):
        seconds = float(match[1]) * {"s": 1, "h": 3600}.get(match[2], 60)
    elif match := re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,6}(?::[0-9]{1,2}){0,2})", text):
        parts = [*map(int, match[2].split(":"))]
        scales = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
        seconds = 86400 * int(match[1] or 0) + sum(map(math.prod, zip(parts, scales, strict=False)))
    if seconds <= 0:
        raise InputError(f"{option} {text}: not a time above zero; write 30, 1:30:00, 90s or 2h.")
    return seconds
