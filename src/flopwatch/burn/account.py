"""Records what NVML counts and reports for a card during a burn."""

import threading
import time
from collections.abc import Iterator
from typing import Any

from flopwatch.analysis.acceptance import SLOWED_BY
from flopwatch.analysis.burn import FAILED, NOT_CHECKED, PASSED, WARNING, Check, span
from flopwatch.devices.nvml import Reading, Sensor
from flopwatch.timing.subject import Clock

_PERIOD, _HEALTH_PERIOD, _PATIENCE = 0.25, 2.0, 5.0
_MOST_EACH_MINUTE = 8  # DCGM's limit for PCIe replays, which corrected errors share here
_MOST_UNCORRECTABLE_ROWS = 512
_XIDS = {
    48: "double-bit ECC error",
    63: "a row was remapped",
    64: "a row could not be remapped",
    74: "NVLink error",
    79: "the GPU has fallen off the bus",
    94: "contained memory error",
    95: "uncontained memory error",
    119: "GSP timeout",
    120: "GSP error",
    140: "unrecovered ECC error",
}
_PROGRAMS_XIDS = {13, 31, 43, 45}  # usually a program's bug, and if it is ours, the burn crashes
_SLOWDOWN = "hardware slowdown"  # which NVML may also report for a moment, as the clock changes
_UNREAD = "NVML does not report it"

ON_A_CPU = Check("ECC errors and heat", NOT_CHECKED, "they are read only on a GPU")


class Account:
    """Polls a card's counters from a thread of the parent, which outlives a crashed worker."""

    def __init__(self, sensor: Sensor, now: Clock = time.monotonic) -> None:
        self._sensor, self._now, self._new_xids = sensor, now, sensor.listen_for_xids()
        self.start = self._polled = self._health_read = now()
        """When the burn began."""
        self.reading = sensor.read()
        self._has_answered = self.reading != Reading()
        self._before = self._latest = self._highest = sensor.health()
        self.throttle: dict[str, float] = {}
        """When each reason was first seen."""
        self._slowdowns, self._hung = 0, False
        self._xids: dict[int, float] = {}
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._follow)
        self._thread.daemon = True  # NVML can hang on a broken card

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join(_PATIENCE)
        if self._thread.is_alive():
            self._hung, self.reading, self._latest = True, Reading(), dict.fromkeys(self._latest)

    def _follow(self) -> None:
        while not self._stop.wait(_PERIOD):
            self.poll(health=self._now() - self._health_read > _HEALTH_PERIOD)
        self.poll()

    def poll(self, *, health: bool = True) -> None:
        """Read the card. Each dict is replaced, never changed, since another thread reads it."""
        self._polled = self._now()
        moment = self._polled - self.start
        self._xids = dict.fromkeys(self._new_xids() if self._new_xids else (), moment) | self._xids
        self.reading = self._sensor.read()
        self.throttle = dict.fromkeys(self.reading.throttle or (), moment) | self.throttle
        self._slowdowns += _SLOWDOWN in (self.reading.throttle or ())
        if health:
            self._health_read, self._latest = self._now(), self._sensor.health()
            self._highest = {
                key: max(
                    (each for each in (old, self._latest[key]) if each is not None), default=None
                )
                for key, old in self._highest.items()
            }

    def checks(self) -> Iterator[Check]:
        if self._hung:  # one broken card can block the calls for all; its own products then stop
            yield Check("NVML", WARNING, "it hangs, perhaps because of another card")
        elif self._has_answered and self.reading == Reading():
            yield Check("NVML", FAILED, "the card has stopped answering")
        usual = _MOST_EACH_MINUTE * max(1, (self._polled - self.start) / 60)
        yield self._counter("uncorrected ECC errors", "ecc_uncorrected_errors", 0)
        yield self._counter("corrected ECC errors", "ecc_corrected_errors", usual)
        yield self._counter("PCIe replays", "pcie_replays", usual)
        yield from (self._remaps(), self._xid_events(), self._memory_heat(), self._throttling())

    def _increase(self, key: str) -> Any:
        """How far a counter has risen. None if it has not, and its first or last reading failed."""
        if self._before[key] is None:
            return None
        increase = self._highest[key] - self._before[key]
        return increase if increase or self._latest[key] is not None else None

    def _counter(self, name: str, key: str, most: float) -> Check:
        if (increase := self._increase(key)) is None:
            return Check(name, NOT_CHECKED, _UNREAD + ", or ECC is off" * ("ECC" in name))
        outcome = FAILED if increase > most else WARNING if increase else PASSED
        return Check(name, outcome, f"{increase:,} new, after {self._before[key]:,} before")

    def _remaps(self) -> Check:
        keys, seen = ("rows_remapped_correctable", "rows_remapped_uncorrectable"), self._highest
        increases = [*map(self._increase, keys)]
        faults = {
            f"{sum(filter(None, increases))} new": any(increases),
            "one is pending, until the card is reset": seen["row_remap_pending"],
            "one has failed": seen["row_remap_failed"],
            f"{seen[keys[1]]} after uncorrectable errors": (seen[keys[1]] or 0)
            >= _MOST_UNCORRECTABLE_ROWS,
        }
        if found := [words for words, holds in faults.items() if holds]:
            return Check("row remaps", FAILED, "; ".join(found))
        if None in increases:
            return Check("row remaps", NOT_CHECKED, _UNREAD)
        return Check("row remaps", PASSED, f"0 new, after {sum(seen[k] for k in keys)} before")

    def _xid_events(self) -> Check:
        if xids := self._xids:
            outcome = WARNING if xids.keys() <= _PROGRAMS_XIDS else FAILED
            faults = [
                f"{_at(moment)}, Xid {xid}" + (f": {_XIDS[xid]}" if xid in _XIDS else "")
                for xid, moment in sorted(xids.items(), key=lambda item: item[1])
            ]
            return Check("Xid events", outcome, ", ".join(f"Xid {x}" for x in sorted(xids)), faults)
        if not self._new_xids or self.reading == Reading():
            return Check("Xid events", NOT_CHECKED, _UNREAD)
        return Check("Xid events", PASSED, "none")

    def _memory_heat(self) -> Check:
        name = "memory temperature"
        peak, limit = self._highest["memory_temperature"], self._highest["memory_temperature_max"]
        if peak is None:
            return Check(name, NOT_CHECKED, _UNREAD)
        if limit is None:
            return Check(name, NOT_CHECKED, f"it reached {peak} °C, but NVML gives no limit")
        detail = f"it reached {peak} °C, and its limit is {limit} °C"
        if peak >= limit:
            return Check(name, FAILED, detail)
        return Check(name, PASSED if self._latest["memory_temperature"] else NOT_CHECKED, detail)

    def _throttling(self) -> Check:
        if slowed := {why: at for why, at in self.throttle.items() if why in SLOWED_BY}:
            faults = [f"{_at(moment)}, slowed by {why}" for why, moment in slowed.items()]
            outcome = WARNING if [*slowed] == [_SLOWDOWN] and self._slowdowns == 1 else FAILED
            return Check("throttling", outcome, f"by {', '.join(sorted(slowed))}", faults)
        if self.reading.throttle is None:
            return Check("throttling", NOT_CHECKED, _UNREAD)
        usual = "only by the power cap, which is normal" if self.throttle else "none"
        return Check("throttling", PASSED, usual)


def _at(moment: float) -> str:
    return f"at {span(max(moment, 0))}"
