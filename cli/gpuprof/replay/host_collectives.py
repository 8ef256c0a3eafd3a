"""Collectives that the host runs, as gloo's do on threads of their own, and the waits for them."""

from gpuprof.replay.graph import LONG_NS, Builder, Kind
from gpuprof.trace import classify
from gpuprof.trace.arrays import UNKNOWN, Ints, look_up, np
from gpuprof.trace.events import drop_unclosed
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union

_WAKING_NS = 1_000_000  # at most, for a thread to take up the next one


class HostCollectives:
    """The main thread waits for one if it is doing nothing else as that one ends."""

    def __init__(self, index: Index, home: int, loading: Union, bounds: tuple[int, int]) -> None:
        every = drop_unclosed(index.spans("op", "range"))
        is_collective = every.matches(classify.COLLECTIVE)
        spans = every[is_collective & ~every.matches("^nccl") & (every.start >= bounds[0])]
        spans = spans[spans.start <= bounds[1]]
        self.spans = spans = spans[np.argsort(spans.start, kind="stable")]
        others = every[every.has_kind("op") & ~is_collective & (len(spans) > 0)]
        others = others[(others.thread == home) | others.matches(classify.GRADIENT_FUNCTION)]
        others = others[~others.matches("^(c10d::|record_param_comms)")]
        calls = index.calls[(index.calls.thread == home) & (len(spans) > 0)]
        borders = np.array(bounds)
        busy = Union(
            np.concatenate([others.start, calls.start, loading.start, borders]),
            np.concatenate([others.end, calls.end, loading.end, borders]),
        )
        is_long = busy.start[1:] - busy.end[:-1] > LONG_NS
        idle_start, idle_end = busy.end[:-1][is_long], busy.start[1:][is_long]
        first = np.searchsorted(idle_end, spans.start, side="right")
        counts = (np.searchsorted(idle_start, spans.end) - first).clip(min=0)
        own = np.repeat(np.arange(len(spans)), counts)
        idle = np.arange(len(own)) + (first + counts - np.cumsum(counts))[own]
        since = np.maximum(idle_start[idle], spans.start[own])
        until = np.minimum(idle_end[idle], spans.end[own])
        # Its thread may note its end only after the main one has gone on.
        is_awaited = spans.end[own] - until < until - since
        self._awaited, since, until = own[is_awaited], since[is_awaited], until[is_awaited]
        self.waiting = Union(since, until)
        self.marks = np.concatenate([until, since, spans.start])  # of one time, an end comes first

    def link(self, graph: Builder, marks: Ints) -> tuple[Ints, Ints]:
        """Given the nodes of its `marks`, gives those of each one's start and end."""
        asked, awaited = marks[len(marks) - len(self.spans) :], self._awaited
        times = np.column_stack([self.spans.start, self.spans.end]).ravel()
        start, end = graph.add_nodes(times, np.repeat(graph.turn[asked] + 1, 2)).reshape(-1, 2).T
        graph.link(asked, start, Kind.AFTER)
        graph.link(start, end, Kind.COMMUNICATION)
        graph.link(end[awaited], marks[: len(awaited)], Kind.AFTER)
        # One that starts while the main thread waits was queued behind the last to end.
        by_end = np.argsort(self.spans.end, kind="stable")
        before = np.searchsorted(self.spans.end[by_end], self.spans.start, side="right") - 1
        is_next = self.waiting.covers(look_up(self.spans.end[by_end] - 1, before, UNKNOWN))
        is_next &= self.spans.start - self.spans.end[by_end[before]] < _WAKING_NS
        queued = np.flatnonzero(is_next & self.waiting.covers(self.spans.start - 1))
        graph.link(end[by_end[before[queued]]], asked[queued], Kind.AFTER)
        return start, end
