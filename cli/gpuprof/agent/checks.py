"""Records a trial's batches and results, with chance taken out so that two runs can be compared.

Random numbers would otherwise depend on which process loads a sample, and on how a batch is split.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
import sys
import weakref
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils.data._utils import fetch

from gpuprof.agent.imports import after_import
from gpuprof.protocol.results import DRAWS, Results


class Checks:
    def __init__(self, folder: str) -> None:
        self.results = Results()
        self._folder, self._loss = folder, 0.0
        self._gradients: float | None = None
        self._output: list[float] = []
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._epochs: Counter[int] = Counter()
        self._shuffles = itertools.count()
        data: Any = torch.utils.data
        _surround(data.dataloader._BaseDataLoaderIter, "__next__", self._load)
        _surround(data.DataLoader, "__iter__", self._begin_epoch)
        _surround(data.RandomSampler, "__iter__", self._shuffle)
        _surround(fetch._MapDatasetFetcher, "fetch", self._fetch_by_index)
        _surround(fetch._IterableDatasetFetcher, "fetch", self._fetch_from_stream)
        _surround(torch.optim.Optimizer, "__init__", self._make_optimizer)
        _surround(torch.autograd, "backward", self._go_backward)
        _surround(torch.nn.Dropout, "__init__", self._make_dropout)
        after_import("torch._inductor.config", _keep_eager_randomness)
        _seed(0)
        torch.manual_seed(0)

    def note_output(self, output: Any) -> None:
        tensors = [leaf for leaf in _list_leaves(output) if isinstance(leaf, torch.Tensor)]
        if tensors and not self._optimizers:
            values = tensors[0].detach().double()
            # Only the last token's is there with and without a cache.
            values = (values[:, -1] if values.dim() == 3 else values).flatten()
            weighted = values * _make_weights(len(values), values.device)
            self._output = [values.norm().item(), weighted.norm().item()]

    def end_step(self) -> None:
        values = self._output if self._gradients is None else [self._loss, self._gradients]
        self.results.values.append(values)
        self.results.has_losses |= self._gradients is not None
        self._loss, self._gradients, self._output = 0.0, None, []
        _seed(len(self.results.values))

    def _make_optimizer(
        self, make: Callable[..., Any], optimizer: Any, *args: Any, **kwargs: Any
    ) -> None:
        make(optimizer, *args, **kwargs)
        self._optimizers.add(optimizer)

    def _make_dropout(
        self, make: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any
    ) -> None:
        make(layer, *args, **kwargs)
        if layer.p:
            layer.p = 0.0
            self._note_draws("dropout")

    def _go_backward(
        self, backward: Callable[..., Any], tensors: Any, *args: Any, **kwargs: Any
    ) -> None:
        backward(tensors, *args, **kwargs)
        if torch._C._current_graph_task_id() == -1:
            self._loss += sum(loss.detach().double().sum().item() for loss in _list_leaves(tensors))
            groups = (group for own in self._optimizers for group in own.param_groups)
            gradients = (p.grad for group in groups for p in group["params"] if p.grad is not None)
            self._gradients = sum(g.detach().float().norm().item() ** 2 for g in gradients) ** 0.5

    def _begin_epoch(self, begin: Callable[..., Any], loader: Any) -> Any:
        self._epochs[id(loader)] += 1
        self.results.epochs = max(self._epochs.values())
        return begin(loader)

    def _load(self, load: Callable[..., Any], iterator: Any) -> Any:
        batch = load(iterator)
        parts = list(filter(None, map(_fingerprint_rows, _list_leaves(batch))))
        self.results.parts.append([_digest(rows) for rows in parts])
        rows = zip(*(part for part in parts if len(part) == len(parts[0])))
        self.results.samples += map(_digest, rows)
        return batch

    def _shuffle(self, shuffle: Callable[..., Any], sampler: Any) -> Iterator[int]:
        with _apart():
            _seed(next(self._shuffles))
            order = shuffle(sampler)
            return itertools.chain(list(itertools.islice(order, 1)), order)

    def _fetch_by_index(self, fetch: Callable[..., Any], fetcher: Any, index: Any) -> Any:
        with _apart():
            _seed(zlib.crc32(repr(index).encode()))
            return self._watch_draws(fetch, fetcher, index)

    def _fetch_from_stream(self, fetch: Callable[..., Any], fetcher: Any, index: Any) -> Any:
        """Every worker starts alike, so that random changes cannot hide a repeated sample."""
        with _apart():
            _restore(fetcher.chance) if hasattr(fetcher, "chance") else _seed(0)
            batch = self._watch_draws(fetch, fetcher, index)
            fetcher.chance = _save()
            return batch

    def _watch_draws(self, fetch: Callable[..., Any], *args: Any) -> Any:
        before = _describe(_save())
        batch = fetch(*args)
        if _describe(_save()) != before:
            self._note_draws("loading")
        return batch

    def _note_draws(self, place: str) -> None:
        Path(self._folder, f"{place}.{DRAWS}").touch()


def _surround(owner: Any, name: str, around: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *a, **k: around(original, *a, **k)))


def _keep_eager_randomness() -> None:
    sys.modules["torch._inductor.config"].fallback_random = True  # type: ignore[attr-defined]


def _seed(number: int) -> None:
    """The GPU's generator is left alone, since loading does not draw on it."""
    random.seed(number)
    torch.default_generator.manual_seed(number)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(number)


def _save() -> tuple[Any, Any, Any]:
    numpy = sys.modules.get("numpy")
    return random.getstate(), torch.get_rng_state(), numpy and numpy.random.get_state()


def _restore(states: tuple[Any, Any, Any]) -> None:
    random.setstate(states[0])
    torch.set_rng_state(states[1])
    if states[2]:
        sys.modules["numpy"].random.set_state(states[2])


def _describe(states: tuple[Any, Any, Any]) -> object:
    return states[0], states[1].tolist(), states[2] and (states[2][1].tobytes(), states[2][2:])


@contextlib.contextmanager
def _apart() -> Iterator[None]:
    states = _save()
    try:
        yield
    finally:
        _restore(states)


def _list_leaves(value: Any) -> list[Any]:
    """A list of texts is one leaf, with a row for each sample."""
    members = list(value.values()) if isinstance(value, Mapping) else value
    if not isinstance(members, (list, tuple)) or all(isinstance(m, str) for m in members):
        return [value]
    return [leaf for member in members for leaf in _list_leaves(member)]


def _fingerprint_rows(leaf: Any) -> list[str]:
    if type(leaf).__module__ == "numpy" and leaf.dtype.kind in "biuf":
        leaf = torch.tensor(leaf.astype("float64"))
    if not isinstance(leaf, torch.Tensor):
        is_plain = isinstance(leaf, (list, tuple, str, int, float))
        return list(map(repr, leaf if isinstance(leaf, (list, tuple)) else [leaf])) * is_plain
    if leaf.is_sparse or leaf.is_nested or leaf.is_complex() or not leaf.numel():
        return []
    rows = leaf.detach().cpu().double().reshape(len(leaf) if leaf.dim() else 1, -1)
    return [f"{n:.11g}" for n in (rows * _make_weights(rows.shape[1], "cpu")).sum(1).tolist()]


def _make_weights(count: int, device: Any) -> torch.Tensor:
    return torch.arange(count, dtype=torch.float64, device=device).cos() + 2


def _digest(texts: Any) -> str:
    return f"{zlib.crc32(' '.join(texts).encode()):x}"
