"""What NVML says about a card. A field that is unsupported or denied is None, never 0."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

_THROTTLE_REASONS = {
    0x04: "power cap",
    0x08: "hardware slowdown",
    0x20: "heat",
    0x40: "heat (hardware)",
    0x80: "power brake",
}
_SM_CLOCK, _MEMORY_CLOCK = 1, 2
_CORRECTED, _UNCORRECTED, _SINCE_DRIVER_LOAD = 0, 1, 0
_MEMORY_TEMPERATURE_FIELD, _MEMORY_TEMPERATURE_LIMIT, _XID_EVENT = 82, 2, 0x8
_MOST_NVLINKS, _MOST_EVENTS = 18, 100
_RESERVED = 2**30  # by the driver. ECC can take another sixteenth, which NVML counts as used


@dataclass(frozen=True)
class Reading:
    """A card's state at one moment, in Hz, W, °C and bytes."""

    sm_clock: float | None = None
    memory_clock: float | None = None
    power: float | None = None
    temperature: float | None = None
    memory_used: int | None = None
    throttle: tuple[str, ...] | None = None


class Nvml:
    def __init__(self, library: Any) -> None:
        self._library = library
        self.ask("Init")

    def ask(self, question: str, *arguments: Any) -> Any:
        """Call `nvml<question>`. Old bindings lack some functions, and give bytes for text."""
        try:
            answer = getattr(self._library, f"nvml{question}")(*arguments)
        except (self._library.NVMLError, AttributeError, UnicodeDecodeError):
            return None
        return answer.decode(errors="replace") if isinstance(answer, bytes) else answer

    def listen_for_xids(self, handle: Any) -> Callable[[], list[int]] | None:
        """Make a function that gives the card's Xid events since its last call, if NVML can."""
        try:
            events = self._library.nvmlEventSetCreate()
            self._library.nvmlDeviceRegisterEvents(handle, _XID_EVENT, events)
        except (self._library.NVMLError, AttributeError):
            return None

        def new_xids() -> list[int]:
            pending = iter(lambda: self.ask("EventSetWait", events, 0), None)
            return [int(event.eventData) for event in itertools.islice(pending, _MOST_EVENTS)]

        return new_xids

    def sensor(self, uuid: str) -> "Sensor":
        """Find a card by UUID, because NVML numbers cards differently from CUDA."""
        handle = self.ask("DeviceGetHandleByUUID", uuid)
        if handle is None:
            handle = self.ask("DeviceGetHandleByUUID", uuid.replace("GPU-", "MIG-"))
        return Sensor(self, handle)

    def sensors(self) -> list["Sensor"]:
        """Every card of the machine, whether CUDA shows it or not."""
        count = self.ask("DeviceGetCount") or 0
        return [Sensor(self, self.ask("DeviceGetHandleByIndex", index)) for index in range(count)]


@functools.cache
def nvml() -> Nvml:
    import pynvml

    return Nvml(pynvml)


def _scaled(value: Any, factor: float) -> float | None:
    return value * factor if isinstance(value, int | float) else None


class Sensor:
    """One card."""

    def __init__(self, source: Nvml, handle: Any) -> None:
        self._source, self._handle = source, handle

    def _get(self, what: str, *arguments: Any) -> Any:
        if self._handle is None:
            return None
        return self._source.ask(f"DeviceGet{what}", self._handle, *arguments)

    def _either(self, new: str, old: str, *arguments: Any) -> Any:
        """Try the new call, which old drivers lack, and then the old, which CUDA 14 removes."""
        answer = self._get(new, *arguments)
        return self._get(old, *arguments) if answer is None else answer

    def top_clock(self) -> float | None:
        return _scaled(self._get("MaxClockInfo", _SM_CLOCK), 1e6)

    def read(self) -> Reading:
        mask = self._either("CurrentClocksEventReasons", "CurrentClocksThrottleReasons")
        reasons = None
        if isinstance(mask, int):
            reasons = tuple(name for bit, name in _THROTTLE_REASONS.items() if mask & bit)
        return Reading(
            sm_clock=_scaled(self._get("ClockInfo", _SM_CLOCK), 1e6),
            memory_clock=_scaled(self._get("ClockInfo", _MEMORY_CLOCK), 1e6),
            power=_scaled(self._get("PowerUsage"), 1e-3),
            temperature=_scaled(self._either("TemperatureV", "Temperature", 0), 1),
            memory_used=getattr(self._get("MemoryInfo"), "used", None),
            throttle=reasons,
        )

    def energy(self) -> float | None:
        """Joules since the driver was loaded."""
        return _scaled(self._get("TotalEnergyConsumption"), 1e-3)

    def processes(self) -> int | None:
        """How many processes compute on the card, at least.

        In a container their IDs are not ours, and those outside it may show only by their memory.
        """
        running = self._get("ComputeRunningProcesses")
        if not isinstance(running, list):
            return None
        listed = running + (self._get("GraphicsRunningProcesses") or [])
        held = [getattr(process, "usedGpuMemory", None) or 0 for process in listed]
        memory = self._get("MemoryInfo")
        if not (running and all(held) and memory):
            return len(running)
        return len(running) + bool(memory.used - sum(held) > _RESERVED + memory.total // 14)

    def health(self) -> dict[str, Any]:
        """The card's error counters, and its memory's temperature. None of them needs root."""
        remaps = self._get("RemappedRows")
        (field,) = self._get("FieldValues", [_MEMORY_TEMPERATURE_FIELD]) or [None]
        limit = self._get("TemperatureThreshold", _MEMORY_TEMPERATURE_LIMIT)
        return {
            "ecc_corrected_errors": self._get("TotalEccErrors", _CORRECTED, _SINCE_DRIVER_LOAD),
            "ecc_uncorrected_errors": self._get("TotalEccErrors", _UNCORRECTED, _SINCE_DRIVER_LOAD),
            "pcie_replays": self._get("PcieReplayCounter"),
            "rows_remapped_correctable": remaps and remaps[0],
            "rows_remapped_uncorrectable": remaps and remaps[1],
            "row_remap_pending": remaps and bool(remaps[2]),
            "row_remap_failed": remaps and bool(remaps[3]),
            # A card without the sensor may report 0.
            "memory_temperature": (field and not field.nvmlReturn and field.value.uiVal) or None,
            "memory_temperature_max": limit or None,
        }

    def listen_for_xids(self) -> Callable[[], list[int]] | None:
        return None if self._handle is None else self._source.listen_for_xids(self._handle)

    def describe(self) -> dict[str, Any]:
        """The card's entry in the `machine` block."""
        now = self.read()
        capability = self._get("CudaComputeCapability")
        version = self._source.ask("SystemGetCudaDriverVersion")
        ecc = self._get("EccMode")
        events = self._get("SupportedEventTypes")
        c2c = getattr(self._get("C2cModeInfoV"), "isC2cEnabled", None)
        links = [self._get("NvLinkState", link) for link in range(_MOST_NVLINKS)]
        links = [state for state in links if state is not None]
        return {
            "name": self._get("Name"),
            "uuid": self._get("UUID"),
            "memory": getattr(self._get("MemoryInfo"), "total", None),
            "compute_capability": capability and "{}.{}".format(*capability),
            "driver": self._source.ask("SystemGetDriverVersion"),
            "cuda": f"{version // 1000}.{version % 1000 // 10}"
            if isinstance(version, int)
            else None,
            "temperature": now.temperature,
            "power": now.power,
            "power_limit": _scaled(self._get("EnforcedPowerLimit"), 1e-3),
            "sm_clock": now.sm_clock,
            "sm_clock_max": self.top_clock(),
            "memory_clock": now.memory_clock,
            "memory_clock_max": _scaled(self._get("MaxClockInfo", _MEMORY_CLOCK), 1e6),
            "pcie_generation": self._get("CurrPcieLinkGeneration"),
            "pcie_generation_max": self._get("MaxPcieLinkGeneration"),
            "pcie_width": self._get("CurrPcieLinkWidth"),
            "pcie_width_max": self._get("MaxPcieLinkWidth"),
            "c2c": None if c2c is None else bool(c2c),
            "nvlinks": len(links) or None,
            "nvlinks_active": sum(map(bool, links)) if links else None,
            "ecc": None if ecc is None else bool(ecc[0]),
            **self.health(),
            "throttle": None if now.throttle is None else list(now.throttle),
            "reports_xids": None if events is None else bool(events & _XID_EVENT),
        }
