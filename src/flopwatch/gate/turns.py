"""Within a side's process: makes every measurement take its turns when the gate says so."""

import contextlib
import json
import os
import secrets
from collections.abc import Callable, Mapping
from statistics import median

from flopwatch.devices.cpu import allowed_cpus
from flopwatch.gate.clock import RunningClock, can_discount
from flopwatch.gate.heap import Heap
from flopwatch.gate.messages import Go, Stop, Turn, Waiting
from flopwatch.results.result import Result
from flopwatch.runner.measurement import Entry, Plan, time_entries
from flopwatch.runner.worker import exchange
from flopwatch.timing.host import host_watch
from flopwatch.timing.sampler import Budget, Turns

TURN = 0.002
"""Seconds. What disturbs a machine mostly lasts longer, and so meets both sides."""
_SET_UP_SECONDS = 0.1  # a GPU's stopwatch spends a share of the budget on its trial calls


class Turnstile:
    """Hands over to the other side between the turns of one measurement."""

    def __init__(self) -> None:
        self.clock = RunningClock() if can_discount() else None
        self.stop: Stop | None = None

    def hand_over(self, message: Waiting | Turn, *, on_cpu: bool) -> bool:
        """Wait for the next turn. False if there is none."""
        if isinstance(message, Turn) and self.clock:
            message = message._replace(alone=self.clock.alone)
        reply: Go | Stop = exchange(message)
        self.stop = reply if isinstance(reply, Stop) else None
        if isinstance(reply, Go) and reply.core is not None:
            _move_to(reply.core)
        if self.clock:
            self.clock.restart(discount=on_cpu and isinstance(reply, Go) and reply.discount)
        return not self.stop

    def record(self, name: str, result: Result) -> None:
        """Put in the result its pair, and its time as that compares with the other side's."""
        if self.stop and name in self.stop.seconds:
            result.pairs, result.repeats = [self.stop.pair], [self.stop.seconds[name]]
        else:  # an ID that the other side lacks, so that its other repeats stay paired
            result.pairs = [secrets.token_hex(4)]


def _move_to(core: int) -> None:
    """Move this thread to a core. It is not pinned, since its new threads would be too."""
    if core in (allowed := allowed_cpus()):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, [core])
            os.sched_setaffinity(0, allowed)


def time_in_turns(
    heap: Heap,
    entries: Mapping[str, Entry],
    plan: Plan,
    on_turn: Callable[[str | None], None] = lambda _name: None,
) -> None:
    """Do as `time_entries` does, with the gate as the sampler's stopping rule."""
    turnstile, on_cpu = Turnstile(), plan.timer.device.is_cpu
    names = [f"{name} {json.dumps(e.result.params, default=repr)}" for name, e in entries.items()]
    warm = False

    def stop(turns: list[Turns], _done: bool) -> bool:
        nonlocal warm
        if warm:
            times = {name: median(own[-1]) for name, own in zip(names, turns, strict=True)}
            warm = turnstile.hand_over(Turn(times), on_cpu=on_cpu)
            return not warm
        if warm := turnstile.hand_over(Waiting(names), on_cpu=on_cpu):
            for own in turns:  # the first round was the warm-up
                own.clear()
        return not warm

    if turnstile.clock and on_cpu and not plan.cache.flush:
        entries = {name: _on_clock(entry, turnstile.clock) for name, entry in entries.items()}
    heap.shuffle(names[0])
    budget = Budget(_SET_UP_SECONDS, warm_up=False, turn=TURN, stop=stop)
    time_entries(entries, plan._replace(budget=budget, processes=plan.processes + 1), on_turn)
    for name, entry in zip(names, entries.values(), strict=True):
        turnstile.record(name, entry.result)


def _on_clock(entry: Entry, clock: RunningClock) -> Entry:
    if entry.watch is None:
        return entry._replace(watch=host_watch(entry.subject, clock))
    if entry.watch.timer == "host" and hasattr(entry.watch, "clock"):  # the `benchmark` fixture's
        entry.watch.clock = clock
    return entry
