"""pytest-benchmark's hooks. A conftest that implements one fails unless it is declared."""

from typing import Any

import pytest

WITHOUT_EFFECT = (
    "pytest_benchmark_scale_unit",
    "pytest_benchmark_group_stats",
    "pytest_benchmark_compare_machine_info",
)


@pytest.hookspec(firstresult=True)
def pytest_benchmark_generate_machine_info(config: pytest.Config) -> Any:
    """Make a file's `machine_info`."""


def pytest_benchmark_update_machine_info(config: pytest.Config, machine_info: Any) -> None:
    """Change it."""


@pytest.hookspec(firstresult=True)
def pytest_benchmark_generate_commit_info(config: pytest.Config) -> Any:
    """Make a file's `commit_info`."""


def pytest_benchmark_update_commit_info(config: pytest.Config, commit_info: Any) -> None:
    """Change it."""


@pytest.hookspec(firstresult=True)
def pytest_benchmark_generate_json(
    config: pytest.Config, benchmarks: Any, include_data: bool, machine_info: Any, commit_info: Any
) -> Any:
    """Make the whole file."""


def pytest_benchmark_update_json(config: pytest.Config, benchmarks: Any, output_json: Any) -> None:
    """Change it."""


@pytest.hookspec(firstresult=True)
def pytest_benchmark_scale_unit(
    config: pytest.Config, unit: Any, benchmarks: Any, best: Any, worst: Any, sort: Any
) -> Any:
    """Never called."""


@pytest.hookspec(firstresult=True)
def pytest_benchmark_group_stats(config: pytest.Config, benchmarks: Any, group_by: Any) -> Any:
    """Never called."""


def pytest_benchmark_compare_machine_info(
    config: pytest.Config, benchmarksession: Any, machine_info: Any, compared_benchmark: Any
) -> None:
    """Never called."""
