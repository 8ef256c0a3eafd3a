"""Reduce gradients only after a step's last micro-batch."""

from __future__ import annotations

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from gpuprof.agent.fixes import base


class _MicroBatches:
    """Each step is taken to have as many as the one before."""

    def __init__(self) -> None:
        self._usual = self._seen = 0

    def begin(self, given: base.Arguments) -> None:
        if torch.is_grad_enabled():
            self._seen += 1
            given["self"].require_backward_grad_sync = self._seen >= self._usual

    def end_step(self, *_: object) -> None:
        self._usual, self._seen = self._seen or self._usual, 0


def apply(_number: int) -> None:
    batches = _MicroBatches()
    base.before(torch.nn.parallel.DistributedDataParallel, "forward", batches.begin)
    register_optimizer_step_post_hook(batches.end_step)
