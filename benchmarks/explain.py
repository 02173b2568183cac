"""How much of a model `flopwatch.explain` accounts for, how right it is, and what it costs.

python benchmarks/explain.py [--out FOLDER] [--fixes] [CASE ...]

On a GPU the Llama has 1.1 billion parameters, in bfloat16. On a CPU it is small.
"""

import argparse
import functools
import gc
import time
import traceback
from collections.abc import Callable
from pathlib import Path

import torch
from explain_models import RESNET_50_FLOPS, Llama, Sizes, resnet_50
from torch.autograd import DeviceType
from torch.nn import functional

import flopwatch

ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.bfloat16) if ON_GPU else ("cpu", torch.float32)
SIZES = Sizes() if ON_GPU else Sizes(10, 256, 688, 4, 2, 4000)
BATCH, SEQUENCE, IMAGES = (4, 2048, 128) if ON_GPU else (1, 256, 1)
Case = tuple[Callable[[], object], float]
"""A step, and its FLOPs by formula."""


def llama(sizes: Sizes) -> Llama:
    with torch.device(DEVICE):
        return Llama(sizes).to(DTYPE)


def tokens(batch: int, sequence: int) -> torch.Tensor:
    return torch.randint(SIZES.vocabulary, (batch, sequence), device=DEVICE)


def prefill(sizes: Sizes = SIZES, mode: str | None = None) -> Case:
    model, prompt = llama(sizes), tokens(1, SEQUENCE)
    forward = torch.compile(model, mode=mode) if mode else model
    return torch.no_grad()(lambda: forward(prompt)), sizes.flops(1, SEQUENCE, SEQUENCE)


def decode() -> Case:
    model, token = llama(SIZES), tokens(1, 1)
    shape = (2, 1, SIZES.kv_heads, SEQUENCE, SIZES.head_size)
    caches = [torch.randn(shape, dtype=DTYPE, device=DEVICE) for _ in model.layers]
    return torch.inference_mode()(lambda: model(token, caches)), SIZES.flops(1, 1, SEQUENCE)


def training(sizes: Sizes = SIZES, *, fused: bool | None = None) -> Case:
    model, batch = llama(sizes), tokens(BATCH, SEQUENCE)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=fused)

    def step() -> None:
        optimizer.zero_grad()
        functional.cross_entropy(model(batch).flatten(0, 1), batch.flatten()).backward()
        optimizer.step()

    return step, sizes.flops(BATCH, SEQUENCE, SEQUENCE, training=True)


def resnet() -> Case:
    model = resnet_50().to(DEVICE, memory_format=torch.channels_last)
    images = torch.randn(IMAGES, 224, 224, 3, device=DEVICE).permute(0, 3, 1, 2)
    labels = torch.randint(1000, (IMAGES,), device=DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
            loss = functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()

    first_layer = 2 * 112 * 112 * 64 * 7 * 7 * 3  # the images need no gradient
    return step, IMAGES * (3 * RESNET_50_FLOPS - first_layer)


CASES: dict[str, Callable[[], Case]] = {
    "decode": decode,  # first, since a profiler that has run may slow later launches
    "prefill": prefill,
    "training": training,
    "training-fused": functools.partial(training, fused=True),
    "resnet": resnet,
    "2-layers": functools.partial(training, SIZES._replace(layers=2)),
    "20-layers": functools.partial(training, SIZES._replace(layers=20)),
    "compiled": functools.partial(prefill, SIZES._replace(layers=4), "default"),
    "cuda-graph": functools.partial(prefill, SIZES._replace(layers=4), "reduce-overhead"),
}


def profiled_seconds(step: Callable[[], object], calls: int = 3) -> float:
    """The GPU's time for one call, as torch.profiler has it."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(calls):
            step()
            torch.cuda.synchronize()
    kernels = [e for e in profile.events() if e.device_type == DeviceType.CUDA]
    return sum(e.time_range.elapsed_us() for e in kernels if not e.is_user_annotation) / 1e6 / calls


def check(name: str, out: Path | None) -> str:
    step, flops = CASES[name]()
    step()  # compiling is not explain's cost
    start = time.perf_counter()
    total = flopwatch.explain(step)
    cost, total.name = time.perf_counter() - start, name
    print(total, end="\n\n", flush=True)
    if out:
        total.save(out / f"{name}.json")
    busy, rows = total.busy_seconds, total.rows
    figures = [
        1e3 * total.seconds,
        sum(row.seconds for row in rows) / busy,
        total.floored_share,
        busy / profiled_seconds(step) if ON_GPU else float("nan"),
        sum(row.flops or 0 for row in rows) / flops,
        cost,
    ]
    return f"{name:16}" + "".join(f"{figure:14.3f}" for figure in figures)


def race_fixes() -> None:
    """Race two steps against the fixes that their explanations suggest."""
    steps = {"AdamW": training()[0], "fused=True": training(fused=True)[0]}
    print(flopwatch.race(steps, name="training", baseline="AdamW", cache="warm", budget=2))
    if ON_GPU:
        eager, graph = decode()[0], torch.cuda.CUDAGraph()
        eager()
        with torch.cuda.graph(graph):
            eager()
        steps = {"eager": eager, "CUDA graph": graph.replay}
        print(flopwatch.race(steps, name="decode", baseline="eager", cache="warm"))
        print(flopwatch.explain(graph.replay))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--out", type=Path, help="a folder for the explanations")
    parser.add_argument("--fixes", action="store_true", help="race the suggested fixes instead")
    options = parser.parse_args()
    if options.fixes:
        race_fixes()
        return
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    headings = ["step, ms", "rows / busy", "with a floor", "/ profiler", "/ formula", "cost, s"]
    lines = [" " * 16 + "".join(f"{heading:>14}" for heading in headings)]
    failed = False
    for name in options.cases or [name for name in CASES if ON_GPU or name != "cuda-graph"]:
        try:
            lines.append(check(name, options.out))
            print(lines[0], lines[-1], "", sep="\n", flush=True)
        except Exception:  # noqa: BLE001 (the other cases still run)
            traceback.print_exc()
            failed = True
        gc.collect()
    print("\n".join(lines))
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
