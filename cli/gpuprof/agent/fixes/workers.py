"""Load batches in other processes."""

from __future__ import annotations

from gpuprof.agent.fixes import base


def apply(number: int) -> None:
    base.change_loaders(lambda given: given.update(num_workers=number or 4))
