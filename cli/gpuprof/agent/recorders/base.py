from __future__ import annotations

from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Callable

import torch

from gpuprof.protocol.plan import Plan
from gpuprof.protocol.status import Status

End = Callable[[], object]
_FAST_RANGE: Any = getattr(torch._C._profiler, "_RecordFunctionFast", None)  # from torch 2.2


class Recorder:
    """Writes ranges for a torch.profiler that somebody else may be running."""

    is_torch_profiler = False  # so it cannot run beside the program's own, but can start again
    is_shared = False  # by all the ranks, so that the first to release it stops it for them all

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def prepare(self) -> None:
        """Get ready, without keeping anything yet."""

    def discard(self) -> None:
        """Undo `prepare`."""

    def start(self) -> None:
        pass

    def stop(self, status: Status) -> None:
        """Save what was recorded, with any warnings in `status`."""

    def release(self) -> None:
        """After `stop`, let a profiler that watches other processes too finish."""

    def mark_operators(self) -> None:
        """Called at each step, since it may have to wait until the program uses the GPU."""

    def sees_this_thread(self) -> bool:
        return True

    def disown(self) -> None:
        """In a forked child, stop collecting what nobody will ever read."""

    def begin(self, name: str, *, nested: bool = True) -> End:
        """Open a range, and return what ends it. One that is not `nested` may cross others."""
        # Unlike record_function, this calls no operator, so tracers and dispatch modes miss it.
        handle = torch.autograd._record_function_with_args_enter(name)
        return partial(torch.autograd._record_function_with_args_exit, handle)

    def make_range(self, name: str) -> AbstractContextManager[object]:
        """The cheapest kind, for the many modules inside a model."""
        return _FAST_RANGE(name) if _FAST_RANGE else Range(partial(self.begin, name))


class Range:
    def __init__(self, begin: Callable[[], End]) -> None:
        self._begin = begin

    def __enter__(self) -> None:
        self._end = self._begin()

    def __exit__(self, *_: object) -> None:
        self._end()
