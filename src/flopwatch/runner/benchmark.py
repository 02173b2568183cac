"""`Benchmark`: a user's implementations, raced over axes."""

import dataclasses
import functools
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Literal

from flopwatch.backends import random_state_kept
from flopwatch.checking.arguments import arrays_in
from flopwatch.devices.device import CPU, Device
from flopwatch.devices.select import select_devices
from flopwatch.errors import FlopwatchError, InputError, UnavailableError, describe, shown
from flopwatch.results.result import Result
from flopwatch.results.run import Run
from flopwatch.runner.arguments import seed_generators
from flopwatch.runner.axes import Case
from flopwatch.runner.benchmark_cases import Axes, ByName, Cases, case_key
from flopwatch.runner.benchmark_job import BenchmarkJob
from flopwatch.runner.growth import Growth
from flopwatch.runner.machine import current_machine
from flopwatch.runner.options import (
    Function,
    Options,
    require_baseline,
    require_distinct_text,
    require_function,
    require_number,
)
from flopwatch.runner.worker import Heartbeat

CountByCase = float | Literal["auto"] | Callable[..., float] | None
_BUDGET = 0.25

around_run: ContextVar[Callable[["Benchmark", Callable[[], Run]], Run] | None] = ContextVar(
    "around_run", default=None
)
"""Lets pytest's fixture and the loader of files take part in `Benchmark.run`."""


class Benchmark:
    """Implementations of one operation, to be checked and raced for each case of some axes.

    Args:
        name: The name of its results.
        implementations: Functions by their names, which become the results' `backend`.
        axes: Each axis's values, of which every combination is a case; or a list of cases.
        setup: Returns a tuple of arguments, or the only one. It takes the axes that it names,
            and may name `seed` and `device`. The global random generators are seeded first.
        flops: A number, `auto`, or a function that takes the axes that it names.
        bytes: Likewise.
        baseline: The implementation that the ratios are to.
        budget: The most seconds to sample each result for; 0.25 by default.

    The other options are those of `measure`.
    """

    def __init__(
        self,
        name: str,
        implementations: Mapping[str, Function],
        *,
        axes: Axes,
        setup: Callable[..., Any],
        reference: Function | None = None,
        flops: CountByCase = None,
        bytes: CountByCase = None,  # noqa: A002
        baseline: str | None = None,
        outputs: Sequence[int] = (),
        inplace: Sequence[int] = (),
        rtol: float | None = None,
        atol: float | None = None,
        cache: str | None = None,
        budget: float | None = None,
        fresh: bool = False,
        backward: bool = False,
        thorough: bool = False,
        compare: Callable[[Any, Any], Any] | None = None,
    ) -> None:
        if not (isinstance(name, str) and name):
            raise InputError(f"name is {shown(name)}; give a string, such as 'softmax'.")
        if not isinstance(implementations, Mapping) or not implementations:
            raise InputError(f"{name} needs a dict of implementations, such as {{'mine': f}}.")
        require_distinct_text(implementations, "implementations")
        self.name = name
        self.implementations = {str(label): each for label, each in implementations.items()}
        for label, function in [*self.implementations.items(), ("setup", setup)]:
            require_function(function, label)
        self._cases = Cases(axes)
        self._options = {
            "setup": setup,
            "reference": reference,
            "flops": flops,
            "bytes": bytes,
            "baseline": baseline,
            "outputs": outputs,
            "inplace": inplace,
            "rtol": rtol,
            "atol": atol,
            "cache": cache,
            "budget": budget,
            "fresh": fresh,
            "backward": backward,
            "thorough": thorough,
            "compare": compare,
        }
        Selection(self, {}, {})  # mistakes show where the benchmark is declared

    def __repr__(self) -> str:
        axes = ", ".join(self._cases.values) or "no axis"
        return f"<Benchmark {self.name!r}: {', '.join(self.implementations)} over {axes}>"

    def run(
        self,
        *,
        axes: Mapping[str, Iterable[Any]] | None = None,
        backend: str | Sequence[str] | None = None,
        device: str | None = None,
        longest_call: float = 5,
        sustain: float = 0,
        **options: Any,
    ) -> Run:
        """Check and time every case, in this process. Ctrl-C returns what is done so far.

        Args:
            axes: Other values for some of the axes.
            backend: The names of the implementations to run, if not all.
            device: What `setup` gets as `device`: by default the first GPU, or else the CPU.
            longest_call: Skip the larger sizes once a call would take more seconds than this.
            sustain: Also hold each result under load for this many seconds.
            options: Any of the benchmark's options, for this run alone.

        An implementation that raises or is wrong is `failed` for that case, and the rest go on.
        """
        if not isinstance(axes, Mapping | None):
            raise InputError(f"axes is {shown(axes)}; give a dict, such as {{'n': [64, 128]}}.")
        require_number(longest_call, "longest_call")
        require_number(sustain, "sustain", may_be_zero=True)
        names = [backend] if isinstance(backend, str) else backend
        selection = Selection(self, axes or {}, options, names)

        def run() -> Run:
            with random_state_kept():
                chosen = selection.devices("all" if device is None else str(device))
                if device is not None and chosen[1:]:
                    raise InputError(
                        f"device is {device!r}; name one, or use `flopwatch run FILE.py`."
                    )
                return _run_here(selection.jobs(chosen[:1], sustain), longest_call)

        around = around_run.get()
        return around(self, run) if around else run()


def axis_names(benchmark: Benchmark) -> list[str]:
    return [*benchmark._cases.values]


class Selection:
    """The cases, implementations and options of one run of a benchmark. It refuses bad ones."""

    def __init__(
        self,
        benchmark: Benchmark,
        axes: Mapping[str, Any],
        options: Mapping[str, Any],
        names: Sequence[str] | None = None,
    ) -> None:
        self._benchmark, cases = benchmark, benchmark._cases
        if unknown := options.keys() - benchmark._options.keys():
            raise InputError(
                f"run has no option {min(unknown)!r}; for workers, repeats and result files, use "
                "`flopwatch run FILE.py`."
            )
        self._names = tuple(dict.fromkeys(map(str, names or benchmark.implementations)))
        if absent := [name for name in self._names if name not in benchmark.implementations]:
            known = ", ".join(benchmark.implementations)
            raise InputError(f"the implementation {absent[0]!r} is unknown; choose from {known}.")

        given: dict[str, Any] = benchmark._options | dict(options)
        require_baseline(baseline := given.pop("baseline"), benchmark.implementations)
        self._baseline = None if baseline is None else str(baseline)
        self._setup = cases.caller(given["setup"], "setup", "seed", "device")
        self._takes_device = "device" in self._setup.names - cases.values.keys()
        counts = {
            name: cases.caller(given.pop(name), name)
            for name in ("flops", "bytes")
            if callable(given[name])
        }
        shared = Options(**given)
        shared.budget = shared.budget or _BUDGET
        shared.reference = shared.reference and _blamed("the reference", shared.reference)
        self._cases = {
            case_key(params): (params, case, _with_counts(shared, counts, case))
            for params, case in cases.select(axes)
        }

    def prepare(self, params: Case, device: Device) -> tuple[Mapping[str, Function], Options]:
        """The implementations, and the options for the case with these params."""
        if (key := case_key(params)) not in self._cases:
            raise InputError(
                f"{self._benchmark.name}: its axes differ from one process to the next; give "
                "them fixed values, or seed what draws them."
            )
        _, case, options = self._cases[key]

        def setup(seed: int) -> Any:
            seed_generators(seed)
            made = self._setup({"seed": seed, "device": str(device)} | case)
            return (made,) if isinstance(made, list) else made  # as for `sorted`

        blamed = _blamed("setup", setup)
        return self._benchmark.implementations, dataclasses.replace(options, setup=blamed)

    def devices(self, text: str) -> list[Device]:
        """The chosen devices that it can run on: all, or those of the type that `setup` uses."""
        chosen, name = select_devices(text), self._benchmark.name
        if self._takes_device:
            return chosen
        used = self._device_of_arguments()
        if able := [device for device in chosen if device.type == used.type]:
            return sorted(able, key=lambda device: device != used)
        raise InputError(
            f"{name} makes its arguments on {used}, which is not chosen; choose it, or have "
            "setup name `device`."
        )

    def _device_of_arguments(self) -> Device:
        errors = []
        for params, _, _ in self._cases.values():
            setup = self.prepare(params, CPU)[1].setup
            assert setup
            try:
                used = [backend.device_of(array) for backend, array in arrays_in(setup(0))]
                return next((device for device in used if device.is_gpu), CPU)
            except (_BlamedError, UnavailableError) as error:
                errors.append(str(error))
        raise InputError(f"{self._benchmark.name} has no case that works: {errors[0]}.")

    def jobs(self, devices: Sequence[Device], sustain: float = 0) -> list[BenchmarkJob]:
        job = functools.partial(
            BenchmarkJob,
            benchmark=self._benchmark.name,
            names=self._names,
            baseline=self._baseline,
            prepare=self.prepare,
            sustain=sustain,
        )
        return [
            job(device=d, params=params) for d in devices for params, *_ in self._cases.values()
        ]


class _BlamedError(FlopwatchError):
    """An error in `setup` or the reference, which must not be taken for an implementation's."""


def _blamed(role: str, function: Function) -> Function:
    return functools.partial(_call_blaming, role, function)


def _call_blaming(role: str, function: Function, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(*args, **kwargs)
    except UnavailableError:
        raise
    except Exception as error:
        raise _BlamedError(f"in {role}, {describe(error)}") from error


def _with_counts(options: Options, counts: Mapping[str, ByName], case: Case) -> Options:
    """Add a case's counts to the options. Zero, as of n log n at n = 1, gives no rate."""
    try:
        values: dict[str, Any] = {
            name: _call_blaming(name, count, case) or None for name, count in counts.items()
        }
        return dataclasses.replace(options, **values) if values else options
    except FlopwatchError as error:
        raise InputError(f"for the case {shown(case)}: {error}") from None


def _run_here(jobs: Sequence[BenchmarkJob], longest_call: float) -> Run:
    results: list[Result] = []
    growth, stop = Growth(longest_call), None
    for done, job in enumerate(jobs):
        try:
            for found in growth.screened(job, lambda job: [job.run(Heartbeat())]):
                results += found.values()
        except KeyboardInterrupt:
            if not results:
                raise
            stop = f"interrupted after {done} of {len(jobs)} cases."
        except InputError as error:
            if not results:
                raise
            results += _failures(job, str(error))
        except Exception as error:  # noqa: BLE001
            results += _failures(job, f"this case left the GPU beyond use: {describe(error)}")
            stop = "the GPU is beyond use; `flopwatch run FILE.py` finds the culprit and goes on."
        if stop:
            print(f"flopwatch: {stop}", file=sys.stderr)
            break
    run = Run(results, current_machine())
    run.unfinished = bool(stop)
    return run


def _failures(job: BenchmarkJob, reason: str) -> list[Result]:
    failures = [*map(job.blank, job.names)]
    for failure in failures:
        failure.fail(reason)
    return failures
