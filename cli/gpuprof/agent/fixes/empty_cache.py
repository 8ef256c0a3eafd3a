"""Keep torch's cache of GPU memory from step to step."""

from __future__ import annotations

import torch

from gpuprof.agent.fixes import base
from gpuprof.protocol import places


def apply(_number: int) -> None:
    base.drop_repeated_calls(torch.cuda, "empty_cache", places.NEEDLESS_CALL)
