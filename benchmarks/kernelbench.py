"""Do KernelBench's real problems pass against themselves? Needs PyTorch and a copy of KernelBench.

    python benchmarks/kernelbench.py PATH/KernelBench --every 4 [options of flopwatch judge]

It shrinks every fourth problem of levels 1 and 2, and judges each as its own solution. Several
run at once on the one device, so only the verdicts count, and not the times.
"""

import argparse
import ast
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

import flopwatch
from flopwatch.analysis.judging import judged


class Shrinker(ast.NodeTransformer):
    """Halves the sizes that a file assigns at its top level, until they are at most `most`."""

    def __init__(self, most):
        self.most = most

    def visit_ClassDef(self, node):
        return node

    def visit_BinOp(self, node):
        return node if isinstance(node.op, ast.Pow) else self.generic_visit(node)

    def visit_Constant(self, node):
        while type(node.value) is int and node.value > self.most:
            node.value = (node.value + 1) // 2
        return node


def elements_and_flops(source):
    names = {}
    with torch.device("meta"), torch.no_grad():
        exec(source, names)
        model, inputs = names["Model"](*names["get_init_inputs"]()), names["get_inputs"]()
        with FlopCounterMode(display=False) as counter:
            output = model(*inputs)
    tensors = [each for each in (*inputs, *model.parameters(), output) if torch.is_tensor(each)]
    return sum(each.numel() for each in tensors), counter.get_total_flops()


def shrunk(path, most_elements):
    for power in range(20, 2, -1):
        source = ast.unparse(Shrinker(2**power).visit(ast.parse(path.read_text())))
        try:
            elements, flops = elements_and_flops(source)
        except Exception:  # noqa: BLE001
            continue  # these sizes do not fit together
        if elements <= most_elements and flops <= 500 * most_elements:
            return source
    return None


def judge(paths, most_elements, options):
    """Give the command's exit status, and its verdicts."""
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            if source := shrunk(path, most_elements):
                Path(folder, f"{path.parent.name}_{path.name}").write_text(source)
            else:
                print(f"{path} cannot be shrunk", flush=True)
        out = Path(folder, "results.json")
        command = [sys.executable, "-m", "flopwatch", "judge", folder, folder, "--out", out]
        done = subprocess.run([*command, *options], check=False, capture_output=True, text=True)
        print(done.stdout, done.stderr if done.returncode else "", flush=True)
        entries = judged(flopwatch.load(out).results) if out.exists() else []
        return done.returncode, [entry.verdict for entry in entries]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds level1 and level2")
    parser.add_argument("--every", type=int, default=4)
    parser.add_argument("--elements", type=float, default=3e6)
    parser.add_argument("--at-once", type=int, default=min(os.cpu_count(), 13))
    given, passed_on = parser.parse_known_args()
    paths = []
    for level in ("level1", "level2"):
        found = (given.folder / level).glob("*.py")
        paths += sorted(found, key=lambda path: int(path.name.split("_")[0]))[:: given.every]
    count = min(given.at_once, len(paths))
    options = ["--budget=0.02", "--threads=1", *passed_on]
    with multiprocessing.Pool(count) as pool:
        shares = [(paths[start::count], given.elements, options) for start in range(count)]
        statuses, verdicts = zip(*pool.starmap(judge, shares), strict=True)
    print(dict(Counter(verdict for share in verdicts for verdict in share)))
    sys.exit(max(statuses))


if __name__ == "__main__":
    main()
