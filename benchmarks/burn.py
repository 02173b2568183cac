"""Is the burn a full load? Its power over a plain bfloat16 loop's. Needs a GPU and PyTorch.

python benchmarks/burn.py [--seconds 120] [--out burn.json]
python benchmarks/burn.py --known burn.json   # adds a sound card's rates to the shipped table
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import flopwatch
from flopwatch.analysis import acceptance
from flopwatch.analysis.burn import burn_verdicts, name_of_test
from flopwatch.devices.gpu import gpu
from flopwatch.devices.nvml import nvml
from flopwatch.results.units import quantity

SIDE, PLAIN_SECONDS = 8192, 12


def plain_loop():
    """The median power and the rate, in the second half of a loop that does nothing else."""
    import torch

    a, b, out = (torch.randn(SIDE, SIDE, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    sensor = nvml().sensor(gpu(0).uuid)
    for _half in range(2):
        start, powers = time.perf_counter(), []
        while (window := time.perf_counter() - start) < PLAIN_SECONDS / 2:
            for _ in range(200):
                torch.mm(a, b, out=out)
            powers.append(sensor.read().power)
            torch.cuda.synchronize()
    return median(powers), 2 * SIDE**3 * 200 * len(powers) / window


def measure(seconds, path):
    words = f"burn --device cuda:0 --duration {seconds} --out".split()
    subprocess.run([sys.executable, "-m", "flopwatch", *words, path], check=False)
    (verdict,) = burn_verdicts(flopwatch.load(path))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        power, rate = process.submit(plain_loop).result()
    print(f"\nA plain bfloat16 loop: {power:.0f} W, {rate / 1e12:.0f} TFLOP/s")
    print("| Test | Sustained | Power, over the plain loop's |\n|:--|--:|--:|")
    for result in (result for result in verdict.results if result.ok):
        powers = result.telemetry["power"]
        share = median(powers[len(powers) // 2 :]) / power
        print(f"| {name_of_test(result)} | {quantity(result.rate, result.unit)} | {share:.2f} |")
    print(
        f"Checking and making inputs: {verdict.card['burn']['checking']:.1%} of the products' time"
    )


def add_known(path):
    run = flopwatch.load(path)
    (verdict,) = (each for each in burn_verdicts(run) if each.card["device"] == "cuda:0")
    if verdict.word != "PASS":
        sys.exit(f"{path}: the verdict is {verdict.word}, and only a sound card's rates are kept")
    card, known = verdict.card, acceptance.known_cards()
    method = {
        "command": f"flopwatch burn --device cuda:0 --duration {card['burn']['duration']:g}",
        "date": run.created[:10],
        "torch": run.machine["libraries"].get("torch"),
        **{key: card[key] for key in ("driver", "cuda", "power_limit")},
    }
    rates = [
        {"backend": r.backend, "params": r.params, "rate": float(f"{r.rate:.4g}"), "unit": r.unit}
        for r in verdict.results
        if r.ok
    ]
    known.setdefault(card["name"], {})["burn"] = {"method": method, "rates": rates}
    table = Path(acceptance.__file__).with_name("known_cards.json")
    table.write_text(json.dumps(known, indent=1) + "\n")
    print(f"{card['name']}: {len(rates)} rates")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120)
    parser.add_argument("--out")
    parser.add_argument("--known")
    options = parser.parse_args()
    if options.known:
        add_known(options.known)
    else:
        with tempfile.TemporaryDirectory() as folder:
            measure(options.seconds, options.out or Path(folder, "burn.json"))
