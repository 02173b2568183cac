"""The trials of `flopwatch sweep copy`. They run in a worker."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from flopwatch.checking.bench import Bench
from flopwatch.devices import cuda
from flopwatch.devices.gpu import gpu, gpu_index
from flopwatch.errors import InputError, UnavailableError
from flopwatch.kernels.stream import sweep
from flopwatch.results.result import Result
from flopwatch.results.timeline import timeline_from_records
from flopwatch.results.units import quantity
from flopwatch.runner.contest import Entry, plan_cache, record_check, time_entries
from flopwatch.runner.sites import site_for
from flopwatch.runner.space import Config
from flopwatch.runner.worker import Pulse
from flopwatch.timing.cache import rotation
from flopwatch.timing.rates import Work
from flopwatch.timing.sampler import Budget
from flopwatch.timing.subject import Subject
from flopwatch.workloads import _periodic

Binder = Callable[[int, int], Callable[[], None]]
"""From the addresses of source and destination to a launch."""


def blank(device: str, size: int, config: Config, backend: str = "flopwatch") -> Result:
    return Result(name="copy", backend=backend, device=device, params={**config, "size": size})


class CopyTrials:
    def __init__(self, device: str, size: int, cache: str | None, *, timeline: bool) -> None:
        self._device, self._size, self._timeline = device, size, timeline
        self._index = gpu_index(device) or 0
        try:
            bench = self._bench = Bench(device)
        except UnavailableError as error:
            raise InputError(f"sweep cannot run: {error}.") from None
        self._site = site_for(device)
        if (needed := 8 * size + 2**29) > self._site.free_memory():
            raise InputError(f"--size: it needs {quantity(needed, 'B')} of GPU memory; use less.")
        self._plan = plan_cache(self._site, cache, 8 * size, 8 * size)
        source = bench.empty((size,), "float32")
        _periodic.fill(source, bench, 0)
        self._block = next(_periodic.periods(source.array, bench)).copy()
        sources = [source, *(bench.copy(source) for _ in range(self._plan.sets - 1))]
        self._sets = [(each, bench.empty((size,), "float32")) for each in sources]
        self._addresses = [(a.array.data.ptr, b.array.data.ptr) for a, b in self._sets]
        self._order = rotation(len(self._sets))

    def run(
        self, configs: Sequence[Config], budget: Budget, pulse: Pulse, *, final: bool
    ) -> list[Result]:
        results = [blank(self._device, self._size, config) for config in configs]
        binders: list[Binder] = [
            functools.partial(sweep.prepare, sweep.Config(**config), self._index, count=self._size)
            for config in configs
        ]
        if final:
            results.append(blank(self._device, self._size, {}, "driver"))
            binders.append(lambda source, to: functools.partial(self._driver_copy, source, to))

        entries = []
        for result, bind in zip(results, binders, strict=True):
            pulse.again()
            try:
                calls = [bind(*addresses) for addresses in self._addresses]
            except UnavailableError as error:
                result.skip(str(error))
                continue
            self._bench.poison(self._sets[0][1])
            calls[0]()
            record_check(
                result, _periodic.judge(self._sets[0][1].array, self._block, self._bench, 0)
            )
            if result.ok:
                entries.append(
                    Entry(result, Subject(calls, self._order), Work(bytes=8 * self._size))
                )
        if entries:
            time_entries(
                entries,
                self._site,
                self._plan,
                budget,
                caller_matters=False,
                on_turn=lambda _: pulse.again(),
            )
        for result, config in zip(results, configs, strict=False):
            if result.ok and self._timeline:
                pulse.again()
                result.timeline = self._record(sweep.Config(**config))
        return results

    def _driver_copy(self, source: int, to: int) -> None:
        with cuda.using(self._index) as cu:
            cuda.check(cu.cuMemcpyDtoDAsync(to, source, 4 * self._size, 0))

    def _record(self, config: sweep.Config) -> dict[str, Any]:
        """From a launch of its own, since recording takes a little time; the third of three."""
        empty = np.zeros((config.blocks, len(sweep.RECORD)), np.uint64)
        empty[:, sweep.RECORD.index("start")] = np.iinfo(np.uint64).max
        tables = [self._bench.xp.asarray(empty) for _ in range(3)]
        for table in tables:
            addresses = self._addresses[next(self._order)]
            sweep.prepare(config, self._index, *addresses, self._size, table.data.ptr)()
        columns = dict(zip(sweep.RECORD, tables[-1].get().T.tolist(), strict=True))
        return timeline_from_records(gpu(self._index).sms, **columns)
