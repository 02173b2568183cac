"""The job for one solution: check it against its problem's model, and race the two."""

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from flopwatch.analysis.judging import COMPILED, EAGER, SOLUTION
from flopwatch.backends import _settings, all_backends, drain_gpus
from flopwatch.checking.arguments import Arguments
from flopwatch.checking.bounds import TOLERANCES, CheckResult, wrong
from flopwatch.checking.expectation import attempt
from flopwatch.checking.variations import with_random_signs
from flopwatch.errors import FlopwatchError, UnavailableError, describe
from flopwatch.judge.loading import Problem, Source, missing_weight
from flopwatch.results.result import Result
from flopwatch.runner.argument_harness import ArgumentHarness
from flopwatch.runner.arguments import make_checker
from flopwatch.runner.benchmark_job import POLICY
from flopwatch.runner.harness import Call
from flopwatch.runner.options import Options
from flopwatch.runner.pipeline import run_pipeline
from flopwatch.runner.supervisor import Job
from flopwatch.runner.worker import LOADING_SECONDS, Heartbeat

BUILDING = 10
"""Loading a solution may take this many times the timeout."""
_COMPILING_SECONDS = 600.0
_WITHOUT_TF32 = {("torch", "float32"): "highest", ("torch", "cudnn.allow_tf32"): False}
_MODEL_FAILS = "the problem's own model fails: {}"
_CHANGES_MODEL = (
    "loading it changes the answer of the problem's model; leave PyTorch's functions as they are"
)
_OVERWRITES = "it writes into its inputs, and the model does not; return a new tensor"
_COARSER = "its dtype is less precise than the model's, whose bounds it misses"
_OTHER_WEIGHTS = (
    "It lacks the values of the model's {}: create the same parameters in the same order, so that "
    "the seed gives them the same values"
)


@dataclass(frozen=True, kw_only=True)
class SolutionJob(Job):
    problem: Source
    solution: Source
    label: str
    dtype: str | None
    budget: float | None
    timeout: float
    fingerprint: str
    builds: str = ""
    """A temporary folder for extensions. In PyTorch's own, a killed build would leave its lock."""
    obstacle: str | None = None
    """Why the solution cannot be judged."""
    uses_default_gpu = needs_new_worker = True

    @property
    def title(self) -> str:
        return self.label

    def blank(self, name: str) -> Result:
        return Result(
            kind="judge",
            name=self.problem.path.stem,
            backend=name,
            device=str(self.device),
            params={"solution": self.label} | ({"dtype": self.dtype} if self.dtype else {}),
            baseline=EAGER,
            extra={"fingerprint": self.fingerprint, "timeout": self.timeout},
        )

    def is_only_suspect(self, name: str) -> bool:
        return name == SOLUTION

    def without(self, culprit: str, reason: str) -> Self:
        if culprit == SOLUTION:
            return self.select([])
        obstacle = _MODEL_FAILS.format(reason) if culprit == EAGER else None
        return dataclasses.replace(super().without(culprit, reason), obstacle=obstacle)

    def run(self, heartbeat: Heartbeat) -> dict[str, Result]:
        if self.obstacle:
            raise UnavailableError(self.obstacle)
        os.environ["TORCH_EXTENSIONS_DIR"] = tempfile.mkdtemp(dir=self.builds)
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # a pool would start during the timing
        heartbeat(patience=LOADING_SECONDS)
        backend = all_backends()["torch"]
        backend.require(self.device)
        backend.lib.set_grad_enabled(False)
        results = {name: self.blank(name) for name in self.names}
        try:
            heartbeat(EAGER, patience=max(LOADING_SECONDS, BUILDING * self.timeout))
            run_pipeline(_SolutionHarness(self, results, heartbeat), POLICY)
        except UnavailableError:
            raise
        except Exception as error:  # noqa: BLE001
            drain_gpus()  # a GPU that is beyond use raises here
            raise UnavailableError(f"the problem does not run: {describe(error)}") from None
        if SOLUTION in results and results[SOLUTION].reason == _CHANGES_MODEL:
            return {SOLUTION: results[SOLUTION]}  # the baselines are spoilt
        _settle_baselines(results)
        _label_tf32([result for result in results.values() if result.ok], self.dtype)
        return results


class _SolutionHarness(ArgumentHarness):
    """Races a solution against the eager and the compiled model.

    All three run with PyTorch's defaults, and the reference is the model without TF32.
    """

    def __init__(self, job: SolutionJob, results: dict[str, Result], heartbeat: Heartbeat) -> None:
        self._job, self._problem = job, Problem(job.problem, job.device, job.dtype)
        model = self._model = self._problem.model()

        def reference(*inputs: Any) -> Any:
            with _settings.applied(_WITHOUT_TF32):
                return model(*inputs)

        def more_precise(*inputs: Any) -> Any:
            with all_backends()["torch"].widening(job.dtype or "float32"):
                return reference(*inputs)

        def in_another_layout(*inputs: Any) -> Any:
            from flopwatch.backends._torch_modes import convolving_channels_last

            with convolving_channels_last():
                return model(*inputs)

        options = Options(self._problem.inputs, reference, budget=job.budget, thorough=True)
        checker = make_checker((), None, options, accepted=[model, in_another_layout, more_precise])
        super().__init__(
            dict.fromkeys(results, model), results, checker, options, heartbeat=heartbeat
        )

    def load(self, name: str) -> None:
        """Within the pipeline, so that settings which a solution makes as it loads are its own."""
        if name != SOLUTION:
            return
        self.heartbeat(EAGER)
        repeats = self._checker.reference_repeats()
        self.heartbeat(name, patience=BUILDING * self._job.timeout)
        try:
            self.probes[name].function = self._problem.solution(self._job.solution)
        except FlopwatchError as error:
            self.results[name].fail(str(error))
        else:
            if repeats and not self._checker.reference_repeats():
                self.results[name].fail(_CHANGES_MODEL)

    def call(self, name: str) -> Call:
        probe = self.probes[name]
        if name == COMPILED and probe.first_cpu_seconds is None:
            self._require_a_rival()
            self.heartbeat(name, patience=_COMPILING_SECONDS)
            compile_model = all_backends()["torch"].lib.compile
            # Without this option, its dropout would draw other numbers than the model's.
            probe.function = compile_model(probe.function, options={"fallback_random": True})
        return super().call(name)

    def _check(self, name: str) -> CheckResult:
        outcome = super()._check(name)
        if name != SOLUTION:
            return outcome
        if "low-precision" in outcome.warnings and not outcome.fault:
            return wrong(_COARSER, outcome.error)
        if outcome.fault and (weight := missing_weight(self._model, self.probes[name].function)):
            return outcome._replace(fault=f"{outcome.fault}. {_OTHER_WEIGHTS.format(weight)}")
        return outcome

    def variations(self) -> Iterator[Callable[[str], CheckResult]]:
        yield from super().variations()
        yield self._check_inputs_kept

    def _check_inputs_kept(self, name: str) -> CheckResult:
        """Both signs are tried, since a ReLU in place leaves positive inputs as they are."""

        def writes(function: Callable[..., Any], inputs: Arguments) -> bool:
            private = inputs.clone()
            private.bind(function)()
            drain_gpus()
            return bool(private.differences(inputs))

        def overwrites() -> bool:
            original, solution = self._working.original, self.probes[name].function
            sets = original, original.with_floats(with_random_signs(0))
            return any(not writes(self._model, each) and writes(solution, each) for each in sets)

        return CheckResult(None, _OVERWRITES if name == SOLUTION and attempt(overwrites) else None)

    def _require_a_rival(self) -> None:
        """Skip a baseline unless the solution's first answer is right: compiling takes long."""
        if solution := self.results.get(SOLUTION):
            self.heartbeat(SOLUTION)
            if not solution.ok or self._checker.check(SOLUTION, self.probes[SOLUTION]).fault:
                raise UnavailableError("there is no right solution to race")

    def _is_thorough(self, name: str) -> bool:
        return name == SOLUTION


def _settle_baselines(results: dict[str, Result]) -> None:
    """Skip all results if the model itself fails a check, or the compiled one if only it does."""
    eager, compiled = results.get(EAGER), results.get(COMPILED)
    if eager and not eager.ok:
        reason = _MODEL_FAILS.format(eager.reason)
        for result in results.values():
            result.skip(reason)
    elif compiled and compiled.status == "failed":
        compiled.skip(f"torch.compile gives no baseline: {compiled.reason}")


def _label_tf32(results: Sequence[Result], dtype: str | None) -> None:
    """Mark the baselines that use TF32.

    The eager model differs from the reference in nothing but TF32.
    """

    def is_coarse(result: Result) -> bool:
        return dtype in {None, "float32"} and (result.error or 0) > TOLERANCES["float32"]

    def has_tf32_kernel(result: Result) -> bool:
        return any("tf32" in kernel["name"].lower() for kernel in result.kernels)

    model_does = any(r.backend == EAGER and (is_coarse(r) or has_tf32_kernel(r)) for r in results)
    for result in results:
        if has_tf32_kernel(result) or (model_does and is_coarse(result)):
            result.warnings = [each for each in result.warnings if each.code != "wider-bounds"]
            result.warn(
                "low-precision",
                "It computes float32 in TF32, which has about three digits. PyTorch does so for "
                "convolutions by default, and a solution may be as inexact as the model then is.",
            )
