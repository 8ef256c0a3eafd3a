"""Let DDP reduce gradients where they are, without copying them."""

from __future__ import annotations

import torch

from gpuprof.agent.fixes import base


def apply(_number: int) -> None:
    owner = torch.nn.parallel.DistributedDataParallel
    base.before(owner, "__init__", lambda given: given.update(gradient_as_bucket_view=True))
