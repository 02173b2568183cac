"""From the command line's words to jobs. Every mistake is found here, before any measuring."""

import functools
from collections.abc import Callable, Mapping, Sequence

from flopwatch.backends import all_backends
from flopwatch.devices.device import Device
from flopwatch.devices.gpu import find_gpus
from flopwatch.devices.nvml import nvml
from flopwatch.devices.select import select_devices
from flopwatch.errors import InputError
from flopwatch.runner.array_harness import Settings
from flopwatch.runner.axes import Case, Choice
from flopwatch.runner.importing import import_in_worker, is_user_function
from flopwatch.runner.supervisor import Initializer, Job
from flopwatch.runner.workload import Workload
from flopwatch.runner.workload_job import Catalog, WorkloadJob


def plan_jobs(
    catalog: Catalog,
    names: Sequence[str],
    *,
    devices: str,
    backends: str | None,
    axes: Mapping[str, Choice],
    settings: Settings,
    tell: Callable[[str], None],
) -> list[WorkloadJob]:
    """List the jobs. `tell` gets a line on how a file was read, or on what is left out."""
    named = _named_backends(backends, catalog())
    chosen = _chosen_benchmarks(catalog(), names, axes, any(map(is_user_function, named)))
    job = functools.partial(WorkloadJob, catalog=catalog, settings=settings)
    tell = functools.cache(tell)  # each device parses the axes
    axes = {name: choice._replace(tell=tell) for name, choice in axes.items()}
    jobs: list[WorkloadJob] = []
    missing: dict[str, None] = {}
    refusals: list[InputError] = []
    for device in (selected := select_devices(devices)):
        # A harness of its own may leave processes that would disturb later jobs.
        for workload in sorted(chosen, key=lambda each: bool(each.harness)):
            if not names and callable(usual := workload.checkup) and not usual(device, selected):
                continue
            try:
                cases = workload.cases(device, axes, selected)
            except InputError as error:
                if names:
                    raise
                refusals.append(error)  # such as a dtype that only other workloads have
                continue
            wanted = [_implementations(workload, case, device, named) for case in cases]
            jobs += [
                job(workload=workload.name, case=case, device=device, names=implementations)
                for case, implementations in zip(
                    cases, _installed(workload, wanted, named, missing), strict=True
                )
                if implementations
            ]
    if not jobs:
        titles = " and ".join(workload.name for workload in chosen)
        raise refusals[0] if refusals else InputError(f"{titles} needs a GPU, and none is chosen.")
    if missing:
        tell(f"not installed, so left out: {', '.join(missing)}. Flopwatch has an extra for each.")
    if devices == "all" and (reason := find_gpus()[1]) and (nvml().sensors() or not names):
        tell(f"no GPU was measured: {reason}.")
    return jobs


def user_imports(jobs: Sequence[Job]) -> list[Initializer]:
    """Have each worker import the users' functions first, so that a bad one stops the run."""
    names = sorted({name for job in jobs for name in job.names if is_user_function(name)})
    return [
        Initializer(functools.partial(import_in_worker, name), f"--backend {name}: importing it")
        for name in names
    ]


def require_known(names: Sequence[str], known: Mapping[str, Workload]) -> None:
    for name in names:
        if name not in known:
            raise InputError(
                f"the workload {name!r} is unknown; choose from {', '.join(known)}, "
                "or give FILE.py."
            )


def _chosen_benchmarks(
    known: Mapping[str, Workload], names: Sequence[str], axes: Mapping[str, Choice], user: bool
) -> list[Workload]:
    """Choose the named workloads, or else those that take the user's function or the axes."""
    require_known(names, known)
    usual = [each for each in known.values() if each.checkup]
    if names:
        chosen = [known[name] for name in dict.fromkeys(names)]
    elif user:
        chosen = [each for each in known.values() if each.user_function]
    else:
        chosen = [each for each in usual if axes.keys() <= {*each.settable_axes}]
    chosen = chosen or usual
    theirs = dict.fromkeys(axis for each in chosen for axis in each.settable_axes)
    for axis, (_, flag, _) in axes.items():
        takers = ", ".join(name for name, each in known.items() if axis in each.settable_axes)
        if not takers:
            raise InputError(f"{flag}: there is no such axis; choose from {', '.join(theirs)}.")
        if axis not in theirs:
            raise InputError(f"{flag} applies only to {takers}; leave it out, or run one of those.")
    return chosen


def _named_backends(text: str | None, benchmarks: Mapping[str, Workload]) -> list[str]:
    names = [name for each in benchmarks.values() for name in each.implementations]
    known = {name.lower(): name for name in sorted({*all_backends(), *names})}
    words = [] if text is None else [word.strip() for word in text.split(",")]
    for word in words:
        if word.lower() not in known and not is_user_function(word):
            raise InputError(
                f"--backend: {word.lower()!r} is unknown; "
                f"choose from {', '.join(known.values())}, or give module:function."
            )
    return list(dict.fromkeys(known.get(word.lower(), word) for word in words))


def _implementations(
    workload: Workload, case: Case, device: Device, named: list[str]
) -> tuple[str, ...]:
    """The names of those that should run a case.

    A library's name stands for all its implementations, unless one has that very name. Users'
    functions join the default implementations, unless others are named too.
    """
    declared = workload.implementations
    if not all(map(is_user_function, named)):
        names: list[str] = []
        for word in named:
            family = [name for name, each in declared.items() if each.library == word]
            names += family if family and word not in declared else [word]
        return tuple(dict.fromkeys(names))
    usual = [name for name, each in declared.items() if each.is_default(case, device)]
    return (*usual, *named)


def _installed(
    workload: Workload, wanted: list[tuple[str, ...]], named: list[str], missing: dict[str, None]
) -> list[tuple[str, ...]]:
    """Leave out the defaults whose library is absent, and add that to `missing`.

    If no case would be left, they stay, so that their results give the remedy.
    """
    if not all(map(is_user_function, named)):
        return wanted
    declared = workload.implementations
    used = dict.fromkeys(name for names in wanted for name in names if name in declared)
    absent = {name: declared[name].library for name in used if not declared[name].backend.installed}
    missing |= dict.fromkeys(absent.values())
    present = [tuple(name for name in names if name not in absent) for names in wanted]
    return present if any(present) else wanted
