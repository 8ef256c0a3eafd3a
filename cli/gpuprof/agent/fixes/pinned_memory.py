"""Pin each batch, and copy it to the GPU without waiting."""

from __future__ import annotations

import functools
from typing import Any

import torch

from gpuprof.agent.fixes import base
from gpuprof.protocol import places


def apply(_number: int) -> None:
    base.change_loaders(lambda given: given.update(pin_memory=True))
    pinning: Any = torch.utils.data._utils.pin_memory
    pin = pinning.pin_memory

    def pin_and_mark(*args: Any, **kwargs: Any) -> Any:
        """A pinned buffer of the program's own may be written again while it is being copied."""
        pinned = pin(*args, **kwargs)
        if isinstance(pinned, torch.Tensor):
            vars(pinned)["is_pinned_batch"] = True
        return pinned

    pinning.pin_memory = pin_and_mark
    _stop_blocking("to")
    _stop_blocking("cuda")


def _stop_blocking(method: str) -> None:
    original = getattr(torch.Tensor, method)

    @functools.wraps(original)
    def copy(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) < 2 and hasattr(tensor, "is_pinned_batch"):
            base.note_place(places.UPLOAD)
            kwargs["non_blocking"] = True
        return original(tensor, *args, **kwargs)

    setattr(torch.Tensor, method, copy)
