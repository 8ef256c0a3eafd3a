"""Compile the model."""

from __future__ import annotations

from typing import Any

from gpuprof.agent.fixes import base
from gpuprof.protocol.settings import TRAINER, Settings


def apply(_number: int) -> None:
    base.change_trainer(lambda options: setattr(options, "torch_compile", True))
    base.on_each_model(_compile)


def _compile(model: Any, job: Settings) -> None:
    if job.framework != TRAINER:
        model.compile()
