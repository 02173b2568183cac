"""Marks each module's forward pass in the profiler's trace, under its name within the model."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch._C._profiler import _RecordFunctionFast
from torch.nn.modules import module as hooks

from flopwatch.checking.captured import reachable

MARK = "flopwatch module "


class ModuleNames:
    """Names the modules that the roots lead to, and any others as they are called."""

    def __init__(self, *roots: Any) -> None:
        self._names: dict[torch.nn.Module, str] = {}
        self._has_model = False
        found = [thing for thing in reachable(*roots) if isinstance(thing, torch.nn.Module)]
        for module in sorted(found, key=lambda module: -sum(1 for _ in module.modules())):
            self._name(module)

    def _name(self, root: torch.nn.Module) -> str:
        """The first model's modules have their bare paths. Others' begin with their class."""
        if root not in self._names:
            title = type(getattr(root, "_orig_mod", root)).__name__
            for path, module in root.named_modules(prefix=title * self._has_model):
                parts = [part for part in path.split(".") if part != "_orig_mod"]
                self._names.setdefault(module, ".".join(parts) or title)
            self._has_model |= bool(root._modules)
        return self._names[root]

    def by_address(self) -> dict[int, str]:
        """The module of each parameter that has only one, by the address of its storage."""
        owners = defaultdict(set)
        for module, name in self._names.items():
            for each in module.parameters(recurse=False):
                if type(each) is torch.nn.Parameter and each.layout == torch.strided:
                    owners[each.untyped_storage().data_ptr()].add(name)
        return {address: names.pop() for address, names in owners.items() if len(names) == 1}

    @contextlib.contextmanager
    def marked(self) -> Iterator[None]:
        """Hook every module. Compiled code would be compiled again, with the hooks in it."""
        open_marks: dict[int, list[tuple[str, Any]]] = defaultdict(list)

        def enter(module: torch.nn.Module, _args: Any) -> None:
            marks = open_marks[threading.get_ident()]
            name = self._name(module)
            if marks and name == type(module).__name__ and not module._modules:
                name = f"{marks[-1][0]}.{name}"  # it is no model's submodule
            marks.append((name, mark := _RecordFunctionFast(MARK + name)))
            mark.__enter__()

        def leave(*_: Any) -> None:
            if marks := open_marks[threading.get_ident()]:
                marks.pop()[1].__exit__(None, None, None)

        with (
            hooks.register_module_forward_pre_hook(enter),
            hooks.register_module_forward_hook(leave, always_call=True),
        ):
            yield
