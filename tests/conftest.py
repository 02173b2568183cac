import os
import subprocess
import sys

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

pytest_plugins = ["pytester"]

QUICK = """
    analysis/ cards/ checking/ devices/ results/ timing/ report/test_tables.py
    runner/test_benchmark.py runner/test_counting.py runner/test_measure.py
    test_files.py test_layers.py test_public_surface.py
"""
"""The tests of `-m quick`. Together they must take under two minutes."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    prefixes = tuple(f"tests/{path}" for path in QUICK.split())
    for item in items:
        if item.nodeid.startswith(prefixes):
            item.add_marker("quick")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from flopwatch.devices.gpu import find_gpus

        cards, reason = find_gpus()
        if not cards:
            pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor change the user's builds and tuning choices."""
    os.environ["FLOPWATCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def wide_terminal():
    """Whatever the real one's width, no sentence that a test looks for is wrapped."""
    os.environ["COLUMNS"] = "160"


@pytest.fixture
def cli(tmp_path):
    """Runs the real program in an empty folder. No input may produce a traceback."""

    def run(*words, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "flopwatch", *map(str, words)],
            cwd=tmp_path,
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
