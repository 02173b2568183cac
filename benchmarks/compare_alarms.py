"""How often the regression gate cries wolf, and how often it catches 20% more work.

    python benchmarks/compare_alarms.py                  # 40 pairs of runs on the CPU
    python benchmarks/compare_alarms.py --device cuda    # one pair; --pairs asks for more

A pair is two `flopwatch run gemm --repeat 5` of the same ten cases. Each run also times an
eleventh, the first with 20% more K, which stands in for the first to make the regression.
"""

import argparse
import dataclasses
import math
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from statistics import median, stdev

import flopwatch

GATE = 0.05
QUIET = 0.03
SETTINGS = {
    "cpu": (160, 40, "--backend numpy --dtype float32 --threads 1 --budget 0.015"),
    "cuda": (2560, 1, "--backend flopwatch --dtype float16 --budget 0.01"),
}


def measure(path, device, repeat):
    side, _, options = SETTINGS[device.partition(":")[0]]
    depths = [side * tenths // 10 for tenths in (20, 2, 4, 6, 8, 10, 12, 14, 16, 18, 24)]
    shapes = ",".join(f"{side}x{side}x{depth}" for depth in depths)
    words = ["run", "gemm", "--device", device, "--shapes", shapes, "--repeat", str(repeat)]
    if not path.exists():
        command = [sys.executable, "-m", "flopwatch", *words, *options.split(), "--out", path]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return flopwatch.load(path)


def gate(old, new):
    return flopwatch.compare(flopwatch.Run(old), flopwatch.Run(new), fail_above=GATE)


def alone(results, worker):
    """As if only this worker had run."""
    return [
        dataclasses.replace(
            r, seconds=r.repeats[worker], repeats=[r.repeats[worker]], interval=None
        )
        for r in results
    ]


def scatter(result):
    return stdev(map(math.log, result.repeats))


def tally(counts):
    return ", ".join(f"{count} {word}" for word, count in counts.most_common()) or "none"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu", help="cpu, cuda or cuda:N")
    parser.add_argument("--pairs", type=int)
    parser.add_argument("--repeat", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder for the runs; those in it are reused")
    given = parser.parse_args()
    device = "cuda:0" if given.device == "cuda" else given.device
    pairs = given.pairs or SETTINGS[device.partition(":")[0]][1]

    alarms = lone_alarms = 0
    unchanged, outcomes, scatters, ratios = Counter(), {True: Counter(), False: Counter()}, [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        for pair in range(pairs):
            runs = [measure(folder / f"{pair}-{s}.json", device, given.repeat) for s in "ab"]
            (*old, _), (*new, heavier) = runs
            same = gate(old, new)
            alarms += not same.passed
            unchanged.update(case.verdict for case in same)
            scatters += map(scatter, old + new)
            for worker in range(given.repeat):
                lone_alarms += not gate(alone(old, worker), alone(new, worker)).passed

            slowed = dataclasses.replace(heavier, params=new[0].params)
            worse = gate(old, [slowed, *new[1:]])
            (case,) = (case for case in worse if case.new.key == slowed.key)
            caught = any(failure is case for failure in worse.failures)
            word = {"slower": "slower, but not surely by 5%"}.get(case.verdict, case.verdict)
            quiet = max(scatter(old[0]), scatter(slowed)) < QUIET
            outcomes[quiet]["caught" if caught else word] += 1
            ratios.append(case.ratio)

    print(next(d["name"] for d in runs[0].machine["devices"] if d["device"] == device))
    print(f"workers vary by {median(scatters):.2%} (median case), at most {max(scatters):.2%}")
    print(f"same code: {alarms} false alarms in {pairs} pairs; cases: {tally(unchanged)}")
    print(f"same code, one repeat: {lone_alarms} false alarms in {pairs * given.repeat} pairs")
    print(f"20% more work takes {median(ratios):.3f} times as long (median)")
    print(f"  where workers varied by under {QUIET:.0%}: {tally(outcomes[True])}")
    print(f"  where they varied by more: {tally(outcomes[False])}")


if __name__ == "__main__":
    main()
