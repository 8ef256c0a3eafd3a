"""Give `generate` a cache of one size, with which it compiles its step."""

from __future__ import annotations

from gpuprof.agent.fixes import base


def apply(_number: int) -> None:
    base.change_generate(cache_implementation="static")
