"""`flopwatch burn`."""

import functools
import math
import os
import re
from typing import TYPE_CHECKING

import typer

from flopwatch.cli import measuring, numbers, options, output
from flopwatch.cli.command import command
from flopwatch.cli.options import MEASURING, Format, option
from flopwatch.errors import InputError

if TYPE_CHECKING:
    from flopwatch.burn.memory import Amount

DURATION = option("SPAN", "How long to burn: 90s, 5m or 8h.", default="5m")
MEMORY = option(
    "SIZE",
    "The most memory to test on each device, such as 8G or 50% of what is free. "
    "The default is 93% on a GPU and 25% on a CPU.",
)
_TIMEOUT = options.timeout_option(30, "device")


@command
def burn(
    *,
    duration: str = DURATION,
    device: str = option("LIST", "cpu, cuda (every GPU), cuda:0,cuda:3, or all.", default="all"),
    backend: str | None = option(
        "NAME", "module:function to burn a GEMM of your own; or torch, cupy, numpy or flopwatch."
    ),
    dtype: str | None = option(
        "LIST",
        "float64, float32, tf32, float16, bfloat16, int8, float8. "
        "The default is those that the device has.",
    ),
    memory: str | None = MEMORY,
    expect_gpus: int | None = option("N", "Exit with 1 unless there are N GPUs.", min=0),
    threads: int | None = option(
        "N", "CPU threads. The default leaves a core for each GPU.", MEASURING, min=1, max=4096
    ),
    timeout: float = _TIMEOUT,
    out: str | None = options.RESULTS,
    form: Format = options.FORMAT,
) -> None:
    """Stress every device and check its answers: PASS or FAIL.

    Every device is loaded at once. Each product is checked bit for bit, the memory is tested, and
    each card's error counters are read. The exit status is 1 if a device fails.

    \b
    Examples:
      flopwatch burn --duration 5m --out burn.json
      flopwatch burn --duration 8h --device cuda --expect-gpus 8 --out burn.json
      flopwatch burn --duration 60s --backend mine:gemm --dtype float16
    """
    from flopwatch.analysis.burn import burn_verdicts
    from flopwatch.burn.modes import MODES
    from flopwatch.burn.scheduler import Burn, cpu_threads, plan_burn
    from flopwatch.devices.select import select_devices
    from flopwatch.runner.axes import pick

    seconds, amount = burn_seconds(duration), memory_amount(memory)
    dtypes = [] if dtype is None else pick(dtype, "--dtype", MODES)
    devices = select_devices(device)
    threads = threads or cpu_threads(devices)
    jobs = plan_burn(devices, threads, backend=backend, dtypes=dtypes, memory=amount)
    measuring.prepare_results(out)
    objections = [] if expect_gpus is None else measuring.count_gpus(expect_gpus)
    if {"all", "cuda"} & {*options.split([device.lower()])}:
        objections += _unusable_gpus()

    scheduler = Burn(jobs, seconds, threads=threads, timeout=timeout, out=out)
    run = scheduler.run
    if objections:
        run.machine["objections"] = objections
    with (
        measuring.showing(scheduler.saver, functools.partial(output.show, run, form)),
        measuring.progress(math.ceil(seconds), ticking=True) as step,
    ):
        scheduler.burn(lambda passed, lines: step("\n".join(lines), int(passed)))

    verdicts = burn_verdicts(run)
    if objections or any(verdict.failed for verdict in verdicts):
        raise typer.Exit(output.FAILED)
    for verdict in (verdict for verdict in verdicts if not verdict.passed):
        raise InputError(f"nothing could run on {verdict.title}: {verdict.results[0].reason}.")


def _unusable_gpus() -> list[str]:
    """Object if CUDA has fewer cards than NVML, leaving aside those that the user has hidden."""
    from flopwatch.devices.gpu import find_gpus
    from flopwatch.devices.nvml import nvml
    from flopwatch.results.units import counted

    (cards, reason), present = find_gpus(), len(nvml().sensors())
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        present = min(present, len(re.findall(r"(?:^|,)\s*(?:[0-9]|GPU-|MIG-)", visible)))
    if len(cards) >= present:
        return []
    lost = counted(present - len(cards), "GPU")
    return [f"NVML shows {lost} that could not be burned: {reason or f'CUDA has {len(cards)}'}."]


def burn_seconds(text: str) -> float:
    """A bare number is seconds, as for `--sustain`."""
    bare = re.fullmatch(r"[0-9.]+", text)
    try:
        return numbers.span(f"{text}s" if bare else text, "--duration")
    except InputError:
        raise InputError(
            f"--duration {text}: not a time above zero; write 90s, 5m or 8h."
        ) from None


def memory_amount(text: str | None) -> "Amount":
    from flopwatch.burn.memory import Amount
    from flopwatch.runner.axes import parse_count

    if text is None:
        return Amount()
    if "%" not in text:
        size = re.sub("(?i)b$", "", text)
        return Amount(
            size=parse_count(size, "--memory", 2**20, "500M, 8Gi or 50%, and 1Mi at least")
        )
    if not 0 < (share := numbers.share(text, "--memory")) <= 1:
        raise InputError(f"--memory {text}: write a share above 0%, and of 100% at most.")
    return Amount(share=share)
