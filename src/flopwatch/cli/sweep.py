"""`flopwatch sweep copy`."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from flopwatch.cli import common, numbers
from flopwatch.cli.common import Cache, Format
from flopwatch.errors import InputError

_BATCH = 20
_FINAL_BUDGET = 0.1
_MOST_TIMELINES = 200
_MOST_RECORDS = 1_000_000
_LONGEST_LIST = 1_000_000


def _values(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


def copy(
    *,
    blocks: Annotated[
        str, _values("VALUES", "Blocks; also by the SM count, as 1sm,3sm+1.")
    ] = "1sm:16sm:1sm",
    block_size: Annotated[str, _values("VALUES", "Threads in a block.")] = "128,256,512,1024",
    ilp: Annotated[str, _values("VALUES", "Elements in flight for each thread, 1 to 16.")] = "4",
    barrier: Annotated[
        str, _values("LIST", "none, loop (in the loop) or end (after it).")
    ] = "none",
    load_cache: Annotated[
        str, _values("LIST", "The loads' cache policy: ca, cg, cs, lu, cv.")
    ] = "ca",
    size: Annotated[str, _values("N", "float32 elements: 7680000, 100M or 4e8.")] = "7680000",
    device: Annotated[str, _values("GPU", "cuda:N.")] = "cuda:0",
    cache: Annotated[Cache, typer.Option(help="Rotate the arrays past L2, or not.")] = Cache.cold,
    max_configs: Annotated[
        int | None, _values("N", "Try a seeded random sample of this many.")
    ] = None,
    timeline: Annotated[
        bool, typer.Option("--timeline", help="Record and draw each block's SM, start and end.")
    ] = False,
    plots: common.PlotsOption = None,
    timeout: common.TimeoutOption = 60,
    details: Annotated[bool, typer.Option("--details", help="List every configuration.")] = False,
    form: common.FormatOption = Format.table,
    out: common.OutOption = None,
) -> None:
    """Explore a grid-stride copy kernel's launch shapes, beside the driver's own copy.

    VALUES is a list of numbers and of inclusive ranges, FIRST:LAST or FIRST:LAST:STEP.

    \b
    Examples:
      flopwatch sweep copy --blocks 32:2000:8 --block-size 128,1024 --plots plots
      flopwatch sweep copy --blocks 1sm,1sm+1 --block-size 1024 --timeline
    """
    import functools
    from pathlib import Path

    from flopwatch.devices.gpu import find_gpus, gpu, gpu_index
    from flopwatch.devices.select import select_devices
    from flopwatch.kernels.stream.sweep import BARRIERS, LOAD_CACHES, MOST_ILP
    from flopwatch.results.run import Run
    from flopwatch.runner.machine import describe_machine
    from flopwatch.runner.saving import Saver
    from flopwatch.runner.search import Search
    from flopwatch.runner.space import configurations
    from flopwatch.runner.sweep import CopyTrials, blank
    from flopwatch.runner.worker import Worker
    from flopwatch.timing.sampler import Budget
    from flopwatch.workloads._base import pick

    cards, reason = find_gpus()
    card = None
    if cards:
        index = gpu_index(select_devices(device)[0])
        if index is None:
            raise InputError("--device: sweep runs on a GPU; give cuda:N.")
        card = gpu(index)
    count = numbers.count(size, "--size")
    space = {
        # Mistakes are worth naming even where there is no GPU to count the SMs of.
        "blocks": _expand(blocks, "--blocks", card.sms if card else 100),
        "block_size": _expand(block_size, "--block-size"),
        "ilp": _expand(ilp, "--ilp"),
        "barrier": pick(barrier, "--barrier", BARRIERS, ()),
        "load_cache": pick(load_cache, "--load-cache", LOAD_CACHES, ()),
    }
    if int(max(space["ilp"][0], space["ilp"][-1])) > MOST_ILP:
        raise InputError(f"--ilp: {space['ilp'][-1]} is too many; choose from 1 to {MOST_ILP}.")
    configs = configurations(space, None, max_configs, "--max-configs")
    if timeline and (
        len(configs) > _MOST_TIMELINES or sum(c["blocks"] for c in configs) > _MOST_RECORDS
    ):
        raise InputError(
            f"--timeline draws at most {_MOST_TIMELINES} configurations and {_MOST_RECORDS:,} "
            "blocks in all; give fewer values."
        )
    if card is None:
        raise InputError(f"sweep needs a GPU: {reason}.")
    plots = plots or (Path("plots") if timeline else None)
    common.prepare_outputs(out, plots)

    # Those that share their code go together, so each variant is compiled and loaded once.
    configs.sort(key=lambda config: (config["ilp"], config["barrier"], config["load_cache"]))
    make = functools.partial(CopyTrials, card.label, count, cache.value, timeline=timeline)
    search = Search(configs, make, functools.partial(blank, card.label, count), Worker(timeout))
    run = Run(machine=describe_machine([card]))
    saver = Saver(run, out, lambda: search.results)

    def measure() -> None:
        with saver, common.progress(-(-len(configs) // _BATCH) + 1) as step:

            def on_step(done: int) -> None:
                step("the final" if done == len(configs) else f"{done:,} of {len(configs):,}")
                saver.offer()

            search.run(Budget(_FINAL_BUDGET), batch=_BATCH, on_step=on_step)

    common.measure_and_show(measure, run, lambda: common.show(run, form, details=details), out)
    common.write_plots(run, plots)
    raise typer.Exit(common.exit_status(run))


def _expand(text: str, option: str, sms: int | None = None) -> Sequence[Any]:
    """Sorted values. A single range stays one, however long."""
    spans = numbers.ranges(text, option, sms)
    if len(spans) == 1:
        return spans[0]
    if sum(map(len, spans)) > _LONGEST_LIST:
        raise InputError(f"{option}: it lists more than {_LONGEST_LIST:,} values; give a step.")
    return sorted({*itertools.chain(*spans)})


def register(app: typer.Typer) -> None:
    group = typer.Typer(help="Explore a kernel's launch shapes on a GPU.", rich_markup_mode=None)
    group.command()(copy)
    app.add_typer(group, name="sweep")
