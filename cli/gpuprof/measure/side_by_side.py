"""Two halves of the work on a large trace, on two cores. numpy works outside Python's lock."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gpuprof.trace.index import Index

WORTH_A_THREAD_EVENTS = 100_000

_First = TypeVar("_First")
_Second = TypeVar("_Second")


def run_side_by_side(
    index: Index, first: Callable[[], _First], second: Callable[[], _Second]
) -> tuple[_First, _Second]:
    # Threads and processes get their numbers here, before both halves could hand them out.
    events = len(index.all_spans.thread) + len(index.work.process) + len(index.steps.thread)
    if events < WORTH_A_THREAD_EVENTS:
        return first(), second()
    with ThreadPoolExecutor(1) as beside:
        other = beside.submit(second)
        return first(), other.result()
