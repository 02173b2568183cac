"""Within a side's process: a pytest session whose tests run when the gate asks for them."""

import functools
import gc
import os
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from flopwatch.errors import describe
from flopwatch.gate.messages import Target, Units, lies_in

if TYPE_CHECKING:
    from flopwatch.results.result import Result

Serve = Callable[[Units, dict[str, str]], None]

# A journal's process runs only the tests that measure, without xdist, and writes no reports.
_FLAGS = ["-p", "flopwatch", "--flopwatch", f"--flopwatch-journal={os.devnull}", "--quiet"]


def run_pytest(root: Path, targets: list[Target], serve: Serve) -> str:
    """Collect the tests, and call `serve` while the session is open. Return why it ended."""
    plugin = _Plugin(targets, serve)
    # pytest would give up on all targets if it did not find one of the names.
    paths = dict.fromkeys(str(root / target.path) for target in targets)
    status = pytest.main([*_FLAGS, f"--rootdir={root}", *paths], [plugin])
    reason = plugin.fatal or f"pytest ended with status {int(status)}"
    if not plugin.served:
        serve({}, {"": reason})
    return reason


class _Plugin:
    def __init__(self, targets: list[Target], serve: Serve) -> None:
        self._targets, self._serve = targets, serve
        self._errors: dict[str, str] = {}
        self._items: dict[str, pytest.Item] = {}
        self._reports: list[pytest.TestReport] = []
        self.served = False
        self.fatal: str | None = None
        """Why the session ended early."""

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config, args: list[str]
    ) -> Generator[None, Any, None]:
        if hasattr(early_config.known_args_namespace, "no_cov"):  # tracing would be timed
            early_config.known_args_namespace.no_cov = True
            args.append("--no-cov")
        yield

    @pytest.hookimpl(hookwrapper=True, specname="pytest_cmdline_parse")
    def pytest_note_failure_to_parse(self) -> Generator[None, Any, None]:
        self._note_failure((yield))

    @pytest.hookimpl(hookwrapper=True, specname="pytest_collection")
    def pytest_note_failure_to_collect(self) -> Generator[None, Any, None]:
        self._note_failure((yield))

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.fatal = describe(excinfo.value)

    pytest_keyboard_interrupt = pytest_internalerror  # `pytest.exit` comes here too

    def _note_failure(self, outcome: Any) -> None:
        if error := outcome.exception:
            self.fatal = describe(getattr(error, "cause", error))  # a conftest's error is wrapped

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        """Enable benchmarks, which projects often turn off in `addopts`."""
        vars(config.option).update(benchmark_enable=True, benchmark_skip=False, maxfail=0)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            lines = report.longreprtext.splitlines()
            causes = [line[1:].strip() for line in lines if line.startswith("E ")] or lines
            self._errors[report.nodeid] = f"it does not load: {causes[-1]}"

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        from flopwatch.gate.pedantic import PedanticTurns
        from flopwatch.pytest_plugin.compat.fixture import BenchmarkFixture

        BenchmarkFixture._pedantic_timer = PedanticTurns
        self._items = {
            item.nodeid: item
            for item in session.items
            if any(lies_in(item.nodeid, str(target)) for target in self._targets)
        }
        self.served = True
        self._serve(
            {test: functools.partial(self._run, test) for test in self._items}, self._errors
        )
        gc.freeze()  # pytest's last collections would only delay the next pair
        return True

    def _run(self, test: str, following: str | None) -> "list[Result]":
        from flopwatch.pytest_plugin.measurements import Measurements
        from flopwatch.results.result import Result

        item, self._reports = self._items[test], []
        item.ihook.pytest_runtest_protocol(item=item, nextitem=self._items.get(following or ""))
        if text := getattr(self._reports[-1], "flopwatch", None):
            return Measurements.decode(text, test).results
        result = Result(kind="function", name=test)
        report = next((report for report in self._reports if not report.passed), None)
        if report and report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            causes = [line[1:] for line in report.longreprtext.splitlines() if line[:2] == "E "]
            cause = crash.message if crash else "".join(causes[:1]) or report.longreprtext
            result.fail(f"the test failed: {' '.join(cause.split())[:600]}")
        elif report:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is marked xfail"
            result.skip(why)
        else:
            result.skip("the test passed without calling its fixture, or a conftest replaces that")
        return [result]
