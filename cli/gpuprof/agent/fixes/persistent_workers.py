"""Keep workers from one epoch to the next."""

from __future__ import annotations

from gpuprof.agent.fixes import base


def apply(_number: int) -> None:
    base.change_loaders(
        lambda given: given.update(persistent_workers=bool(given.get("num_workers")))
    )
