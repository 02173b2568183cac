"""One `machine` block for results that were gathered from several runs."""

from collections.abc import Sequence
from typing import Any

from flopwatch.errors import InputError
from flopwatch.results.result import Result

Block = dict[str, Any]


def shared_machine(results: Sequence[Result]) -> Block:
    """What holds for all of them, and the device that each ran on."""
    machines = [*{id(r.machine): r.machine for r in results if r.machine}.values()]
    if not machines:
        return {"host": None, "devices": [], "libraries": {}}
    if all(machine == machines[0] for machine in machines):
        return machines[0]
    common = {"host": None} | _agreed(machines)
    libraries = _agreed([machine.get("libraries") or {} for machine in machines])
    idle = {} if common["host"] is None else _devices(machines[0])
    return common | {"libraries": libraries, "devices": [*(idle | _used(results)).values()]}


def _agreed(blocks: Sequence[Block]) -> Block:
    return {k: v for k, v in blocks[0].items() if all(block.get(k) == v for block in blocks)}


def _devices(machine: Block | None) -> dict[str, Block]:
    return {device.get("device"): device for device in (machine or {}).get("devices") or ()}


def _used(results: Sequence[Result]) -> dict[str, Block]:
    used: dict[str, Block] = {}
    for result in results:
        if own := _devices(result.machine).get(result.device):
            first = used.setdefault(result.device, own)
            if _title(first) != _title(own):
                raise InputError(
                    f"{result.device} is {_title(first)} in one result and {_title(own)} in "
                    "another, and a run has one machine; save them apart, and give both files "
                    "to `flopwatch report` or `flopwatch compare`."
                )
    return used


def _title(device: Block) -> str:
    return " ".join(str(device[key]) for key in ("name", "uuid") if device.get(key))
