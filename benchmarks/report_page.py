"""The size of a run's page and the time it takes; also makes the picture in the docs.

    flopwatch run gemm --device cuda --shapes deepbench --dtype float32,float16 --out run.json
    python benchmarks/report_page.py run.json --picture docs/images/report.png

The picture needs Chromium.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="+")
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--height", type=int, default=1310, help="of the picture, in pixels")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        page, shot = Path(scratch, "report.html"), Path(scratch, "shot.png")
        start = time.perf_counter()
        command = [sys.executable, "-m", "flopwatch", "report", *given.files, "--out", page]
        subprocess.run(command, check=True)
        print(f"{page.stat().st_size / 1e6:.2f} MB in {time.perf_counter() - start:.1f} s")
        if given.picture:
            flags = ["--headless", "--hide-scrollbars", f"--window-size=1200,{given.height}"]
            flags += [f"--user-data-dir={scratch}", *["--no-sandbox"] * (os.geteuid() == 0)]
            command = ["chromium", *flags, f"--screenshot={shot}", page.as_uri()]
            subprocess.run(command, check=True, capture_output=True)
            few_colours = (
                Image.open(shot).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2)
            )
            few_colours.save(given.picture, optimize=True)


if __name__ == "__main__":
    main()
