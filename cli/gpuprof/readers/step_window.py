"""Reading a few steps of a large nsys profile, without the rest.

A first pass reads only the ranges, to find the steps. The second reads what happened in the chosen
ones and their neighbours. Wherever that could differ from reading everything, the caller does that.
"""

from collections.abc import Callable
from dataclasses import replace

from gpuprof.readers.source import Source
from gpuprof.trace import steps
from gpuprof.trace.arrays import UNKNOWN, np, split_by
from gpuprof.trace.events import Events
from gpuprof.trace.index import Index
from gpuprof.trace.markers import find_markers, match_name
from gpuprof.trace.model import Part, Trace
from gpuprof.trace.selection import Selection
from gpuprof.wording import counted, spell

SMALLEST_BYTES = 8 << 20
_UNRELIABLE = ("clock-offset",)
# What is counted wrongly when work and its launch lie on different sides of the window's edge.
_AT_THE_EDGES = ("no-launch", "lost-launches")


def read_around_steps(
    source: Source, selection: Selection, parts: Part, parse: Callable[[Part], Trace]
) -> Trace | None:
    """If that cannot be done, the source's `way_to_read_less` says what would make it possible."""
    if not selection.steps or source.compressed or source.path.stat().st_size < SMALLEST_BYTES:
        return None
    source.way_to_read_less = (
        f"Name an NVTX range that is a step with {spell('--step-marker')}, so that only the "
        "chosen steps are read."
    )
    outline = Index(parse(Part.SPANS | Part.NO_OPERATORS))
    marker = selection.step_marker
    if marker and not match_name(outline.all_spans, marker).any():
        source.way_to_read_less = f"It has no range called {marker!r}. {source.way_to_read_less}"
        return None
    markers = find_markers(outline, marker, may_guess=False)
    if not len(markers) or markers.table is not outline.all_spans.table:  # they need operators
        return None
    near, count = _find_near(markers, *selection.steps), np.bincount(markers.process).max()
    source.way_to_read_less = (
        f"It has {counted(count, 'step')}, numbered from 0, and those that were chosen cannot be "
        "read by themselves. Choose a few others."
    )
    if outline.trace.shift_ns or not len(near) or len(near) > len(markers) / 2:
        return None
    first = int(near.start.min())
    # What comes before the first range is read too, since the clock starts at the first event.
    source.window = int(outline.all_spans.start.min()), first, int(near.end.max())
    try:
        index = Index(parse(parts))
    finally:
        source.window = None
    # A range that launched nothing is no step after all.
    if not set(near.start) <= set(find_markers(index, marker).start):
        return None
    unclosed = index.trace.spans.filter("unclosed")["start"]
    if (unclosed >= first).any() or any(n.code in _UNRELIABLE for n in index.trace.notices):
        return None
    index = steps.bound_steps(index, index.wrap(outline.trace.spans[markers.rows]))
    # Work that was launched before the window would pass for work that has no launch.
    work = selection.apply(index).work
    if (~work.is_launched & (work.column("correlation") != UNKNOWN)).any():
        return None
    notices = {n.code: n for n in (*index.trace.notices, *outline.trace.notices)}
    kept = tuple(notice for code, notice in notices.items() if code not in _AT_THE_EDGES)
    known = {"process_ranks": outline.trace.process_ranks, "length_ns": outline.trace.length_ns}
    trace = replace(index.trace, notices=kept, **known)  # type: ignore[arg-type]
    return trace.move_origin(trace.extent[0] if trace.extent else 0)


def _find_near(markers: Events, first: int, last: int | None) -> Events:
    """A step starts where the one before it ends, and it takes two to show that a range repeats."""
    after = None if last is None else max(last + 1, 2)
    each = [
        own[max(first - 1, 0) : after] for _, own in split_by(markers.process) if first < len(own)
    ]
    return markers[np.concatenate([np.zeros(0, dtype=np.int32), *each])]
