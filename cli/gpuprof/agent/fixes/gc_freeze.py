"""Keep the garbage collector away from what set-up made."""

from __future__ import annotations

import gc

from gpuprof.agent.fixes import base


def apply(_number: int) -> None:
    base.on_each_model(lambda *_: gc.freeze())
