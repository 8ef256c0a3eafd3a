"""Whether torch.compile is tracing. A wrapper must then add nothing, or it breaks the graph."""

from __future__ import annotations

from typing import Callable

import torch

is_compiling: Callable[[], bool] = (
    getattr(getattr(torch, "compiler", None), "is_compiling", None)
    or torch._utils.is_compiling  # before torch 2.3
)
