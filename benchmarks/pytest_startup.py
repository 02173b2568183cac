"""What the plugin adds to a pytest run that does not use it, as a ratio to a run without it."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

PAIRS = 20


def seconds(folder, *words):
    start = time.perf_counter()
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *words]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_nothing.py").write_text("def test_nothing():\n    pass\n")
        seconds(folder)
        pairs = [(seconds(folder), seconds(folder, "-p", "no:flopwatch")) for _ in range(PAIRS)]
    loaded, blocked = (median(times) for times in zip(*pairs, strict=True))
    print(f"with the plugin {loaded * 1e3:.0f} ms, without {blocked * 1e3:.0f} ms")
    print(f"median ratio of {PAIRS} pairs: {median(a / b for a, b in pairs):.3f}")


if __name__ == "__main__":
    main()
