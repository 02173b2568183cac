"""Finding out where a user's function does its work, and how to wait for it."""

import inspect
from collections.abc import Callable
from typing import Any

from flopwatch.backends import loaded_backends
from flopwatch.backends._base import Backend
from flopwatch.checking.arguments import Arguments, arrays_in
from flopwatch.checking.bounds import tolerance
from flopwatch.checking.captured import captured_arrays
from flopwatch.devices import cuda
from flopwatch.errors import InputError
from flopwatch.runner.sites import GpuSite, site_for
from flopwatch.timing.subject import real_time
from flopwatch.timing.threads import Handover

_LINGERING = 0.005  # seconds for which a thread pool may spin after its work
Wait = Callable[[Any], None]


def drain_gpus() -> None:
    """Wait for every GPU that this process uses."""
    for index in (active := cuda.active_devices()):
        cuda.synchronize(index)
    for backend in () if active else loaded_backends():
        if wait := backend.synchronizer(None):
            wait()


class Scout:
    """Calls a function to completion, and learns about it from the first call."""

    def __init__(
        self,
        function: Callable[..., Any],
        alive: Callable[[], None] = lambda: None,
        *,
        strict: bool = False,
    ) -> None:
        """If `strict`, a function that returns a generator or a coroutine is refused."""
        self.function, self._alive, self._strict = function, alive, strict
        self.first_call_seconds: float | None = None
        self.wait: Wait | None = None
        self._seen: list[tuple[Backend, str, str]] = []
        """The library, device and dtype of each array that it takes, returns or holds."""
        self.holds_arrays = False
        """Does it reach arrays that are not among its arguments?"""

    def __call__(self, arguments: Arguments) -> Any:
        call = arguments.bind(self.function)
        self._alive()
        drain_gpus()
        start = real_time()
        value = call()
        if self._strict and (inspect.isgenerator(value) or inspect.iscoroutine(value)):
            value.close()
            raise InputError(
                "the function returns its work undone, as a generator; make it run that."
            )
        first = self.first_call_seconds is None
        if first:
            self.wait = waiter_for(value)
        if self.wait:
            self.wait(value)
        drain_gpus()
        self._alive()
        if first:
            self.first_call_seconds = real_time() - start
            held = captured_arrays(self.function, *arguments.others())
            arrays = [*arrays_in(value), *arguments.arrays(), *held]
            self._seen = [(b, b.device_of(array), b.dtype_of(array)) for b, array in arrays]
            self.holds_arrays = bool(held)
        return value

    def leaves_work_running(self, arguments: Arguments) -> bool:
        """Does it start JAX on something and drop the result, so that nobody can wait for it?"""
        if self.wait or not any(backend.name == "jax" for backend, _, _ in self._seen):
            return False
        Handover()(0)
        start = real_time()
        arguments.bind(self.function)()
        returned = real_time()
        Handover()(0)
        return _LINGERING + returned - start < real_time() - returned

    def library(self, device: str) -> Backend | None:
        return next((backend for backend, place, _ in self._seen if place == device), None)

    def precision(self, device: str) -> str | None:
        """The coarsest floating-point dtype that it has there, which has the highest peak."""
        dtypes = [dtype for _, place, dtype in self._seen if place == device and tolerance(dtype)]
        coarsest = max(dtypes, key=tolerance, default=None)
        library = self.library(device)
        if coarsest == "float32" and library and library.reduced_precision(device):
            return "tf32"
        return "float8" if coarsest and coarsest.startswith("float8") else coarsest

    def device(self, arguments: Arguments, prepare: Callable[[], None] | None) -> str:
        """The GPU that it gives work to, or else the CPU."""
        hinted = [place for _, place, _ in self._seen if place.startswith("cuda")]
        in_use = [f"cuda:{index}" for index in cuda.active_devices()]
        if not in_use and any(backend.synchronizer(None) for backend in loaded_backends()):
            in_use = [] if self._seen else ["cuda:0"]  # nothing here can tell, so wait for it
        call = arguments.bind(self.function)

        def complete() -> None:
            value = call()
            if self.wait:
                self.wait(value)

        for device in dict.fromkeys(hinted + in_use):
            site = site_for(device)
            if prepare:
                prepare()
            if not isinstance(site, GpuSite):
                if device in hinted or not self._seen:
                    return device
            elif site.is_used_by(complete, self.first_call_seconds or 0):
                return device
        return "cpu"


def waiter_for(value: Any) -> Wait | None:
    """How to wait for the work behind a call that has just returned this value."""
    waits = [wait for backend in loaded_backends() if (wait := backend.waiter(value))]
    if len(waits) < 2:
        return waits[0] if waits else None

    def wait_for_all(value: Any) -> None:
        for wait in waits:
            wait(value)

    return wait_for_all
