"""From the command line's words to heats. Every mistake is found here, before any measuring."""

from collections.abc import Callable, Sequence

from flopwatch.backends import all_backends
from flopwatch.devices.gpu import find_gpus
from flopwatch.devices.nvml import nvml
from flopwatch.devices.select import select_devices
from flopwatch.errors import InputError
from flopwatch.runner.heat import Heat, Settings
from flopwatch.workloads import all_workloads
from flopwatch.workloads._base import Options, Workload
from flopwatch.workloads._user import is_user_function

_FLAGS = {"dtypes": "--dtype", "sizes": "--size", "kernels": "--kernel"}


def plan_heats(
    workloads: Sequence[str],
    *,
    devices: str,
    backends: str | None,
    options: Options,
    settings: Settings,
    tell: Callable[[str], None],
) -> list[Heat]:
    """`tell` gets a line on what is left out because this machine lacks it."""
    named = _named_backends(backends)
    chosen = _chosen_workloads(workloads, options, any(map(is_user_function, named)))
    heats: list[Heat] = []
    missing: list[str] = []
    refusals: list[InputError] = []
    for device in select_devices(devices):
        for workload in chosen:
            try:
                cases = workload.cases(options, device)
            except InputError as error:
                if workloads:
                    raise
                refusals.append(error)  # such as a dtype that only other workloads have
                continue
            field = _field(workload, device, named, missing)
            for params in cases:
                suited = tuple(b for b in field if b in named or workload.suits(b, params, device))
                heats += [Heat(workload.name, params, device, suited, settings)] * bool(suited)
    if not heats:
        names = " and ".join(workload.name for workload in chosen)
        raise refusals[0] if refusals else InputError(f"{names} needs a GPU, and none is chosen.")
    if absent := list(dict.fromkeys(missing)):
        tell(f"not installed, so left out: {', '.join(absent)}. Flopwatch has an extra for each.")
    if devices == "all" and (reason := find_gpus()[1]) and (nvml().sensors() or not workloads):
        tell(f"no GPU was measured: {reason}.")
    return heats


def _chosen_workloads(names: Sequence[str], options: Options, user_gemm: bool) -> list[Workload]:
    """Those named, or else all that take the given options."""
    known = all_workloads()
    for name in names:
        if name not in known:
            raise InputError(f"the workload {name!r} is unknown; choose from {', '.join(known)}.")
    given = [option for option, value in vars(options).items() if value is not None]
    if names or user_gemm:
        chosen = [known[name] for name in dict.fromkeys(names or ["gemm"])]
    else:
        chosen = [w for w in known.values() if set(given) <= set(w.options)] or [*known.values()]
    for option in given:
        if not any(option in workload.options for workload in chosen):
            takers = ", ".join(name for name, w in known.items() if option in w.options)
            flag = _FLAGS.get(option, f"--{option.replace('_', '-')}")
            raise InputError(f"{flag} applies only to {takers}; leave it out, or run one of those.")
    return chosen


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
