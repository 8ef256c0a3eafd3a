"""Stop collecting garbage at every step."""

from __future__ import annotations

import gc

from gpuprof.agent.fixes import base
from gpuprof.protocol import places


def apply(_number: int) -> None:
    base.drop_repeated_calls(gc, "collect", places.NEEDLESS_CALL)
