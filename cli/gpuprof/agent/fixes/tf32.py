"""Run float32 matrix products on tensor cores."""

from __future__ import annotations

import torch

from gpuprof.agent.fixes import base


def apply(_number: int) -> None:
    base.on_each_model(lambda *_: torch.set_float32_matmul_precision("high"))
