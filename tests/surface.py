"""What programs can depend on, as lines of text. Run it at a release to store that release's."""

import inspect
import os
import tempfile
from pathlib import Path

import click

import gpuprof
from gpuprof.commands.main import cli
from simulated import COMMANDS, write_inputs
from support import as_json

RELEASED = Path(__file__).with_name("stored") / "released.txt"


def list_flags(command=cli, path="gpuprof"):
    yield path
    arguments = [own for own in command.params if isinstance(own, click.Argument)]
    for parameter in command.params:
        if parameter in arguments:
            yield f"{path} takes {parameter.nargs} arguments at {arguments.index(parameter)}"
            continue
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield f"{path} {flag}{'' if parameter.is_flag else ' VALUE'}"
            yield from (f"{path} {flag}={own}" for own in getattr(parameter.type, "choices", ()))
            if parameter.multiple:
                yield f"{path} {flag} repeats"
    for name, own in getattr(command, "commands", {}).items():
        yield from list_flags(own, f"{path} {name}")


def list_keys(value, path):
    if value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"
    for item in value if isinstance(value, list) else ():
        yield from list_keys(item, f"{path}[]")
    for key, item in value.items() if isinstance(value, dict) else ():
        yield from list_keys(item, f"{path}.{key}")


def list_parameters(function, path):
    yield path
    for position, own in enumerate(inspect.signature(function).parameters.values()):
        place = "by name" if own.kind == own.KEYWORD_ONLY else f"at {position}"
        required = own.default is own.empty
        yield f"{path}({own.name}{'' if required else f'={own.default!r}'} {place})"


def list_signatures():
    for name in gpuprof.__all__:
        thing = getattr(gpuprof, name)
        yield name
        if inspect.isfunction(thing) or name in ("Profile", "annotate"):
            yield from list_parameters(thing, name)
        for member, method in inspect.getmembers(thing, inspect.isfunction):
            if not member.startswith("_"):
                yield from list_parameters(method, f"{name}.{member}")


def list_surface():
    """It writes files in the current folder."""
    write_inputs()
    results = [(line.split()[0], as_json(*line.split())) for line in COMMANDS.values()]
    keys = (key for command, result in results for key in list_keys(result, command))
    return {*list_flags(), *keys, *list_signatures()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        RELEASED.write_text("".join(f"{line}\n" for line in sorted(list_surface())))
