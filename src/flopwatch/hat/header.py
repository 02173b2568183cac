"""Reading a `.hat` file. Only what is needed is checked, and each function only when asked for."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeVar

from flopwatch.errors import InputError
from flopwatch.files import read_text
from flopwatch.hat import elements
from flopwatch.hat.formula import Formula
from flopwatch.results.file import plain

T = TypeVar("T")
LARGEST_FILE_MB = 64
_MOST_DIMENSIONS = 32
_SYMBOL = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,999}")
_HELPER = re.compile(r"Initialize|_debug_check_allclose")
_LIBRARY = re.compile(r"\.(so(\.[0-9]+)*|dylib|dll|a|lib|o|obj)$")
_ARGUMENT_KEYS = ("logical_type", "usage", "declared_type", "element_type")
_KINDS = {str: "text", int: "a whole number", list: "a list", dict: "a table"}

Kind = Literal["value", "pointer", "affine", "sized", "allocated"]
"""A scalar by value or pointer; an array of fixed shape, of run-time size, or made by the call."""


@dataclass(frozen=True)
class Argument:
    name: str
    """As in the header; `arg3` for a third argument that has no name."""
    kind: Kind
    dtype: str
    usage: str
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    offset: int = 0
    size: Formula | None = None

    @property
    def is_scalar(self) -> bool:
        return self.kind in {"value", "pointer"}


@dataclass(frozen=True)
class Kernel:
    """What a function launches on a GPU."""

    name: str
    source: str
    runtime: str
    grid: tuple[int, ...]
    block: tuple[int, ...]
    shared: int


@dataclass(frozen=True)
class Function:
    name: str
    key: str
    """Its key in the `functions` table."""
    place: str
    """The file and the function, to begin a message with."""
    arguments: tuple[Argument, ...]
    returns: str | None
    parameters: dict[str, Any]
    """Accera's tuning parameters."""
    kernel: Kernel | None

    def place_of(self, index: int) -> str:
        return _argument_place(self.place, index, self.arguments[index].name)


@dataclass(frozen=True)
class Package:
    path: Path
    system: str
    architecture: str
    extensions: tuple[str, ...]
    gpu_runtime: str
    library: str
    shared_build: str
    """The dynamic build of a static library, if there is one too."""
    needs: tuple[str, ...]
    """Other libraries: file names, paths or `-l` flags."""
    functions: list[Function] = field(default_factory=list)
    helpers: list[str] = field(default_factory=list)
    """Accera's set-up and debugging functions, which were left out."""


class _Table:
    """A TOML table that says where it is when a key is missing or wrong."""

    def __init__(self, content: object, place: str, prefix: str = "") -> None:
        if not isinstance(content, dict):
            raise InputError(f"{place}: it must be a table, not {content!r:.40}.")
        self.content: dict[str, Any] = content
        self.place, self._prefix = place, prefix

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}.")

    def require(self, *keys: str) -> None:
        """Name all the missing keys at once. A dot leads into a table."""
        missing = []
        for key in keys:
            value: Any = self.content
            for step in key.split("."):
                value = value.get(step) if isinstance(value, dict) else value
            missing += [self._prefix + key] * (value is None)
        if len(missing) > 1:
            raise self.error(f"the keys {', '.join(missing)} are missing; add them")
        if missing:
            raise self.error(f"the key {missing[0]} is missing; add it")

    def get(self, key: str, kind: type[T], default: T | None = None) -> T:
        if default is None:
            self.require(key)
        value = self.content.get(key, default)
        if type(value) is not kind:
            raise self.error(f"{self._prefix}{key} must be {_KINDS[kind]}, not {value!r:.40}")
        if kind is str and "\0" in str(value):
            raise self.error(f"{self._prefix}{key} holds a null character; remove it")
        return value

    def table(self, key: str, *, needed: bool = True) -> "_Table":
        content = self.get(key, dict, None if needed else {})
        return _Table(content, self.place, f"{self._prefix}{key}.")

    def integers(self, key: str) -> tuple[int, ...]:
        values = self.get(key, list)
        if not all(type(value) is int and abs(value) < 2**63 for value in values):
            raise self.error(f"{key} must be a list of 64-bit integers, not {values!r:.40}")
        return tuple(values)

    def choice(self, key: str, *allowed: str) -> str:
        value = self.get(key, str)
        if value not in allowed:
            raise self.error(f"{key} is {value!r:.40}; use one of {', '.join(allowed)}")
        return value

    def symbol(self) -> str:
        name = self.get("name", str)
        if not _SYMBOL.fullmatch(name):
            raise self.error(f"the name {name!r:.60} is not a C identifier; give the symbol's name")
        return name


def read_package(
    path: Path, names: Sequence[str] | None = None, also: str | None = None
) -> Package:
    """Read the functions in `names` and `also`; by default, all but Accera's helpers."""
    if _LIBRARY.search(path.name):
        raise InputError(
            f"{path}: a library does not say what its functions take, so it needs a header; "
            "write a .hat file, as docs/hat.md shows for a plain C function, and give that."
        )
    text = read_text(path, LARGEST_FILE_MB)
    try:
        top = _Table(tomllib.loads(text), str(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}; mend it, or build it again.") from None
    top.require(
        "functions", "target.required.os", "target.required.CPU", "dependencies.link_target"
    )
    listed = top.table("functions").content
    required = top.table("target").table("required")
    processor, dependencies = required.table("CPU"), top.table("dependencies")
    references = (_Table(each, top.place) for each in dependencies.get("dynamic", list, []))
    package = Package(
        path=path,
        system=required.get("os", str),
        architecture=processor.get("architecture", str, ""),
        extensions=tuple(map(str, processor.get("extensions", list, []))),
        gpu_runtime=required.table("GPU", needed=False).get("runtime", str, "").lower(),
        library=dependencies.get("link_target", str),
        shared_build=dependencies.table("auxiliary", needed=False).get("dynamic", str, ""),
        needs=tuple(filter(None, (each.get("target_file", str, "") for each in references))),
    )

    keys: dict[str, str] = {}
    for key, entry in listed.items():
        table = _Table(entry, f"{path}: function {key:.200}")
        if "name" not in table.content:
            table.require("name", *["arguments"] * ("launches" not in table.content))
        name = table.get("name", str)
        if keys.setdefault(name, key) != key:
            raise table.error(f"{keys[name]} has the same name; list each symbol once")
    if names is None:
        package.helpers.extend(name for name in keys if _HELPER.search(name) and name != also)
        names = [name for name in keys if name not in package.helpers]
    for name in dict.fromkeys([*names, *filter(None, [also])]):
        if name not in keys:
            near = [known for known in keys if known.startswith(name)] or [*keys]
            shown = ", ".join(near[:5]) + (", ..." if near[5:] else "")
            raise top.error(f"no function is called {name!r}; it has {shown or 'none'}")
        package.functions.append(_function(top, keys[name], listed[keys[name]]))
    return package


def _function(top: _Table, key: str, entry: dict[str, Any]) -> Function:
    table = called = _Table(entry, f"{top.place}: function {key:.200}")
    name, kernel = table.symbol(), None
    if launches := table.get("launches", str, ""):
        kernels = top.table("device_functions", needed=False).content
        if launches not in kernels:
            raise table.error(f"it launches {launches!r:.80}, which device_functions lacks; add it")
        called = _Table(kernels[launches], f"{table.place}, kernel {launches:.200}")
        kernel = _kernel(called, table.get("runtime", str, ""))

    entries = enumerate(called.get("arguments", list))
    arguments = _with_counts([_argument(each, table.place, index) for index, each in entries])
    tuning = table.table("auxiliary", needed=False).table("accera", needed=False)
    function = Function(
        name=name,
        key=key,
        place=table.place,
        arguments=arguments,
        returns=_returns(called.table("return", needed=False)),
        parameters=plain(tuning.get("parameters", dict, {})),
        kernel=kernel,
    )
    _check_sizes(function)
    return function


def _kernel(table: _Table, runtime: str) -> Kernel:
    table.require("name", "provider", "launch_parameters", "arguments")
    launch = table.integers("launch_parameters")
    if len(launch) != 6 or not all(0 < count < 2**31 for count in launch):
        raise table.error("launch_parameters must be six positive numbers: the grid, the block")
    shared = table.get("dynamic_shared_mem_bytes", int, 0)
    if not 0 <= shared < 2**31:
        raise table.error(f"dynamic_shared_mem_bytes is {shared}; give a block's bytes")
    runtime = table.get("runtime", str, runtime).lower()
    return Kernel(
        table.symbol(), table.get("provider", str), runtime, launch[:3], launch[3:], shared
    )


def _returns(table: _Table) -> str | None:
    """Read the return type. A pointer is ignored; a struct would move the arguments."""
    declared = table.get("declared_type", str, "void")
    dtype, stars = elements.read_type(declared)
    if dtype is None and not stars:
        raise table.error(f"the return type {declared!r:.40} is unknown; use void or a number's")
    return None if stars or dtype == "void" else dtype


def _argument_place(place: str, index: int, name: str) -> str:
    named = name and name != f"arg{index + 1}"
    return f"{place}, argument {index + 1}{f' ({name:.80})' if named else ''}"


def _argument(entry: object, place: str, index: int) -> Argument:
    name = _Table(entry, _argument_place(place, index, "")).get("name", str, "")
    table = _Table(entry, _argument_place(place, index, name))
    name = name or f"arg{index + 1}"
    table.require(*_ARGUMENT_KEYS, *_keys_of_array(table.content))
    logical = table.choice("logical_type", "affine_array", "runtime_array", "element")
    usage = table.choice("usage", "input", "output", "input_output")
    dtype, stars = _element(table)

    shape = table.integers("shape") if logical == "affine_array" else ()
    if logical == "runtime_array" and stars in {1, 2}:
        size = _size(table)
        return Argument(name, "sized" if stars == 1 else "allocated", dtype, usage, size=size)
    if stars > 1 or (not stars and (shape or logical == "runtime_array")):
        declared = table.get("declared_type", str)
        raise table.error(
            f"an {logical} cannot be a {declared!r:.40}; declare a pointer to its data"
        )
    offset = table.get("affine_offset", int) if logical == "affine_array" else 0
    if not shape and not offset:
        return Argument(name, "pointer" if stars else "value", dtype, usage)
    strides = table.integers("affine_map")
    if len(strides) != len(shape):
        raise table.error("shape and affine_map differ in length; give a stride for each dimension")
    if min(shape, default=0) < 0 or len(shape) > _MOST_DIMENSIONS or abs(offset) >= 2**63:
        raise table.error(
            f"shape must hold up to {_MOST_DIMENSIONS} sizes, none negative, "
            "and affine_offset must fit in 64 bits"
        )
    return Argument(name, "affine", dtype, usage, shape, strides, offset)


def _keys_of_array(entry: dict[str, Any]) -> tuple[str, ...]:
    if entry.get("logical_type") == "affine_array":
        is_scalar = entry.get("shape") == [] and not entry.get("affine_offset")
        return ("shape", "affine_offset", *["affine_map"] * (not is_scalar))
    return ("size",) * (entry.get("logical_type") == "runtime_array")


def _element(table: _Table) -> tuple[str, int]:
    """Read the dtype from `element_type`, since a float16 is declared as `uint16_t`."""
    declared, element = table.get("declared_type", str), table.get("element_type", str)
    (outer, stars), (dtype, _) = elements.read_type(declared), elements.read_type(element)
    if dtype in {None, "void"} or not re.fullmatch(r"[\w\s:*]+", declared):
        raise table.error(
            f"the type {declared if dtype else element!r:.40} is unknown; "
            "use a C number type such as float, int or uint8_t"
        )
    assert dtype
    if (
        outer
        and outer != "void"
        and elements.storage(outer).itemsize != elements.storage(dtype).itemsize
    ):
        raise table.error(f"{declared!r:.40} and {element!r:.40} differ in size; make them agree")
    return dtype, stars


def _size(table: _Table) -> Formula:
    text = table.get("size", str).strip() or "1"
    try:
        return Formula.parse(text)
    except ValueError as error:
        raise table.error(f"size {text!r:.60}: {error}; write it like 'M * K'") from None


def _with_counts(arguments: list[Argument]) -> tuple[Argument, ...]:
    """Turn output dimensions, which Accera declares as arrays of one element, into pointers."""
    counts = {name for each in arguments if each.size for name in each.size.names}
    return tuple(
        Argument(each.name, "pointer", each.dtype, each.usage)
        if each.name in counts and each.shape == (1,) and not each.offset
        else each
        for each in arguments
    )


def _check_sizes(function: Function) -> None:
    counts = {each.name for each in function.arguments if each.is_scalar and "int" in each.dtype}
    for index, argument in enumerate(function.arguments):
        for name in argument.size.names if argument.size else ():
            if name not in counts:
                raise InputError(
                    f"{function.place_of(index)}: its size uses {name}, which is not an integer "
                    "argument of the function; name one that is."
                )
