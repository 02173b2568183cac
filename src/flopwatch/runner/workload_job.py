"""The job for one case of a workload on one device."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from flopwatch.devices.device import Device
from flopwatch.errors import UnavailableError
from flopwatch.results.result import Result
from flopwatch.runner import ceilings
from flopwatch.runner.array_harness import POLICY, ArrayHarness, Settings
from flopwatch.runner.axes import Case, call_by_name
from flopwatch.runner.pipeline import run_pipeline
from flopwatch.runner.supervisor import Job
from flopwatch.runner.worker import LOADING_SECONDS, Heartbeat
from flopwatch.runner.workload import Implementation, Workload
from flopwatch.timing.sampler import Budget

Catalog = Callable[[], Mapping[str, Workload]]
"""Gives benchmarks by name. A worker calls it too, so it must be importable."""

_TUNING_BUDGET = Budget(0.02)
_loaded: set[tuple[str, str, Device]] = set()
"""The implementations that this worker has built before."""


@dataclass(frozen=True, kw_only=True)
class WorkloadJob(Job):
    catalog: Catalog
    workload: str
    case: Case
    settings: Settings

    @property
    def title(self) -> str:
        return " ".join([self.workload, self.device, *map(str, self.case.values())])

    @property
    def needs_every_gpu(self) -> bool:
        needs = self._declared.needs_every_gpu
        return bool(needs and call_by_name(needs, self.case))

    @property
    def _declared(self) -> Workload:
        return self.catalog()[self.workload]

    def blank(self, name: str) -> Result:
        return Result(
            kind="workload",
            name=self.workload,
            backend=name,
            device=str(self.device),
            params=dict(self.case),
            baseline=self._declared.baseline,
        )

    def warm_up(self, heartbeat: Heartbeat) -> None:
        names = [name for name in self.names if (self.workload, name, self.device) not in _loaded]
        if not names:
            return
        heartbeat(patience=LOADING_SECONDS)
        implementations = self._declared.implementations
        compiling = threading.Thread(target=ceilings.build_probes)
        has_ceilings = self.device.is_cpu and not self._declared.harness
        if has_ceilings:  # the compiler can use another core while the libraries load
            compiling.start()
        for name in names:
            _loaded.add((self.workload, name, self.device))
            slow = implementations[name].backend.patience if name in implementations else 0
            heartbeat(name, patience=max(slow, LOADING_SECONDS))
            with contextlib.suppress(Exception):  # the pipeline builds it again, and reports that
                self._declared.build(name, self.case, self.device)
        heartbeat(patience=LOADING_SECONDS)
        if has_ceilings:
            compiling.join()
            ceilings.ceilings()

    def run(self, heartbeat: Heartbeat) -> dict[str, Result]:
        """Run the pipeline. With `autotune`, the variants' results come first."""
        settings, workload = self.settings, self._declared
        results = {name: self.blank(name) for name in self.names}
        make = workload.harness or ArrayHarness
        harness = make(workload, self.case, self.device, results, settings, heartbeat)
        tried: dict[str, Result] = {}
        for name in self.names if settings.autotune else ():
            tried |= self._autotune(name, heartbeat)
        return tried | run_pipeline(harness, POLICY)

    def _autotune(self, name: str, heartbeat: Heartbeat) -> dict[str, Result]:
        """Time an implementation's variants, and have it keep the fastest."""
        workload, case, device = self._declared, self.case, self.device
        tuned = workload.implementations.get(name)
        if not (tuned and tuned.variants and tuned.keep):
            return {}
        heartbeat(name)
        try:
            workload.build(name, case, device)
        except UnavailableError:  # its own result will say so
            return {}
        variants = call_by_name(tuned.variants, case, device=device, library=tuned.backend)
        named = {f"{name}\t{each.variant}": each for each in variants}
        results = {key: self.blank(name) for key in named}
        for key, result in results.items():
            result.params["variant"] = named[key].variant
        built = {k: Implementation(tuned.library, lambda it=each: it) for k, each in named.items()}
        rivals = dataclasses.replace(workload, implementations=built, smaller=None)
        brief = Settings(self.settings.cache, _TUNING_BUDGET)
        run_pipeline(ArrayHarness(rivals, case, device, results, brief, heartbeat), POLICY)
        if timed := [result for result in results.values() if result.ok]:
            best = min(timed, key=lambda result: result.seconds or 0)
            call_by_name(tuned.keep, case, device=device, variant=best.variant)
        return results
