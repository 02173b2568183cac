"""Runs of light operators, and the traffic that would remain if each run were one kernel."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from flopwatch.explaining.trace import Call

_LIGHT = {"elementwise", "reduction", "copy", "fill"}
Storage = tuple[int, int]
"""An address, and the position of the call that allocated it; -1 if none did."""


class Chain(NamedTuple):
    calls: list[Call]
    remaining: float
    """The share of its bytes that a fused kernel would still move."""


def find_chains(calls: Sequence[Call]) -> Iterator[Chain]:
    """Follow the data between calls, by the addresses that each reads and allocates."""
    allocated_by: dict[int, int] = {}
    inputs: list[list[Storage]] = []
    readers: dict[Storage, set[int]] = defaultdict(set)
    for position, call in enumerate(calls):
        inputs.append([(address, allocated_by.get(address, -1)) for address, _ in call.inputs])
        for storage in inputs[-1]:
            readers[storage].add(position)
        allocated_by |= dict.fromkeys(call.outputs, position)

    def remaining(run: set[int]) -> float:
        """What comes from outside moves once, and what stays within the run does not move."""
        unfused = 0
        fused: dict[object, int] = {}
        for position in run:
            call = calls[position]
            sizes = zip(call.count.read, call.count.written, strict=True)
            for storage, (_, tensor), (read, written) in zip(
                inputs[position], call.inputs, sizes, strict=True
            ):
                unfused += read + written
                if storage[1] not in run:
                    fused["read", tensor] = read
                    fused |= {("written", tensor): written} if written else {}
            for address, size in call.outputs.items():
                unfused += size
                users = readers[address, position]
                fused[address, position] = 0 if users and users <= run else size
        return sum(fused.values()) / unfused if unfused else 1

    working = (position for position, call in enumerate(calls) if call.count.kind != "view")
    for phase, members in itertools.groupby(working, lambda at: _phase_if_light(calls[at])):
        for run in _connected(members, calls, inputs) if phase else ():
            if len(run) > 1:
                yield Chain([calls[position] for position in sorted(run)], remaining(run))


def _connected(
    positions: Iterable[int], calls: Sequence[Call], inputs: list[list[Storage]]
) -> Iterable[set[int]]:
    """Divide calls in a row into the sets that pass results to each other."""
    runs: dict[int, set[int]] = {}
    writers: dict[Storage, int] = {}
    for position in positions:
        runs[position] = {position}
        for source in {writers[storage] for storage in inputs[position] if storage in writers}:
            small, large = sorted((runs[source], runs[position]), key=len)
            if small is not large:
                large |= small
                runs |= dict.fromkeys(small, large)
        call = calls[position]
        changed = itertools.compress(inputs[position], call.count.written)
        writers |= dict.fromkeys([*changed, *((at, position) for at in call.outputs)], position)
    return {id(run): run for run in runs.values()}.values()


def _phase_if_light(call: Call) -> str | None:
    light = call.count.kind in _LIGHT and call.count.bytes is not None and not call.transfer
    return call.place.phase if light else None
