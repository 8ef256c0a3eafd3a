"""Stop DDP from searching for weights that have no gradient."""

from __future__ import annotations

import torch

from gpuprof.agent.fixes import base


def apply(_number: int) -> None:
    owner = torch.nn.parallel.DistributedDataParallel
    base.before(owner, "__init__", lambda given: given.update(find_unused_parameters=False))
