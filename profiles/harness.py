"""Trains or runs an image classifier on seeded synthetic batches, and marks what it does."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Callable

import torch
from torch import Tensor, nn

# The agent is one folder up in an installed gpuprof, and under cli/ in a checkout.
_ROOT = Path(__file__).resolve().parents[1]
runpy.run_path(
    str((_ROOT if (_ROOT / "agent").is_dir() else _ROOT / "cli/gpuprof") / "agent/bootstrap.py")
)

from gpuprof.agent.attach import own_steps  # noqa: E402
from gpuprof.agent.window import Window  # noqa: E402

CLASSES = 1000

_SEED = 0
_MOST_SKIPPED_STEPS, _SCALE_HEADROOM = 40, 16
_BATCHES = 2  # made beforehand, so that making noise is not mistaken for loading data


def main(family: str, build: Callable[[int], nn.Module], depths: Sequence[int]) -> None:
    options = _parse(family, depths)
    device, rank, world_size = _join_job()
    options.batch_size = options.batch_size or (64 if device.type == "cuda" else 2)
    window = own_steps(options.warmup, options.steps)
    torch.manual_seed(_SEED)
    torch.backends.cudnn.benchmark = True
    workload = _Workload(build(options.depth), options, device, rank, distributed=world_size > 1)
    task = "inference" if options.infer else "training"
    title = f"{family}-{options.depth} {task} on {device.type}, batch {options.batch_size}"
    title += f" on each of {world_size} ranks" if world_size > 1 else ""

    workload.settle_loss_scale(window)
    window.begin()
    place = {"device": device.type, "precision": str(workload.precision).split(".")[1]}
    window.status.facts["workload"] = {**vars(options), **place}
    # A profiler slows its steps, so the rate is that of some more, if it can be switched off.
    has_more = bool(window.plan.backend) and not window.plan.whole
    scale, total = workload.loss_scale, options.warmup + options.steps
    for index in range(total):
        if rank == 0:
            _show_progress(index, options.warmup, options.steps)
        if index == options.warmup:
            started = _clock(device)
        workload.step(index, window)
        if index == total - 1:
            step_s = (_clock(device) - started) / options.steps
            if workload.loss_scale < scale:
                window.warn("float16 overflowed, so a captured step skipped its optimizer.")
        window.step()
    if has_more and window.is_closed:
        step_s = _time_without_profiler(workload, window, device)
    rate = window.status.facts["images_per_s"] = options.batch_size * world_size / step_s
    window.close()
    if rank == 0:
        _show_progress(None, options.warmup, options.steps)
        print(f"{title}: {rate:,.1f} images/s")
    if world_size > 1:
        torch.distributed.barrier(device_ids=[device.index] if device.type == "cuda" else None)
        torch.distributed.destroy_process_group()


def _time_without_profiler(workload: _Workload, window: Window, device: torch.device) -> float:
    while window.is_profiled:
        workload.step(0, window)
        window.step()
    started, count = _clock(device), 0
    while not window.is_settled:
        workload.step(count, window)
        window.step()
        count += 1
    return (_clock(device) - started) / count


class _Workload:
    def __init__(
        self,
        model: nn.Module,
        options: argparse.Namespace,
        device: torch.device,
        rank: int,
        *,
        distributed: bool,
    ) -> None:
        self._options, self._device = options, device
        self.precision = choose_precision(device) if options.amp else torch.float32
        self._scaler = _make_loss_scaler(
            device, enabled=self.precision == torch.float16 and not options.infer
        )
        layout = torch.channels_last if options.channels_last else torch.contiguous_format
        self._model: Any = model.to(device, memory_format=layout)  # type: ignore[call-overload]
        self._model.train(not options.infer)
        if distributed:
            self._model = nn.parallel.DistributedDataParallel(self._model)
        if options.compile:
            self._model = torch.compile(self._model)
        if not options.infer:
            self._optimizer = torch.optim.SGD(
                model.parameters(), lr=0.01, momentum=0.9, weight_decay=1e-4
            )
        noise = torch.Generator().manual_seed(_SEED + rank)
        self._batches = [self._make_batch(noise, layout) for _ in range(_BATCHES)]

    @property
    def loss_scale(self) -> float:
        return float(self._scaler.get_scale())

    def settle_loss_scale(self, window: Window) -> None:
        """A loss scaler starts too high, and skips steps until the gradients fit in float16."""
        for index in range(_MOST_SKIPPED_STEPS if self._scaler.is_enabled() else 0):
            scale = self.loss_scale
            self.step(index, window)
            if self.loss_scale == scale:
                self._scaler.update(scale / _SCALE_HEADROOM)
                return

    def step(self, index: int, window: Window) -> None:
        with window.mark("data"):
            images, labels = (
                tensor.to(self._device, non_blocking=True, copy=True)
                for tensor in self._batches[index % _BATCHES]
            )
        precision: Any = nullcontext()
        if self._options.amp:
            precision = torch.autocast(self._device.type, self.precision)
        if self._options.infer:
            with window.mark("forward"), torch.no_grad(), precision:
                self._model(images)
            return
        with window.mark("forward"), precision:
            loss = nn.functional.cross_entropy(self._model(images), labels)
        with window.mark("backward"):
            self._scaler.scale(loss).backward()
        with window.mark("optimizer"):
            self._scaler.step(self._optimizer)
            self._scaler.update()
            self._optimizer.zero_grad()

    def _make_batch(self, noise: torch.Generator, layout: torch.memory_format) -> list[Tensor]:
        count, side = self._options.batch_size, self._options.image_size
        images = torch.randn(count, 3, side, side, generator=noise).contiguous(memory_format=layout)
        batch = [images, torch.randint(CLASSES, (count,), generator=noise)]
        return [tensor.pin_memory() for tensor in batch] if self._device.type == "cuda" else batch


def _parse(family: str, depths: Sequence[int]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=f"Train or run {family} on synthetic images.")
    parser.add_argument("--depth", type=int, choices=depths, default=50)
    parser.add_argument("--infer", action="store_true", help="forward passes only")
    parser.add_argument("--batch-size", type=int, help="default: 64 on a GPU, 2 on a CPU")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--warmup", type=int, default=2, help="steps before measuring")
    parser.add_argument("--steps", type=int, default=5, help="steps measured")
    parser.add_argument("--amp", action="store_true", help="mixed precision")
    parser.add_argument("--channels-last", action="store_true")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    options = parser.parse_args()
    sizes = (options.steps, options.image_size, options.batch_size)
    if options.warmup < 0 or any(size is not None and size < 1 for size in sizes):
        parser.error("sizes and --steps must be at least 1, and --warmup at least 0")
    if options.batch_size == 1 and options.image_size <= 32 and not options.infer:
        parser.error("batch norm cannot train on one value: raise --batch-size or --image-size")
    return options


def _join_job() -> tuple[torch.device, int, int]:
    """The device to use, this process's rank, and the number of ranks that torchrun started."""
    world_size = int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        if device.index >= torch.cuda.device_count():
            sys.exit(f"There are more ranks than GPUs ({torch.cuda.device_count()}): use fewer.")
        torch.cuda.set_device(device)
    if world_size == 1:
        return device, 0, 1
    torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device, torch.distributed.get_rank(), world_size


def choose_precision(device: torch.device) -> torch.dtype:
    """bfloat16 needs no loss scaler, which syncs at each step. Before Ampere it is emulated."""
    is_old = device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)
    return torch.float16 if is_old else torch.bfloat16


def _make_loss_scaler(device: torch.device, *, enabled: bool) -> Any:
    never_grow = {"growth_interval": 2**31 - 1, "enabled": enabled}
    if hasattr(torch.amp, "GradScaler"):
        return torch.amp.GradScaler(device.type, **never_grow)  # type: ignore[arg-type]
    return torch.cuda.amp.GradScaler(**never_grow)  # type: ignore[arg-type]  # before torch 2.3


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def _show_progress(index: int | None, warmup: int, steps: int) -> None:
    """One line that rewrites itself in a terminal; None wipes it."""
    if not sys.stderr.isatty():
        return
    text = ""
    if index is not None:
        text = f"step {index - warmup + 1} of {steps}"
        text = f"warm-up step {index + 1} of {warmup}" if index < warmup else text
    print(f"\r{text:<30}\r", end="", file=sys.stderr, flush=True)
