"""The job for one case of a user's benchmark."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from flopwatch.backends import drain_gpus
from flopwatch.devices.device import Device
from flopwatch.errors import InputError
from flopwatch.results.result import Result
from flopwatch.runner.argument_harness import ArgumentHarness
from flopwatch.runner.arguments import make_checker
from flopwatch.runner.axes import Case
from flopwatch.runner.options import Function, Options
from flopwatch.runner.pipeline import Policy, charge, run_pipeline
from flopwatch.runner.supervisor import Job
from flopwatch.runner.worker import LOADING_SECONDS, Heartbeat

POLICY = Policy(fail_on_exception=True, fail_changed_inputs=False)
Prepare = Callable[[Case, Device], tuple[Mapping[str, Function], Options]]
"""Gives a benchmark's implementations, and its options for the case with these params."""


@dataclass(frozen=True, kw_only=True)
class BenchmarkJob(Job):
    benchmark: str
    params: Case
    baseline: str | None
    prepare: Prepare
    sustain: float = 0
    uses_default_gpu = True

    @property
    def title(self) -> str:
        return " ".join([self.benchmark, self.device, *map(str, self.params.values())])

    def blank(self, name: str) -> Result:
        return Result(
            kind="benchmark",
            name=self.benchmark,
            backend=name,
            device=str(self.device),
            params=dict(self.params),
            baseline=self.baseline,
        )

    def warm_up(self, heartbeat: Heartbeat) -> None:
        heartbeat(patience=LOADING_SECONDS)
        self.prepare(self.params, self.device)

    def run(self, heartbeat: Heartbeat) -> dict[str, Result]:
        """An error that is no implementation's, as in `setup`, fails the whole case."""
        functions, options = self.prepare(self.params, self.device)
        results = {name: self.blank(name) for name in self.names}
        heartbeat(patience=LOADING_SECONDS)
        try:
            harness = ArgumentHarness(
                {name: functions[name] for name in self.names},
                results,
                make_checker((), None, options),
                options,
                heartbeat=heartbeat,
                sustain=self.sustain,
            )
            run_pipeline(harness, POLICY)
        except InputError:
            raise
        except Exception as error:  # noqa: BLE001
            drain_gpus()  # a GPU that is beyond use raises here
            for result in results.values():
                if result.ok:
                    charge(result, error)
        return results
