"""Changes that make a job faster, applied from inside with no edit. Each id names a module."""

from __future__ import annotations

import functools
import importlib

from gpuprof.agent.fixes import base


@functools.cache  # a forked child has them already
def apply(fixes: tuple[tuple[str, int], ...]) -> None:
    """Each has a number, or 0 for the usual. The first is outermost, so that the others see it."""
    base.note_makers()
    for name, number in reversed(fixes):
        importlib.import_module(f"{__name__}.{name.replace('-', '_')}").apply(number)
