"""Run the forward pass in mixed precision."""

from __future__ import annotations

import functools
from typing import Any

import torch

from gpuprof.agent.fixes import base
from gpuprof.protocol.settings import Settings


def apply(_number: int) -> None:
    base.change_trainer(lambda options: setattr(options, "bf16", True))
    base.change_lightning(lambda given: given.update(precision="bf16-mixed"))
    base.on_each_model(_cast)


def _cast(model: Any, job: Settings) -> None:
    if not job.autocast:
        device = "cuda" if torch.cuda.is_initialized() else "cpu"
        base.run_forward_in(model, functools.partial(torch.autocast, device, torch.bfloat16))
