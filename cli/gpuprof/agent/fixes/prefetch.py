"""Let each worker load further ahead."""

from __future__ import annotations

from gpuprof.agent.fixes import base


def apply(number: int) -> None:
    base.change_loaders(
        lambda given: given.get("num_workers") and given.update(prefetch_factor=number or 4)
    )
