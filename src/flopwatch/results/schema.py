"""Checking a file against the JSON Schema that ships with the package.

The jsonschema package is too slow for files of millions of samples, so the few keywords that our
schemas use are turned into functions here. The tests hold the two to the same answers.
"""

import functools
import json
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Any

Schema = dict[str, Any]
Check = Callable[[Any], None]

_TYPES: dict[str, tuple[str, tuple[type, ...]]] = {
    "object": ("an object", (dict,)),
    "array": ("a list", (list,)),
    "string": ("text", (str,)),
    "number": ("a number", (int, float)),
    "integer": ("a whole number", (int,)),
    "boolean": ("true or false", (bool,)),
    "null": ("null", (type(None),)),
}
_NUMBERS = {int, float}


class DamageError(Exception):
    """A value that the schema forbids. As text, it says where the value is and what is wrong."""

    def __init__(self, fault: str, place: str = "") -> None:
        self.fault, self.place = fault, place

    def __str__(self) -> str:
        return f"{self.place.removeprefix('.') or 'the content'} {self.fault}"


def result_schema() -> Schema:
    schema: Schema = json.loads((files(__package__) / "format-1.schema.json").read_bytes())
    return schema


@functools.cache
def result_check() -> Check:
    return compile_schema(result_schema())


def compile_schema(schema: Schema, root: Schema | None = None) -> Check:
    """A function that raises `DamageError` for a value that does not fit."""
    root = root or schema
    schema = _resolved(schema, root)
    wanted = " or ".join(_TYPES[name][0] for name in _type_names(schema) if name != "null")
    steps = _steps_by_type(schema, root)

    def check(value: Any) -> None:
        if (own := steps.get(type(value))) is None:
            raise DamageError(f"is {_shown(value)}, not {wanted}")
        for step in own:
            step(value)

    return check


def _resolved(schema: Schema, root: Schema) -> Schema:
    return root["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _type_names(schema: Schema) -> list[str]:
    names = schema.get("type", list(_TYPES))
    return [names] if isinstance(names, str) else names


def _steps_by_type(schema: Schema, root: Schema) -> dict[type, list[Check]]:
    kinds = (kind for name in _type_names(schema) for kind in _TYPES[name][1])
    return {kind: [*_steps(kind, schema, root)] for kind in kinds}


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = json.dumps(value)
    return text if len(text) <= 40 else f"{text[:37]}..."


def _steps(kind: type, schema: Schema, root: Schema) -> Iterator[Check]:
    if "enum" in schema:
        yield functools.partial(_one_of, schema["enum"])
    if kind in _NUMBERS and "minimum" in schema:
        yield functools.partial(_between, schema["minimum"], schema["maximum"])
    if kind is list and "minItems" in schema:
        yield functools.partial(_long, schema["minItems"], schema["maxItems"])
    if kind is list and "items" in schema:
        yield _items(_resolved(schema["items"], root), root)
    if kind is dict:
        yield _members(schema, root)
    if "if" in schema:
        yield functools.partial(_when, *(compile_schema(schema[k], root) for k in ("if", "then")))


def _one_of(choices: list[Any], value: Any) -> None:
    if value not in choices:
        raise DamageError(f"is {_shown(value)}, not {' or '.join(map(_shown, choices))}")


def _between(low: float, high: float, value: float) -> None:
    if not low <= value <= high:
        raise DamageError(f"is {_shown(value)}, not from {low:g} to {high:g}")


def _long(fewest: int, most: int, values: list[Any]) -> None:
    if not fewest <= len(values) <= most:
        raise DamageError(f"has {len(values)} entries, not {min(max(len(values), fewest), most)}")


def _when(condition: Check, consequence: Check, value: Any) -> None:
    try:
        condition(value)
    except DamageError:
        return
    consequence(value)


def _items(schema: Schema, root: Schema) -> Check:
    check_item = compile_schema(schema, root)
    low, high = schema.get("minimum"), schema.get("maximum")
    kinds = _NUMBERS & _steps_by_type(schema, root).keys()

    def check(values: list[Any]) -> None:
        # Most of a file is lists of numbers, which need no call for each.
        numbers = low is not None and values and set(map(type, values)) <= kinds
        if numbers and low <= min(values) and max(values) <= high:
            return
        for index, value in enumerate(values):
            try:
                check_item(value)
            except DamageError as damage:
                raise DamageError(damage.fault, f"[{index}]{damage.place}") from None

    return check


def _members(schema: Schema, root: Schema) -> Check:
    known = {key: compile_schema(own, root) for key, own in schema.get("properties", {}).items()}
    rest = schema.get("additionalProperties")
    other = compile_schema(rest, root) if rest else None
    required = schema.get("required", ())
    free = {  # most members need only their type looked at
        (key, kind)
        for key, own in schema.get("properties", {}).items()
        for kind, steps in _steps_by_type(_resolved(own, root), root).items()
        if not steps
    }

    def check(members: dict[str, Any]) -> None:
        for key in required:
            if key not in members:
                raise DamageError("is missing", f".{key}")
        for key, value in members.items():
            if (key, type(value)) not in free and (check_member := known.get(key, other)):
                try:
                    check_member(value)
                except DamageError as damage:
                    raise DamageError(damage.fault, f".{key}{damage.place}") from None

    return check
