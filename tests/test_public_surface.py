"""Programs written against a release must keep working, so the public surface is on record.

A line of the record may be added, but never changed or removed.
"""

import dataclasses
import inspect
import types
from pathlib import Path

import pytest
import typer

import flopwatch
from flopwatch.cli import app
from flopwatch.pytest_plugin import pytest_addoption

RECORD = Path(__file__).parent / "data/public-surface.txt"
BUILT_BY_USERS = {"Result": lambda: flopwatch.Result(name=""), "Run": flopwatch.Run}


def parameters(name, function):
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(given):
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{position}: "
        yield f"{name}({place}{parameter.name}{default})"


def class_facts(name, kind):
    if issubclass(kind, Exception):
        yield from (f"{name} is a {base.__name__}" for base in kind.__bases__)
        return
    members = dict(vars(kind))
    if dataclasses.is_dataclass(kind):
        members |= {field.name: None for field in dataclasses.fields(kind)}
    if kind.__name__ in BUILT_BY_USERS:
        members |= vars(BUILT_BY_USERS[kind.__name__]())
        if not dataclasses.is_dataclass(kind):
            yield from parameters(name, kind)
    for member, value in members.items():
        if not member.startswith("_") or member in {"__getitem__", "__iter__", "__len__"}:
            yield f"{name}.{member}"
            if inspect.isfunction(value):
                yield from parameters(f"{name}.{member}", value)


def module_facts(module):
    for member in module.__all__:
        name, value = f"{module.__name__}.{member}", getattr(module, member)
        yield name
        if inspect.ismodule(value):
            yield from module_facts(value)
        else:
            yield from (class_facts if inspect.isclass(value) else parameters)(name, value)


def commands(name="flopwatch", command=None):
    command = command or typer.main.get_command(app)
    yield name, command
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(f"{name} {word}", inner)


def command_facts():
    for name, command in commands():
        yield name
        for each in command.params:
            words = [each.metavar] if each.param_type_name == "argument" else each.opts
            default = "" if each.default in (None, False) or each.required else f"={each.default}"
            yield from (f"{name} {word}{default}" for word in words)
            yield from (f"{name} {word}" for word in each.secondary_opts)


def pytest_facts():
    flags = []
    group = types.SimpleNamespace(addoption=lambda flag, **_: flags.append(f"pytest {flag}"))
    pytest_addoption(types.SimpleNamespace(getgroup=lambda *_: group))
    return set(flags) - {"pytest --flopwatch-journal"}


def surface():
    return {*module_facts(flopwatch), *command_facts(), *pytest_facts()}


def test_nothing_on_record_has_gone():
    assert sorted({*RECORD.read_text().splitlines()} - surface()) == []


def test_nothing_is_public_by_accident():
    """If it is meant to be, add these lines to the record."""
    assert sorted(surface() - {*RECORD.read_text().splitlines()}) == []


@pytest.mark.parametrize("name", [n for n, c in commands() if c.params])
def test_every_commands_help_has_examples_with_its_own_flags(cli, name):
    text = cli(*name.split()[1:], "--help").stdout
    examples = text.partition("Examples:\n")[2].partition("\n\n")[0]
    assert name in examples
    if name != "flopwatch":
        command = dict(commands())[name]
        known = {flag for each in command.params for flag in each.opts}
        assert {word for word in examples.split() if word.startswith("--")} <= known
