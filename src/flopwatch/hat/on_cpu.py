"""Running a library's functions on the CPU."""

import ctypes
import functools
import time
from collections.abc import Mapping
from typing import NamedTuple

from flopwatch.hat import outputs
from flopwatch.hat.guards import GuardedSet
from flopwatch.hat.header import Function
from flopwatch.hat.layout import Layout
from flopwatch.hat.loop import Loop
from flopwatch.hat.outputs import Outcome
from flopwatch.hat.sets import Sets
from flopwatch.results.result import Result
from flopwatch.results.units import duration
from flopwatch.runner.worker import Heartbeat
from flopwatch.timing.host import BatchWatch, clock_step

TIMER_REMEDY = "Raise --input_sets_minimum_size_MB, for more calls between two restorings"
_FEWEST_BYTES, _ENOUGH_SETS = 2**16, 256  # between two restorings, to outweigh reading the clock
# Freeing more at once makes malloc give pages back, and the next calls would pay for new ones.
_MOST_ALLOCATED = 2**16
_LONGEST_CLEAN_UP = 0.005  # seconds for each batch
_LONGEST_STRETCH = 0.02  # seconds between two heartbeats, unless one call takes longer
_LARGEST_BATCH = 2**20


class Turn(NamedTuple):
    """The least work that a function must do in each turn."""

    calls: int
    seconds: float


def count_sets(layout: Layout, wanted: float) -> int:
    if wanted < _FEWEST_BYTES and any(s.argument.usage == "input_output" for s in layout.slots):
        return max(layout.sets_for(wanted), min(layout.sets_for(_FEWEST_BYTES), _ENOUGH_SETS))
    return layout.sets_for(wanted)


class _Watch(BatchWatch):
    """Reads the clock once for each `stretch` calls, which may be fewer than a batch."""

    stretch = _LARGEST_BATCH
    least_seconds = 0.0

    def take(self, seconds: float) -> list[float]:
        return super().take(max(seconds, self.least_seconds))

    @property
    def uncertainty(self) -> float:
        return clock_step() / min(self.batch, self.stretch)


class CpuBuffers:
    """Rotating sets of arguments, shared by functions of one signature."""

    def __init__(self, sets: Sets, addresses: Mapping[str, int], heartbeat: Heartbeat) -> None:
        self.sets, self.count = sets, sets.count
        self._addresses, self._heartbeat = addresses, heartbeat
        self._loop = Loop(sets)
        self._next = 0
        self._owned: dict[str, dict[int, int]] = {}
        """For each function, the arrays that are ours to free, and their bytes."""
        self._allowed: dict[str, int] = {}
        """For each function, the most calls to make before the next heartbeat."""
        self._free = ctypes.CDLL(None).free
        self._free.argtypes, self._free.restype = [ctypes.c_void_p], None

    def fill(self, seed: int, *, signed: bool = False) -> None:
        self.sets.fill(seed, signed=signed)
        self._next = 0

    def call_once(self, function: Function, *, read: bool) -> Outcome:
        """Call on the first set, note what it writes, and put that back."""
        sets = self.sets
        seconds = self._loop(self._addresses[function.name], 0, 1)
        answer = outputs.read_answer(function, sets, self._loop.returned) if read else {}
        changes = sets.changes(1)
        sets.note_written(changes)
        if function.name not in self._owned:
            self._learn_ownership(function)
        self._heartbeat(function.name, "free")
        self._clean_up(function, 0, 1)
        self._heartbeat(function.name, "call")
        self._next = 1 % self.count
        return Outcome(seconds, answer, bool(changes or function.returns))

    def _learn_ownership(self, function: Function) -> None:
        """Find the returned arrays that we must free: new in each call, and in no argument."""
        sets, owned = self.sets, self._owned.setdefault(function.name, {})
        if not (first := outputs.allocations(function, sets)):
            return
        sets.reset(0, 1)
        self._loop(self._addresses[function.name], 0, 1)
        self._heartbeat(function.name, "free")
        for index, (address, size) in outputs.allocations(function, sets).items():
            if address != first[index][0] and not 0 <= address - sets.address < sets.rows.size:
                owned[index] = size
                self._free(first[index][0])

    def _clean_up(self, function: Function, first: int, count: int) -> None:
        for index in self._owned[function.name]:
            held = self.sets.bytes_of(index)[first : first + count]
            for address in held.copy().view("uint64").ravel().tolist():
                self._free(address)
        self.sets.restore(first, count)

    def _run(self, function: Function, stretch: int, count: int) -> float:
        """Time `count` calls. Sets are restored straight after use, to be cold when next used."""
        address, seconds = self._addresses[function.name], 0.0
        while count:
            first, allowed = self._next, self._allowed.get(function.name, 1)
            calls = min(count, allowed)
            if self.sets.written:
                calls = min(calls, stretch, self.count - first)
            self._heartbeat(function.name, "call")
            elapsed = self._loop(address, first, calls)
            seconds += elapsed
            # It grows by steps, since one quick call says little about the next.
            fitting = int(calls * _LONGEST_STRETCH / max(elapsed, clock_step()))
            self._allowed[function.name] = max(1, min(fitting, max(allowed, 2 * calls)))
            self._clean_up(function, first, calls)
            self._next, count = (first + calls) % self.count, count - calls
        return seconds

    def stopwatch(self, function: Function, result: Result, turn: Turn) -> BatchWatch:
        stretch = largest = _LARGEST_BATCH
        if self.sets.written:
            allocated = sum(self._owned[function.name].values())
            stretch = min(self.count, max(1, _MOST_ALLOCATED // (allocated or 1)))
            largest = min(largest, max(1, round(_LONGEST_CLEAN_UP / self._restoring_seconds)))
        watch = _Watch(functools.partial(self._run, function, stretch), largest_batch=largest)
        watch.batch, watch.least_seconds, watch.stretch = turn.calls, turn.seconds, stretch
        if self._loop.fallback:
            result.warn(
                "call-overhead",
                f"Each call's time includes about {duration(self._overhead)} of Python's, as the "
                f"timing loop could not be built: {self._loop.fallback}.",
            )
        return watch

    @functools.cached_property
    def _restoring_seconds(self) -> float:
        """The time that restoring one set takes."""
        start = time.perf_counter()
        self.sets.restore(0, self.count)
        return (time.perf_counter() - start) / self.count

    @functools.cached_property
    def _overhead(self) -> float:
        """The time that ctypes takes to call an empty function with these arguments."""
        idle = ctypes.cast(ctypes.CDLL(None).pthread_self, ctypes.c_void_p).value or 0
        return min(self._loop(idle, 0, 200) for _ in range(5)) / 200

    def kept_inputs(self) -> bool:
        """Whether the timed calls left the inputs intact. Any others are restored from now on."""
        changes = self.sets.changes(self.count)
        if changes:
            self.sets.note_written(changes, wholly=True)
            self.sets.reset(0, self.count)
            vars(self).pop("_restoring_seconds", None)
        return not changes


class GuardedBuffers(CpuBuffers):
    """Makes the checking calls on a set of their own, so the timed sets need no gaps."""

    def __init__(self, sets: Sets, addresses: Mapping[str, int], heartbeat: Heartbeat) -> None:
        super().__init__(sets, addresses, heartbeat)
        self._guarded = GuardedSet(sets.layout)
        self._checker = CpuBuffers(self._guarded, addresses, heartbeat)
        # What the checking calls learn of a function holds for the timed ones.
        self._guarded.written, self._checker._owned = sets.written, self._owned

    def fill(self, seed: int, *, signed: bool = False) -> None:
        super().fill(seed, signed=signed)
        self._checker.fill(seed, signed=signed)

    def call_once(self, function: Function, *, read: bool) -> Outcome:
        self._guarded.arm()
        outcome = self._checker.call_once(function, read=read)
        return outcome._replace(out_of_bounds=self._guarded.out_of_bounds())
