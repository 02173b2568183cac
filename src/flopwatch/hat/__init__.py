"""Benchmarking HAT packages: compiled C libraries whose headers describe them in TOML."""

from flopwatch.hat.benchmark import run_benchmark
from flopwatch.hat.timings import Timing

__all__ = ["Timing", "run_benchmark"]
