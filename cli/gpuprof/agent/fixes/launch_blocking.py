"""Let launches return before their kernels end."""

from __future__ import annotations

import os

from gpuprof.agent.fixes import base

_VARIABLE = "CUDA_LAUNCH_BLOCKING"


def apply(_number: int) -> None:
    os.environ.pop(_VARIABLE, None)
    base.before(type(os.environ), "__setitem__", _turn_off)


def _turn_off(given: base.Arguments) -> None:
    if given["key"] == _VARIABLE:
        given["value"] = "0"
