"""Let `generate` keep the earlier tokens' keys and values."""

from __future__ import annotations

from gpuprof.agent.fixes import base


def apply(_number: int) -> None:
    base.change_generate(use_cache=True)
