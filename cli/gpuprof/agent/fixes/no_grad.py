"""Keep nothing for a backward pass that never comes."""

from __future__ import annotations

import torch

from gpuprof.agent.fixes import base


def apply(_number: int) -> None:
    base.on_each_model(lambda model, _: base.run_forward_in(model, torch.no_grad))
