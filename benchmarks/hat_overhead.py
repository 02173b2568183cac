"""What `flopwatch hat` adds to a call, in time and in memory.

An empty function with three arrays should read under 20 ns, and the worker should grow by
little more than the asked size of the input sets.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from flopwatch.hat import run_benchmark

TARGET = 20e-9
SOURCE = """
#include <stdio.h>
#include <sys/resource.h>
void empty(float *a, float *b, float *c) {}
void peak(float *a, float *b, float *c) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    for (int i = 0; i < SIDE * SIDE; i++) c[i] += a[i] * b[i];
    FILE *file = fopen(REPORT, "w");
    fprintf(file, "%ld", usage.ru_maxrss);
    fclose(file);
}
"""


def build(folder, side):
    arguments = ", ".join(
        '{logical_type = "affine_array", declared_type = "float*", element_type = "float", '
        f'usage = "{usage}", shape = [{side}, {side}], affine_map = [{side}, 1], '
        "affine_offset = 0}"
        for usage in ("input", "input", "input_output")
    )
    header = 'target.required = {os = "linux", CPU = {}}\ndependencies.link_target = "p.so"\n'
    for name in ("empty", "peak"):
        header += f'[functions.{name}]\nname = "{name}"\narguments = [{arguments}]\n'
    (folder / "p.hat").write_text(header)
    macros = [f"-DSIDE={side}", f'-DREPORT="{folder / "peak"}"']
    command = ["cc", "-O2", "-shared", "-fPIC", *macros, "-xc", "-", "-o", folder / "p.so"]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    return folder / "p.hat"


def seconds(path):
    return run_benchmark(path, min_time_in_sec=0.5, functions=["empty"])[0].median_of_means


def peak_megabytes(path, asked):
    run_benchmark(path, min_time_in_sec=0, functions=["peak"], input_sets_minimum_size_MB=asked)
    return int((path.parent / "peak").read_text()) / 1024


def main():
    slowest = 0
    warnings.simplefilter("ignore")
    for side in (2, 256):
        with tempfile.TemporaryDirectory() as folder:
            path = build(Path(folder), side)
            native = seconds(path)
            grown = peak_megabytes(path, 200) - peak_megabytes(path, 0)
            os.environ["CC"] = "no-such-compiler"
            fallback = seconds(path)
            del os.environ["CC"]
        slowest = max(slowest, native)
        print(
            f"three {side}x{side} arrays: {native * 1e9:.1f} ns, and {fallback * 1e9:.0f} ns by "
            f"ctypes ({fallback / native:.0f} times); 200 MB of sets take {grown:.0f} MB"
        )
    sys.exit(None if slowest < TARGET else f"over {TARGET * 1e9:.0f} ns")


if __name__ == "__main__":
    main()
