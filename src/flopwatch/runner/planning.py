"""From the command line's words to heats. Every mistake is found here, before any measuring."""

from collections.abc import Callable, Sequence

from flopwatch.backends import all_backends
from flopwatch.devices.select import select_devices
from flopwatch.errors import InputError
from flopwatch.runner.heat import Heat, Settings
from flopwatch.workloads import all_workloads
from flopwatch.workloads._base import Options, Workload
from flopwatch.workloads._user import is_user_function


def plan_heats(
    workloads: Sequence[str],
    *,
    devices: str,
    backends: str | None,
    options: Options,
    settings: Settings,
    tell: Callable[[str], None],
) -> list[Heat]:
    """`tell` gets a line for each backend that is left out for not being installed."""
    known = all_workloads()
    for name in workloads:
        if name not in known:
            raise InputError(f"the workload {name!r} is unknown; choose from {', '.join(known)}.")
    named = _named_backends(backends)
    heats = []
    missing: list[str] = []
    for device in select_devices(devices):
        for workload in (known[name] for name in dict.fromkeys(workloads or known)):
            cases = workload.cases(options, device)
            field = _field(workload, device, named, missing)
            heats += [Heat(workload.name, params, device, field, settings) for params in cases]
    for name in dict.fromkeys(missing):
        tell(f"{name} is left out because it is not installed; {all_backends()[name].remedy}.")
    return heats


def _named_backends(text: str | None) -> list[str]:
    words = [] if text is None else [word.strip() for word in text.split(",")]
    names = [word if is_user_function(word) else word.lower() for word in words]
    for name in names:
        if name not in all_backends() and not is_user_function(name):
            raise InputError(
                f"--backend: {name!r} is unknown; "
                f"choose from {', '.join(sorted(all_backends()))}, or give module:function."
            )
    return list(dict.fromkeys(names))


def _field(
    workload: Workload, device: str, named: list[str], missing: list[str]
) -> tuple[str, ...]:
    """Users' functions join the usual backends, unless backends are named too."""
    if not all(map(is_user_function, named)):
        return tuple(named)
    usual = workload.backends(device)
    missing += [name for name in usual if not all_backends()[name].installed]
    present = [name for name in usual if name not in missing]
    return (*(present or usual), *named)
