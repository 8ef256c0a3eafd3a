from __future__ import annotations

from collections.abc import Iterator
from contextlib import _GeneratorContextManager, contextmanager

from gpuprof.agent import patches
from gpuprof.agent.compiler import is_compiling
from gpuprof.agent.recorders import End, make_recorder, watching_backend
from gpuprof.errors import GpuprofError
from gpuprof.protocol.plan import Plan


def annotate(name: str) -> _GeneratorContextManager[None]:
    """Name a stretch of code for whichever profiler is running. Also works as a decorator.

    It does nothing when no profiler is running, or in code that torch.compile is tracing.
    """
    if not isinstance(name, str):
        raise GpuprofError('annotate needs a name, as in `@gpuprof.annotate("augment")`.')
    return _annotated(name)


@contextmanager
def _annotated(name: str) -> Iterator[None]:
    end = None if is_compiling() else _begin(name)
    try:
        yield
    finally:
        if end is not None:
            end()


def _begin(name: str) -> End | None:
    if patches.watcher is None or patches.watcher.window.is_closed:
        return make_recorder(Plan(watching_backend())).begin(name)
    window = patches.watcher.window
    if not window.recording:
        return None
    window.enter(name)
    return window.leave
