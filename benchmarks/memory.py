"""Our stream kernels against the fastest library's, in one run.

python benchmarks/memory.py [cpu|cuda:0]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import flopwatch

device = (sys.argv[1:] or ["cpu"])[0]
# Arrays of 400 MB or of 1.6 GB. On a GPU, the libraries' copy is the driver's own.
size = "100M" if device == "cpu" else "400M"
budget = "1" if device == "cpu" else "0.1"
with tempfile.TemporaryDirectory() as folder:
    out = Path(folder, "memory.json")
    words = [
        "--device",
        device,
        "--size",
        size,
        "--budget",
        budget,
        "--out",
        out,
    ]
    subprocess.run([sys.executable, "-m", "flopwatch", "run", "memory", *words], check=True)
    run = flopwatch.load(out)

print("\n| Kernel | Ours, GB/s | Fastest library | Ratio | Share of the limit |")
print("|:--|--:|--:|--:|--:|")
for ours in (result for result in run if result.backend == "flopwatch"):
    rivals = [r for r in run if r.params == ours.params and r is not ours and r.ok]
    best = max(rivals, key=lambda result: result.rate)
    share = f"{ours.limit['share']:.1%}" if ours.limit else ""
    cells = [
        ours.params["kernel"],
        f"{ours.rate / 1e9:.4g}",
        f"{best.rate / 1e9:.4g} ({best.backend})",
    ]
    print("|", " | ".join([*cells, f"{ours.rate / best.rate:.3f}", share]), "|")
