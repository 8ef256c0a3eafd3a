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


def count_allocated_bytes() -> int:
    return torch.cuda.memory_allocated() if torch.cuda.is_initialized() else 0


def measure_memory() -> tuple[int | None, int | None, int | None]:
    """The peak, what was left at it, and how far it is above what is in use now."""
    if not find_used_devices():
        return None, None, None
    with on_used_device():
        peak, (free, _) = torch.cuda.max_memory_allocated(), torch.cuda.mem_get_info()
        return (
            peak,
            free + torch.cuda.memory_reserved() - peak,
            peak - torch.cuda.memory_allocated(),
        )


def name_autocast() -> str:
    """The type that it casts to, if it is on."""
    if not hasattr(torch, "get_autocast_dtype"):  # before torch 2.4
        is_on = torch.is_autocast_enabled()
        return str(torch.get_autocast_gpu_dtype()).removeprefix("torch.") if is_on else ""
    devices = filter(torch.is_autocast_enabled, ("cuda", "cpu"))
    return next((str(torch.get_autocast_dtype(d)).removeprefix("torch.") for d in devices), "")


def allows_tf32() -> bool:
    """The older switch raises an error once the newer one has been used."""
    precision = (
        getattr(torch.backends.cuda.matmul, "fp32_precision", None)
        if torch.__version__ >= "2.9"
        else None
    )
    return precision == "tf32" if precision else bool(torch.backends.cuda.matmul.allow_tf32)
