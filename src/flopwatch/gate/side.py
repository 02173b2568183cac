"""A side's process: it collects the targets, and runs whichever unit the gate asks for."""

import functools
import random

from flopwatch.gate.heap import Heap
from flopwatch.gate.imports import OwnImports
from flopwatch.gate.messages import Collected, Finished, RunUnit, Start, Units
from flopwatch.gate.stack import call_with_stack_at
from flopwatch.runner.worker import LOADING_SECONDS, Heartbeat, exchange


def run_side(heartbeat: Heartbeat, start: Start) -> str:
    """Return why it ended, which matters if the gate did not ask it to."""
    heartbeat(patience=LOADING_SECONDS)
    return call_with_stack_at(start.seed, functools.partial(_run, heartbeat, start))


def _run(heartbeat: Heartbeat, start: Start) -> str:
    imports, heap = OwnImports(start), Heap(start.seed)
    imports.install()
    heap.shuffle("start")
    heap.follow_imports(start.root)
    random.seed(start.seed)
    serve = functools.partial(_serve, heartbeat, start, imports, heap)
    if tests := [target for target in start.targets if target.is_pytest]:
        from flopwatch.gate.pytest_units import run_pytest

        return run_pytest(start.root, tests, serve)
    serve({}, {})
    return ""


def _serve(
    heartbeat: Heartbeat,
    start: Start,
    imports: OwnImports,
    heap: Heap,
    units: Units,
    errors: dict[str, str],
) -> None:
    # These import NumPy, whose number of threads a conftest may have set.
    from flopwatch.gate.turns import time_in_turns
    from flopwatch.runner.arguments import seed_generators
    from flopwatch.runner.machine import current_machine
    from flopwatch.runner.measurement import timing_steps

    timing_steps.append(functools.partial(time_in_turns, heap))
    seed_generators(start.seed)
    if files := [target for target in start.targets if not target.is_pytest]:
        from flopwatch.gate.benchmark_units import benchmark_units

        more_units, more_errors = benchmark_units(start.root, files, heartbeat)
        units, errors = units | more_units, errors | more_errors
    heap.leave_imports()
    request: RunUnit | None = exchange(Collected([*units], errors))
    while request:
        heartbeat()
        seed_generators(start.seed)  # so that inputs which a test does not seed are equal too
        heap.shuffle(request.unit)
        results = units[request.unit](request.following)
        own, stray = imports.inspect(libraries=not request.following)
        machine = current_machine() if start.describe_machine else {}
        request = exchange(Finished(results, machine, own, stray))
