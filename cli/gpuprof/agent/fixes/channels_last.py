"""Keep 2-D convolutions' tensors in the layout that tensor cores want."""

from __future__ import annotations

import torch

from gpuprof.agent.fixes import base


def apply(_number: int) -> None:
    base.on_each_model(lambda model, _: model.to(memory_format=torch.channels_last))
