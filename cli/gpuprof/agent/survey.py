"""Noting how the job is set up, from the calls that a Watcher hears of."""

from __future__ import annotations

import inspect
import os
import re
import sys
import weakref
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data.dataloader import _BaseDataLoaderIter

from gpuprof.agent import gpu, module_tree, scheduling, stacks
from gpuprof.protocol import settings
from gpuprof.protocol.settings import DataParallel, Loader, Settings

_FRAMEWORKS = {
    settings.TRAINER: re.compile(r"transformers[/\\]trainer\.py$"),
    settings.LIGHTNING: re.compile(r"lightning([/\\]pytorch)?[/\\]trainer[/\\]trainer\.py$"),
    settings.WORKLOAD: re.compile(r"profiles[/\\]harness\.py$"),
}
_GENERATE = re.compile(r"transformers[/\\]generation[/\\]utils\.py$")


class Survey:
    """What it notes at each call is quick. `settle` does the rest, between steps."""

    def __init__(self) -> None:
        self.settings = Settings(autocast="", micro_batches=1)
        self._models: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._optimizer: Any = None  # a weak reference
        self._batches: Counter[tuple[Any, ...]] = Counter()  # by their loader's settings
        self._epochs: Counter[tuple[Any, ...]] = Counter()
        self._passes: Counter[stacks.Stack] = Counter()  # backward ones, since the last update
        self._reductions = 0  # since then too
        self._had_gradients = self._went_backward = False
        self._calls: Counter[str] = Counter()
        self._callers: dict[str, str] = {}
        self._before_recomputing = self._recomputed = 0
        self._idle_before = scheduling.read_idle_time()

    def begin(self) -> None:
        """The first step is starting."""
        self._calls.clear()
        self._idle_before = scheduling.read_idle_time()

    def note_phase(self, kind: str, subject: Any) -> None:
        if kind == "module":
            self._note_model(subject)
        elif kind == "data" and isinstance(subject, _BaseDataLoaderIter):
            described = _describe_loader(subject)
            self._batches[described] += 1
            self._epochs[described] += not subject._num_yielded
        elif kind == "backward":
            self._went_backward, self._recomputed = True, 0
            self._passes[stacks.walk(sys._getframe())] += 1
        elif kind == "optimizer" and isinstance(subject, torch.optim.Optimizer):
            self._note_update(subject)

    def note_call(self, name: str) -> None:
        self._calls[name] += 1
        self._callers[name] = stacks.walk(sys._getframe(2)).as_text()

    def begin_recomputing(self) -> None:
        self._before_recomputing = gpu.count_allocated_bytes()

    def end_recomputing(self) -> None:
        """What a block keeps when it is run again is what it would keep without checkpointing."""
        self._recomputed += max(gpu.count_allocated_bytes() - self._before_recomputing, 0)
        self.settings.recomputed_bytes = max(self.settings.recomputed_bytes, self._recomputed)

    def settle(self, steps: int) -> None:
        found = self.settings
        found.at_each_step = {
            name: self._callers[name]
            for name, calls in self._calls.items()
            if 2 * calls > steps > 1
        }
        found.keeps_gradients = self._had_gradients and not (self._went_backward or found.optimizer)
        found.blocks_launches = os.environ.get("CUDA_LAUNCH_BLOCKING") == "1"
        found.free_cores = scheduling.count_free_cores(self._idle_before)
        found.tunes_convolutions = bool(torch.backends.cudnn.benchmark)
        found.allows_tf32 = gpu.allows_tf32()
        for described, _ in self._batches.most_common(1):
            found.loader = replace(Loader(*described), epochs=self._epochs[described])
        with suppress(RuntimeError):  # the GPU may have faulted
            found.peak_bytes, found.free_bytes, found.activation_bytes = gpu.measure_memory()
        members = [part for m in list(self._models.values()) for _, part in module_tree.members(m)]
        self._read_modules(members)
        if optimizer := self._optimizer and self._optimizer():
            self._read_optimizer(optimizer, members)

    def _note_model(self, model: Any) -> None:
        found = self.settings
        if id(model) not in self._models:
            self._models[id(model)] = model
            self._read_callers()
        self._had_gradients |= torch.is_grad_enabled()
        found.autocast = gpu.name_autocast() or found.autocast
        found.detects_anomalies |= torch.is_anomaly_enabled()
        self._reductions += vars(model).get("require_backward_grad_sync") is True

    def _note_update(self, optimizer: Any) -> None:
        found = self.settings
        if self._passes:
            # Passes from different lines, as a GAN's are, are not parts of one batch.
            found.micro_batches = max(self._passes.values())
            if found.ddp:
                found.ddp.reduces_micro_batches = min(found.micro_batches, self._reductions) > 1
        self._passes.clear()
        self._reductions = 0
        if not found.optimizer:
            self._optimizer, found.optimizer = weakref.ref(optimizer), type(optimizer).__name__

    def _read_callers(self) -> None:
        found, frame = self.settings, inspect.currentframe()
        while frame:
            file = frame.f_code.co_filename
            found.uses_generate |= bool(_GENERATE.search(file))
            for name in (name for name, path in _FRAMEWORKS.items() if path.search(file)):
                options = getattr(module_tree.find_first_argument(frame), "args", None)
                found.framework = name
                found.filters_losses |= getattr(options, "logging_nan_inf_filter", None) is True
                found.autocast = found.autocast or _name_trainers_type(options)
            frame = frame.f_back
        for model in self._models.values():
            if isinstance(model, torch.nn.parallel.DistributedDataParallel) and not found.ddp:
                found.ddp = DataParallel(
                    model.find_unused_parameters, model.gradient_as_bucket_view
                )

    def _read_modules(self, members: list[Any]) -> None:
        found = self.settings
        layers = [m for m in members if isinstance(m, torch.nn.modules.conv._ConvNd)]
        weights = [
            w for m in layers if type(w := m._parameters.get("weight")) is torch.nn.Parameter
        ]
        found.convolutions = sorted({weight.dim() - 2 for weight in weights})
        found.is_channels_last = any(w.stride(1) == 1 < w.stride(-1) for w in weights)
        counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
        found.is_compiled = bool(counters.get("stats", {}).get("unique_graphs"))

    def _read_optimizer(self, optimizer: Any, members: list[Any]) -> None:
        found, groups = self.settings, getattr(optimizer, "param_groups", [])
        found.is_fused = any(group.get("fused") for group in groups) or "Fused" in found.optimizer
        found.can_fuse = (
            "fused" in inspect.signature(type(optimizer).__init__).parameters
            and all(can_fuse(weight) for group in groups for weight in group["params"])
            and not any(vars(member).get("sparse") is True for member in members)
        )


def can_fuse(weight: torch.Tensor) -> bool:
    return weight.is_floating_point() and (weight.is_cuda or torch.__version__ >= "2.4")


def _describe_loader(iterator: Any) -> tuple[Any, ...]:
    """The fields of a Loader."""
    return (
        iterator._num_workers,
        getattr(iterator, "_prefetch_factor", None),
        getattr(iterator._index_sampler, "batch_size", None),
        getattr(iterator, "_persistent_workers", False),
        bool(iterator._pin_memory),
        isinstance(iterator._dataset, torch.utils.data.IterableDataset),
    )


def _name_trainers_type(options: Any) -> str:
    """The Trainer turns autocast on inside the model's call, where it is not seen."""
    names = {"bf16": "bfloat16", "fp16": "float16"}
    return next((name for key, name in names.items() if getattr(options, key, None) is True), "")
