"""The figures for `kernels.linear` in docs/figures.md. Needs PyTorch and a GPU.

python benchmarks/linear.py training   # a float32 MLP's training step, against F.linear
python benchmarks/linear.py prompts    # new prompt lengths, from an empty cache of builds
"""

import functools
import os
import random
import sys
import tempfile
import time

import torch
import torch.nn.functional as F  # noqa: N812

import flopwatch
from flopwatch.kernels import linear

WIDTH, BATCH, LAYERS = 4096, 4096, 4
HIDDEN, KEYS, VOCABULARY = 14336, 1024, 128256  # as in Llama 3 8B


def training():
    """Forward, backward and an SGD update, with TF32 off."""
    torch.set_float32_matmul_precision("highest")
    layers = torch.nn.ModuleList(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)).cuda()
    optimizer = torch.optim.SGD(layers.parameters(), 1e-3)
    x, target = torch.randn(2, BATCH, WIDTH, device="cuda")

    def step(function):
        optimizer.zero_grad()
        h = x
        for layer in layers:
            h = function(h if h is x else h.relu(), layer.weight, layer.bias)
        F.mse_loss(h, target).backward()
        optimizer.step()

    ours, theirs = (
        flopwatch.measure(functools.partial(step, function), budget=0.3).seconds
        for function in (linear, F.linear)
    )
    print(f"A step takes {ours * 1e3:.2f} ms, and {theirs * 1e3:.2f} with F.linear")
    print(f"{torch.cuda.get_device_name()}: {theirs / ours:.2f} times as fast")


@torch.no_grad()
def prompts():
    """One Llama block and its head, in bfloat16. Further blocks would repeat its shapes."""
    rows = {"q": WIDTH, "k": KEYS, "v": KEYS, "o": WIDTH, "gate": HIDDEN, "up": HIDDEN}
    shapes = {name: (count, WIDTH) for name, count in rows.items()}
    shapes |= {"down": (WIDTH, HIDDEN), "head": (VOCABULARY, WIDTH)}
    make = functools.partial(torch.randn, device="cuda", dtype=torch.bfloat16)
    weights = {name: make(shape) / shape[1] ** 0.5 for name, shape in shapes.items()}
    draw = random.Random(0)
    lengths = [*dict.fromkeys(round(2048 ** draw.uniform(0.2, 1)) for _ in range(80))][:40]
    inputs = [make(1, length, WIDTH) for length in lengths]

    def forward(function, x):
        def project(name, h):
            return function(h, weights[name])

        q, k, v = (project(name, x).unflatten(2, (-1, 128)).transpose(1, 2) for name in "qkv")
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + project("o", mixed.transpose(1, 2).flatten(2))
        x = x + project("down", F.silu(project("gate", x)) * project("up", x))
        return project("head", x)

    def seconds(function):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for x in inputs:
            forward(function, x)
        torch.cuda.synchronize()
        return time.perf_counter() - start

    seconds(F.linear)
    with tempfile.TemporaryDirectory() as os.environ["FLOPWATCH_CACHE"]:
        first, again, theirs = seconds(linear), seconds(linear), seconds(F.linear)
    print(f"{len(lengths)} new lengths take {first:.2f} s on {os.cpu_count()} cores")
    print(f"Once built they take {again * 1e3:.1f} ms, and {theirs * 1e3:.1f} with F.linear")


if __name__ == "__main__":
    {"training": training, "prompts": prompts}[sys.argv[1]]()
