"""Let cuDNN try its algorithms for each shape."""

from __future__ import annotations

import torch

from gpuprof.agent.fixes import base


def apply(_number: int) -> None:
    base.on_each_model(lambda *_: setattr(torch.backends.cudnn, "benchmark", True))
