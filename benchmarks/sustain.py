"""Is `--sustain` a full load? Its power and energy over a plain loop's. Needs a GPU and PyTorch.

python benchmarks/sustain.py [SECONDS]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

import flopwatch
from flopwatch.devices.gpu import gpu
from flopwatch.devices.nvml import nvml

SIZES = (2048, 4096, 8192)


def sustained(size, seconds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.json")
        words = f"run gemm --device cuda:0 --backend torch --shapes {size} --dtype float16"
        words += f" --cache warm --sustain {seconds}"
        command = [sys.executable, "-m", "flopwatch", *words.split(), "--out", path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return flopwatch.load(path).results[0].sustained


def plain_loop(size, seconds):
    """The same figures, from the second half of a loop that does nothing else."""
    a, b, out = (torch.randn(size, size, device="cuda", dtype=torch.float16) for _ in range(3))
    sensor = nvml().sensor(gpu(0).uuid)
    for _half in range(2):
        calls, start, before = 0, time.perf_counter(), sensor.energy()
        while (window := time.perf_counter() - start) < seconds / 2:
            for _ in range(100):
                torch.mm(a, b, out=out)
            torch.cuda.synchronize()
            calls += 100
        joules = sensor.energy() - before
    return {"power": joules / window, "energy_per_call": joules / calls, "seconds": window / calls}


if __name__ == "__main__":
    duration = float(sys.argv[1]) if sys.argv[1:] else 8
    print(torch.cuda.get_device_name())
    print("| float16 product | Power | Energy | Time |\n|:--|--:|--:|--:|")
    for side in SIZES:
        ours, plain = sustained(side, duration), plain_loop(side, duration)
        print(f"| {side} |", *(f"{ours[key] / plain[key]:.2f} |" for key in plain))
