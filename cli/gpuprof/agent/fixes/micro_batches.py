"""Merge every so many micro-batches, or all of them, under Trainer or Lightning."""

from __future__ import annotations

import functools
from typing import Any

import torch

from gpuprof.agent.fixes import base


def apply(number: int) -> None:
    def merge_for_trainer(options: Any) -> None:
        merged = number or options.gradient_accumulation_steps
        options.per_device_train_batch_size *= merged
        options.gradient_accumulation_steps //= merged

    def merge_for_lightning(given: base.Arguments) -> None:
        merged = number or given.get("accumulate_grad_batches", 1)
        given["accumulate_grad_batches"] = given.get("accumulate_grad_batches", 1) // merged
        base.before(torch.utils.data.BatchSampler, "__iter__", functools.partial(_enlarge, merged))
        base.before(torch.utils.data.BatchSampler, "__len__", functools.partial(_enlarge, merged))

    base.change_trainer(merge_for_trainer)
    base.change_lightning(merge_for_lightning)


def _enlarge(factor: int, given: base.Arguments) -> None:
    """A loader may be made before the Trainer, and its size is fixed by then."""
    sampler: Any = given["self"]
    sampler.batch_size = factor * sampler.__dict__.setdefault(
        "first_batch_size", sampler.batch_size
    )
