"""The work of a CUDA graph's kernels. A replay shows only their names.

torch.compile can run its graphs' code without the graphs, and then the profiler sees the shapes.
"""

import contextlib
import dataclasses
import sys
from collections import defaultdict
from collections.abc import Iterator

from flopwatch.explaining.trace import Call, Kernel, Step
from flopwatch.results.grouping import grouped


@contextlib.contextmanager
def graphs_bypassed() -> Iterator[None]:
    """Make torch.compile launch its kernels one by one, as it does before it records a graph."""
    with contextlib.ExitStack() as stack:
        if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
            stack.enter_context(trees.config.patch({"triton.force_cudagraphs_warmup": True}))
        yield


def name_replayed(step: Step, bypassed: Step) -> None:
    """Give replayed kernels to the operators that launched them in the step without graphs.

    The nth kernel of a name is the same in both steps, provided that both have as many.
    """
    replayed: dict[int, list[Call]] = defaultdict(list)
    launched = _by_name(bypassed)
    for name, own in _by_name(step).items():
        if len(own) == len(launched.get(name, ())):
            for (_, call), (_, origin) in zip(own, launched[name], strict=True):
                replayed[id(origin)] += [call] * (call.name == name and not call.count.kind)
    merged: set[int] = set()
    for origin in bypassed.calls:
        calls = replayed[id(origin)]
        kernels = [kernel for call in calls for kernel in call.kernels]
        # A graph may give its fills other names, and these then keep their own rows.
        needed = {kernel.name for kernel in origin.kernels if not kernel.name.startswith("Memset")}
        if calls and needed <= {kernel.name for kernel in kernels}:
            step.calls.append(dataclasses.replace(origin, start=calls[0].start, kernels=kernels))
            merged.update(map(id, calls))
    kept = (call for call in step.calls if id(call) not in merged)
    step.calls = sorted(kept, key=lambda call: call.start)


def _by_name(step: Step) -> dict[str, list[tuple[Kernel, Call]]]:
    pairs = ((kernel, call) for call in step.calls for kernel in call.kernels)
    return grouped(sorted(pairs, key=lambda pair: pair[0]), lambda pair: pair[0].name)
