"""Replay compiled code as CUDA graphs."""

from __future__ import annotations

import torch

from gpuprof.agent.fixes import base
from gpuprof.protocol import places


def apply(_number: int) -> None:
    base.before(torch, "compile", _use_graphs)


def _use_graphs(given: base.Arguments) -> None:
    if not given.get("options"):
        base.note_place(places.COMPILE)
        given["mode"] = "reduce-overhead"
