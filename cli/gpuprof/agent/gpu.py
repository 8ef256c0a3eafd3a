"""The agent's dealings with CUDA, none of which may create a context that the program would not."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch


def find_used_devices() -> list[int]:
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    return [device for device in range(count) if _has_context(device)]


def on_used_device() -> AbstractContextManager[object]:
    """Profilers synchronise the current device, which after `.to("cuda:1")` has no context yet."""
    used = find_used_devices()
    if not used or torch.cuda.current_device() in used:
        return nullcontext()
    return torch.cuda.device(used[0])


def finish_work() -> None:
    for device in find_used_devices():
        torch.cuda.synchronize(device)


def is_capturing_graph() -> bool:
    """Work that is being recorded into a CUDA graph does not run, and a sync would spoil it."""
    is_in_use = torch.cuda.is_initialized() and _has_context(torch.cuda.current_device())
    return is_in_use and torch.cuda.is_current_stream_capturing()


def _has_context(device: int) -> bool:
    return bool(torch._C._cuda_hasPrimaryContext(device))  # type: ignore[attr-defined, unused-ignore]


def mark_time() -> Any:
    """An event that the GPU will pass once it has done the work so far, or None without one."""
    if not find_used_devices():
        return None
    with suppress(RuntimeError), on_used_device():  # a fault is the program's to find
        if not torch.cuda.is_current_stream_capturing():
            event = torch.cuda.Event(enable_timing=True)
            event.record()
            return event
    return None
