"""Keep activations, rather than computing them again."""

from __future__ import annotations

import sys
from typing import Any

import torch
import torch.utils.checkpoint

from gpuprof.agent import stacks
from gpuprof.agent.fixes import base
from gpuprof.protocol import places


def apply(_number: int) -> None:
    vars(torch.utils.checkpoint)["checkpoint"] = _call
    base.change_trainer(lambda options: setattr(options, "gradient_checkpointing", False))


def _call(function: Any, *args: Any, **kwargs: Any) -> Any:
    if stacks.files[sys._getframe(1).f_code.co_filename].is_own:
        base.note_place(places.CHECKPOINT)
    return function(
        *args, **{key: kwargs[key] for key in kwargs.keys() - places.CHECKPOINT_OPTIONS}
    )
