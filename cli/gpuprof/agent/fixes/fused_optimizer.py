"""Update all the weights in a few kernels."""

from __future__ import annotations

import inspect

import torch

from gpuprof.agent.fixes import base
from gpuprof.protocol import places


def apply(_number: int) -> None:
    for kind in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD, torch.optim.Adagrad):
        if "fused" in inspect.signature(kind.__init__).parameters:
            base.before(kind, "__init__", _fuse)


def _fuse(given: base.Arguments) -> None:
    base.note_place(places.OPTIMIZER)
    given.update(fused=True, foreach=None)
