"""Looking inside modules without calling their methods, which programs replace as they please."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch


def children(module: Any) -> dict[str, Any]:
    parts = getattr(module, "_modules", {}).items()  # TorchScript's is not a whole dictionary
    return {name: part for name, part in parts if part is not None}


def members(root: Any) -> Iterator[tuple[str, Any]]:
    """The module and everything in it, each once, with its path."""
    seen, waiting = set(), [("", root)]
    while waiting:
        path, module = waiting.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield path, module
            below = [(f"{path}.{name}".lstrip("."), p) for name, p in children(module).items()]
            waiting += reversed(below)


def has_weights(module: Any) -> bool:
    return any(
        "_packed_params" in children(part)  # it is quantized
        or "_packed_params" in vars(part)
        or any(weight is not None for _, weight in getattr(part, "_parameters", {}).items())
        for _, part in members(module)
    )


def owner_of(module: Any) -> Any:
    """A model may be entered by a method, such as Lightning's `training_step`, and not a call."""
    owner, frame = module, inspect.currentframe() if has_weights(module) else None
    while frame:
        caller = find_first_argument(frame)
        if isinstance(caller, torch.nn.Module) and any(p is owner for _, p in members(caller)):
            owner = caller
        frame = frame.f_back
    return owner


def find_first_argument(frame: FrameType) -> object:
    code = frame.f_code
    if not code.co_argcount:
        return None
    variables = frame.f_locals
    first = variables.get(code.co_varnames[0])
    # Before Python 3.13 that made a copy, which would keep tensors alive after their `del`. It is
    # emptied, unless the program holds it too (`locals()`), besides the frame and this function.
    if type(variables) is dict and sys.getrefcount(variables) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            variables.pop(name, None)
    return first
