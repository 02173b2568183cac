"""The GPU GEMM figures in docs/figures.md.

python benchmarks/gemm.py run [SHAPES [DTYPES]]    # single cold calls: runs them, then sums up
python benchmarks/gemm.py graph [SHAPES [DTYPES]]  # the same, back to back in a CUDA graph
python benchmarks/gemm.py others                   # single calls on other shapes
python benchmarks/gemm.py middling [DTYPES]        # and on products of at most a few waves
python benchmarks/gemm.py float8                   # FP8 on a language model's layers
python benchmarks/gemm.py portable                 # the path of cards other than Hopper, forced
python benchmarks/gemm.py summary FILE [PLOT]      # sums up a result file; needs no GPU
python benchmarks/gemm.py extras                   # padding, accuracy, host time, solo times
"""

import os
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict

import flopwatch
from flopwatch.analysis.gemm import by_dtype
from flopwatch.devices.gpu import gpu
from flopwatch.report.tables.gemm import Shape
from flopwatch.results.cases import gemm_dtype, is_gemm, shape_of
from flopwatch.workloads.shapes import parse_shapes

mean = statistics.geometric_mean
KINDS = ("skinny", "large", "unaligned", "vector")
OTHERS = (
    "deepbench-training,deepbench-inference-server,deepbench-inference-device,llm,"
    "5481x2048x2048:TN,6001x3001x2001,10001x50x3000:NT,4099x4099x4099:NT"
)
# The linear layers of Llama 2 and 3, Qwen2 and GPT-2, as n x k.
LAYERS = ("4096x4096", "14336x4096", "4096x14336", "1024x4096", "11008x4096", "4096x11008")
LAYERS += ("5120x5120", "3584x3584", "1536x8960", "3072x768", "768x3072", "8192x8192")


def kind(shape):
    if min(shape.m, shape.n) < 16:
        return "vector"
    if not shape.aligned:
        return "unaligned"
    return "skinny" if min(shape.m, shape.n) <= 128 else "large"


def run(shapes="deepbench", dtypes="float32,float16", out="gemm.json"):
    start = time.perf_counter()
    words = [
        "run",
        "gemm",
        "--shapes",
        shapes,
        "--dtype",
        dtypes,
        "--device",
        "cuda:0",
        "--out",
        out,
    ]
    status = subprocess.run([sys.executable, "-m", "flopwatch", *words], check=False).returncode
    if status > 1:  # with 1, the summary names the shapes that failed
        sys.exit(status)
    print(f"\nThe run took {time.perf_counter() - start:.0f} s.")
    return summary(out)


def others():
    known = set(parse_shapes("deepbench"))
    shapes = (shape for shape in parse_shapes(OTHERS) if shape not in known)
    run(",".join(f"{m}x{n}x{k}:{op}" for m, n, k, op in shapes), out="others.json")


def middling(dtypes="float32,float16"):
    """Too square to be skinny, and too small to fill the card with large tiles."""
    pick = random.Random(3).choice
    ms = (160, 192, 256, 320, 384, 448, 512, 640, 768, 896, 1000, 1280, 1536)
    ns = (256, 512, 768, 1000, 1024, 1536, 2048, 3072, 4096)
    ks = (512, 1000, 1024, 2048, 3072, 4096, 8192, 16384)
    shapes = [f"{pick(ms)}x{pick(ns)}x{pick(ks)}:{pick(('NN', 'NT', 'TN'))}" for _ in range(24)]
    shapes += [f"{pick(range(130, 1301))}x{pick(LAYERS)}:NT" for _ in range(16)]
    run(",".join(shapes), dtypes, "middling.json")


def float8():
    for dtype, ratios in run("llm", "float8", "float8.json").items():
        print_groups(dtype, ratios, {"up to 64": range(65), "512": [512], "4,096": [4096]})


def portable():
    os.environ["FLOPWATCH_GEMM"] = "mma"
    shapes = (Shape(*each) for each in parse_shapes("deepbench,24x4096x4096:NT,120x4096x4096"))
    names = ",".join("{}x{}x{}:{}".format(*s) for s in shapes if s.aligned and s.m > 16)
    for dtype, ratios in run(names, "float16", "portable.json").items():
        print_groups(dtype, ratios, {"17 to 128": range(129), "7,000": [7000]})


def print_groups(dtype, ratios, groups):
    for name, members in groups.items():
        own = [ratio for shape, ratio in ratios.items() if shape.m in members]
        print(f"{dtype}, m of {name}: {mean(own):.2f} ({len(own)})")


def graph(shapes="deepbench", dtypes="float32,float16"):
    import torch

    print(f"{torch.cuda.get_device_name()}, back to back in a graph")
    print_header()
    for name in dtypes.split(","):
        ratios = {}
        for shape in (Shape(*each) for each in parse_shapes(shapes)):
            ours, theirs = back_to_back(shape, getattr(torch, name))
            ratios[shape] = theirs / ours
        print_row(name, ratios)


def back_to_back(shape, dtype):
    """Our time and `torch.mm`'s, each in a graph of calls whose inputs rotate past the cache."""
    import torch

    m, n, k, _op = shape
    size, cache = (m * k + k * n + m * n) * dtype.itemsize, gpu(0).l2
    sets = [operands(shape, dtype) for _ in range(min(2 + 3 * cache // size, 256))]
    sets = [(a, b, a.new_empty(m, n)) for a, b in sets] * (1 + 24 // len(sets) * (size < 2 * cache))
    graphs, stream = [], torch.cuda.Stream()
    for function in (flopwatch.kernels.matmul, torch.mm):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            function(*sets[0][:2], out=sets[0][2])
            graphs.append(torch.cuda.CUDAGraph())
            graphs[-1].capture_begin()
            for a, b, out in sets:
                function(a, b, out=out)
            graphs[-1].capture_end()

    times = [[], []]
    for _ in range(5):
        for each, own in zip(graphs, times, strict=True):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(500_000)  # the launch is queued by the time this ends
            start.record()
            each.replay()
            end.record()
            end.synchronize()
            own.append(start.elapsed_time(end))

    a, b, out = sets[-1]
    expected = out.double()  # PyTorch's
    out.fill_(torch.nan)
    graphs[0].replay()
    error = (out - expected).norm() / expected.norm()
    assert error < max(2 * torch.finfo(dtype).eps, 1e-5), f"our answer for {shape} is wrong"
    return [statistics.median(own) for own in times]


def print_header(*more):
    titles = ["All", "Aligned", *(name.title() for name in KINDS), "Worst", *more]
    print(f"| dtype | {' | '.join(titles)} |\n|:--" + "|--:" * len(titles) + "|")


def print_row(dtype, ratios, *more):
    groups = [ratios, [shape for shape in ratios if shape.aligned]]
    groups += [[s for s in ratios if kind(s) == name] for name in KINDS]
    cells = [f"{mean(ratios[s] for s in own):.2f} ({len(own)})" if own else "" for own in groups]
    worst = min(ratios, key=ratios.get)
    print(f"| {dtype} | {' | '.join([*cells, f'{ratios[worst]:.2f} ({worst})', *more])} |")


def summary(path, plot=None):
    loaded = flopwatch.load(path)
    results = [result for result in loaded if is_gemm(result)]
    by_torch = {(gemm_dtype(r), shape_of(r)): r.rate for r in results if r.backend == "torch"}
    card = loaded.machine["devices"][-1]["name"]
    print(f"{card}: {sum(result.status == 'failed' for result in results)} failed")
    print_header("All, to `torch.mm`", "Large ones, TFLOP/s")
    ratios = {}
    for dtype, implementations in by_dtype(results).items():
        ours = {shape: r.rate for shape, r in implementations.get("flopwatch", {}).items() if r.ok}
        if not ours:
            continue
        own = ratios[dtype] = {
            shape: rate / implementations["cuBLAS"][shape].rate for shape, rate in ours.items()
        }
        to_torch = mean(rate / by_torch[dtype, shape] for shape, rate in ours.items())
        large = [rate / 1e12 for shape, rate in ours.items() if min(shape[:3]) > 1000]
        print_row(
            dtype, own, f"{to_torch:.2f}", f"{mean(large):.0f} ({len(large)})" if large else ""
        )
    if plot:
        draw(ratios, card, plot)
    return ratios


def draw(ratios, card, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = figure.subplots(1, len(ratios), sharey=True, squeeze=False)[0]
    for axes, (dtype, own) in zip(panels, ratios.items(), strict=True):
        for name, marker in (("skinny", "o"), ("large", "s"), ("unaligned", "^")):
            points = [
                (2e-9 * s.m * s.n * s.k, ratio) for s, ratio in own.items() if kind(s) == name
            ]
            axes.scatter(*zip(*points, strict=True), s=18, marker=marker, alpha=0.75, label=name)
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", xlabel="GFLOP in one product", title=dtype)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="cuBLAS's time over ours", ylim=(0, None))
    panels[0].legend(frameon=False, loc="upper left")
    figure.suptitle(f"{card}, cold inputs")
    figure.savefig(path, dpi=110)


def operands(shape, dtype):
    import torch

    def matrix(rows, columns, letter):
        stored = (rows, columns) if letter == "N" else (columns, rows)
        made = torch.randn(stored, device="cuda", dtype=dtype)
        return made if letter == "N" else made.T

    return matrix(shape.m, shape.k, shape.op[0]), matrix(shape.k, shape.n, shape.op[1])


def pad_then_cublas(a, b):
    """Pads only the operands that need it, and returns a view, so C is not even copied back."""
    import torch

    def padded(matrix, rows, columns):
        if matrix.shape == (rows, columns):
            return matrix
        if matrix.stride(0) == 1:
            return padded(matrix.T, columns, rows).T
        return torch.nn.functional.pad(
            matrix, (0, columns - matrix.shape[1], 0, rows - len(matrix))
        )

    (m, k), n = a.shape, b.shape[1]
    rows = m + -m % 8 if a.stride(0) == 1 else m
    return (padded(a, rows, k) @ padded(b, k, n + -n % 8))[:m, :n]


def against_padding():
    import torch

    ratios = defaultdict(list)
    for shape in (Shape(*each) for each in parse_shapes("deepbench")):
        if not shape.aligned:
            contenders = {"ours": flopwatch.kernels.matmul, "padded": pad_then_cublas}
            race = flopwatch.race(contenders, operands(shape, torch.float16), budget=0.04)
            group = "TN" if shape.op == "TN" else f"n = {shape.n}"
            for name in (group, "all"):
                ratios[name].append(race["padded"].seconds / race["ours"].seconds)
    print(
        'float16, "pad, then cuBLAS" over ours:',
        {name: round(mean(own), 2) for name, own in ratios.items()},
    )


def accuracy():
    """The worst row's error against float64, as a share of what is allowed."""
    import torch

    def scales(count):
        return torch.logspace(-15, 15, count, device="cuda")

    data = {
        "normal": lambda a, b: (a, b),
        "all positive": lambda a, b: (a.abs(), b.abs()),
        "after a ReLU": lambda a, b: (a.relu(), b),
        "after a softmax": lambda a, b: ((4 * a).softmax(1), b),
        "with outliers": lambda a, b: (torch.where(torch.rand_like(a) < 1e-3, a * 1e4, a), b),
        "log-normal": lambda a, b: (a.exp(), b.exp()),
        "log-normal, sigma 3": lambda a, b: ((3 * a).exp(), (3 * b).exp()),
        "scaled by A's rows": lambda a, b: (a * scales(len(a))[:, None], b),
        "scaled by B's columns": lambda a, b: (a, b * scales(b.shape[1])),
        "scaled along k": lambda a, b: (a * scales(len(b)), b / scales(len(b))[:, None]),
    }
    shapes = "1x4096x4096:NT,8x3072x1024:NT,16x1760x1760,128x4096x4096:NT,8457x35x2048,2048,"
    shapes += "512x512x64,2048x2048x512,32x2048x65536,256x256x65536,2048x2048x65536"
    for name, change in data.items():
        worst = []
        for shape in (Shape(*each) for each in parse_shapes(shapes)):
            a, b = change(*operands(shape, torch.float32))
            right = a.double() @ b.double()
            along = 0 if "columns" in name and shape.m > 8 else 1
            ours, theirs = (
                ((c - right).norm(dim=along) / right.norm(dim=along)).max().item()
                for c in (flopwatch.kernels.matmul(a, b), a @ b)
            )
            worst.append((ours / max(2 * theirs, 3e-7), ours, theirs, shape))
        share, ours, theirs, shape = max(worst)
        print(f"| {name} | {ours:.1e} | {theirs:.1e} | {share:.2f} | {shape} |")


def host_time():
    import torch

    for text, dtype in (
        ("16x1024x1024", torch.float16),
        ("128x1024x1024", torch.float32),  # packs one operand first
        ("99x99x99", torch.float16),  # packs both
    ):
        a, b = operands(Shape(*parse_shapes(text)[0]), dtype)
        out, costs = a @ b, {}
        for function in (flopwatch.kernels.matmul, torch.mm):
            times = []
            for _ in range(20):
                torch.cuda.synchronize()
                start = time.perf_counter()
                for _ in range(50):
                    function(a, b, out=out)
                times.append((time.perf_counter() - start) / 50)
            costs[function.__name__] = round(statistics.median(times) * 1e6, 1)
        print(f"Host µs for a call, {text} {dtype}: {costs}")


def raced_and_solo():
    import torch

    contenders, ratios = {"ours": flopwatch.kernels.matmul, "torch": torch.mm}, []
    for shape in parse_shapes("16x1760x1760,128x4096x4096:NT,7000x4096x4096"):
        for dtype in (torch.float16, torch.float32):
            args = operands(Shape(*shape), dtype)
            race = flopwatch.race(contenders, args, budget=0.08)
            for name, function in contenders.items():
                ratios.append(
                    race[name].seconds / flopwatch.measure(function, args, budget=0.08).seconds
                )
    print(f"Raced time over solo time: {min(ratios):.3f} to {max(ratios):.3f}")


def extras():
    for part in (host_time, against_padding, accuracy, raced_and_solo):
        part()


if __name__ == "__main__":
    command, *rest = sys.argv[1:] or ["run"]
    jobs = (run, graph, others, middling, float8, portable, summary, extras)
    {job.__name__: job for job in jobs}[command](*rest)
