"""Telling a library's code from the program's own, by the path of its file."""

from __future__ import annotations

import re

from gpuprof.protocol.labels import CHECKPOINT, COMPILATION

_INSTALLED = re.compile(
    r"(site|dist)-packages[/\\]|[/\\]lib(64)?[/\\]python\d[\d.t]*[/\\]|[/\\]Lib[/\\]|^<(?!string|stdin|ipy)"
    r"|torchinductor_|[/\\]torch[/\\](nn|_\w+|autograd|optim|utils|distributed|cuda|profiler)[/\\]"
)
# Calls that only pass a call on.
_WRAPPER = re.compile(
    r"_*(wrapped_call_impl|call_impl|call|wrapper|wrapped\w*|inner|decorate_\w+|fn|use_grad"
    r"|compile_wrapper|new_forward)_*"
)
_PAUSES = [
    (CHECKPOINT, r"torch[/\\]serialization\.py", "save"),
    (CHECKPOINT, r"checkpoint[/\\]state_dict_saver\.py", "save"),
    (CHECKPOINT, r"safetensors[/\\]torch\.py", "save_file"),
    (COMPILATION, r"_dynamo[/\\]convert_frame\.py", "_compile"),
]


def is_installed(file: str) -> bool:
    return _INSTALLED.search(file) is not None


def find_in_framework(file: str) -> str:
    """Its path within site-packages, unless it is torch's own or in no package."""
    inside = re.split(r"-packages[/\\]", file)[1:]
    return inside[-1] if inside and not re.match(r"torch[/\\]", inside[-1]) else ""


def is_wrapper(function: str) -> bool:
    return _WRAPPER.fullmatch(function) is not None


def list_pauses(file: str) -> dict[str, str]:
    """The functions of a file that are pauses, each with its kind."""
    return {function: kind for kind, path, function in _PAUSES if re.search(f"{path}$", file)}


def name_call(file: str, function: str) -> str:
    """As `torch.serialization.save`."""
    installed = re.split(r"-packages[/\\]|[/\\]python\d[\d.t]*[/\\]|[/\\](?=torch[/\\])", file)[-1]
    module = re.sub(r"([/\\]__init__)?\.py$|^<frozen |>$", "", installed)
    return ".".join([*re.split(r"[/\\]", module)[-4:], function]).replace("\n", " ")
