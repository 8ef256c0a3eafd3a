"""What a thread was doing at any time: loading data, or else in a call, an operator or a range."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from gpuprof.protocol import labels
from gpuprof.trace import classify
from gpuprof.trace.arrays import NONE, Ints, Mask, np, split_by
from gpuprof.trace.classify import stem
from gpuprof.trace.events import Events
from gpuprof.trace.index import Index
from gpuprof.trace.phases import find_loading, find_pauses, holds_a_step
from gpuprof.trace.tracks import Layer


class Cause(StrEnum):
    PROFILER = "profiler overhead"
    GARBAGE_COLLECTION = labels.GARBAGE_COLLECTION
    CHECKPOINT = labels.CHECKPOINT
    COMPILATION = labels.COMPILATION
    RECOMPILATION = labels.RECOMPILATION
    DATA_LOADING = "data loading"
    SYNC = "synchronisation"
    COPY_CALL = "copy call"
    ALLOCATION = "allocation"
    START_UP = "start-up"
    API_CALL = "API call"
    DISPATCH = "operator dispatch"
    RANGE = "named range"
    HOST_CODE = "host code"
    PYTHON = "Python"
    # Once the launch has returned:
    LATENCY = "launch latency"
    STREAM_WAIT = "wait on another stream"
    UNEXPLAINED = "unexplained"
    LOST_RECORDS = "lost records"  # so the GPU may not have been idle at all


State = tuple[Cause, str | None]  # with the name of what the thread was in

_CALL_CAUSES = {
    "sync": Cause.SYNC,
    "copy": Cause.COPY_CALL,
    "allocation": Cause.ALLOCATION,
    "start-up": Cause.START_UP,
}
# CUDA and its libraries set themselves up inside whichever cheap call comes first.
_CHEAP_CALL = re.compile(r"^(cuda|hip)(Free$|\w*(Create|Get|SetDevice))")
_INITIALISING_NS = 250_000_000
# An operator's first call loads a library, if it takes this long and this many times any other.
_LOADING_NS, _LOADING_RATIO = 5_000_000, 20


@dataclass(frozen=True)
class Pieces:
    """Parts of some intervals, each with one state."""

    interval: Ints
    start: Ints
    end: Ints
    state: Ints

    def __getitem__(self, which: Ints) -> "Pieces":
        return Pieces(self.interval[which], self.start[which], self.end[which], self.state[which])

    @classmethod
    def join(cls, parts: list["Pieces"]) -> "Pieces":
        columns = ("interval", "start", "end", "state")
        return cls(*(np.concatenate([getattr(p, column) for p in parts]) for column in columns))

    def merge(self) -> "Pieces":
        """Neighbours in one interval as one piece, with the first one's state."""
        ordered = self[np.argsort(self.start, kind="stable")]
        is_apart = (ordered.start[1:] != ordered.end[:-1]) | (np.diff(ordered.interval) != 0)
        merged = ordered[np.flatnonzero(np.append(True, is_apart))]
        return replace(merged, end=ordered.end[np.append(is_apart, True)])

    def cut_at_all(self, borders: Ints) -> "Pieces":
        """`borders` are in order, and distinct."""
        first = np.searchsorted(borders, self.start, side="right")
        counts = np.searchsorted(borders, self.end) - first + 1
        if (counts == 1).all():
            return self
        rows = np.repeat(np.arange(len(counts)), counts)
        border = np.arange(len(rows)) + (first - np.cumsum(counts) + counts)[rows]
        padded = np.concatenate([[self.start.min()], borders, [self.end.max()]])
        start = np.maximum(self.start[rows], padded[border])
        end = np.minimum(self.end[rows], padded[border + 1])
        return Pieces(self.interval[rows], start, end, self.state[rows])

    def cut_at(self, times: Ints) -> "Pieces":
        """Cut each piece at a time of its own."""
        crossed = np.flatnonzero((self.start < times) & (times < self.end))
        if not len(crossed):
            return self
        later, end = self[crossed], self.end.copy()
        later.start[:] = end[crossed] = times[crossed]
        return Pieces.join([Pieces(self.interval, self.start, end, self.state), later])


class HostActivity:
    def __init__(self, index: Index) -> None:
        self._index = index
        self.states: dict[State, int] = {(cause, None): n for n, cause in enumerate(Cause)}
        self._nothing = self.states[
            Cause.PYTHON if len(index.spans("op")) else Cause.HOST_CODE, None
        ]
        ranges, ops, calls = index.spans("range", "module"), index.spans("op"), index.calls
        ranges = ranges[ranges.has_kind("module") | ~holds_a_step(ranges, index.steps)]
        is_range = ranges.has_kind("range")
        in_ranges = self._name_states(ranges, Cause.RANGE)
        in_ranges[is_range] = self._name_states(ranges[is_range], Cause.RANGE, as_stems=True)
        is_wait = is_range & ranges.matches(classify.WAIT_RANGE)
        in_ranges[is_wait] = self._name_states(ranges[is_wait], Cause.SYNC)
        in_ops, is_first_use = self._name_states(ops, Cause.DISPATCH), _find_slow_first_calls(ops)
        in_ops[is_first_use] = self._name_states(ops[is_first_use], Cause.START_UP)
        data = find_loading(index)
        self.call_states = calls.map_names(
            lambda name: self.number(
                _CALL_CAUSES.get(classify.call_kind(name), Cause.API_CALL), name
            )
        )
        self._when_slow = {
            state: self.number(Cause.START_UP, name)
            for (_, name), state in list(self.states.items())
            if name in calls.names and name and _CHEAP_CALL.search(name)
        }
        overheads = index.spans("overhead")
        in_overheads = overheads.map_names(
            lambda name: self.number(
                Cause.START_UP if re.search(classify.LOADING_CODE, name) else Cause.PROFILER, name
            )
        )
        pauses = find_pauses(index)
        in_pauses = pauses.map_names(lambda name: self.number(Cause(name.partition(": ")[0])))
        # The first of these to have something open decides.
        self._layers = [
            (overheads.on_threads, in_overheads),
            (pauses.on_threads, in_pauses),
            self._find_graph_recordings(),
            (data.on_threads, self._name_states(data, Cause.DATA_LOADING, as_stems=True)),
            (calls.on_threads, self.call_states),
            (ops.on_threads, in_ops),
            (ranges.on_threads, in_ranges),
        ]

    def number(self, cause: Cause, name: str | None = None) -> int:
        return self.states.setdefault((cause, name), len(self.states))

    @cached_property
    def may_start_up(self) -> Events:
        calls = self._index.calls
        is_slow = calls.matches(_CHEAP_CALL.pattern) & (calls.length > _INITIALISING_NS)
        return calls[is_slow | calls.matches(classify.CALL_KINDS["start-up"])]

    def cut(self, thread: Ints, start: Ints, end: Ints) -> Pieces:
        """Intervals in order, which do not overlap. A thread that has nothing open is taken to be
        waiting for the one that it works for."""
        found = [Pieces(*[np.zeros(0, dtype=np.int64)] * 4)]
        for own, positions in split_by(thread):
            pieces = self._cut_on_thread(own, positions, start[positions], end[positions])
            home = int(self._index.find_home(np.array([own]))[0])
            if home != own and (is_empty := pieces.state == self._nothing).any():
                empty, pieces = pieces[np.flatnonzero(is_empty)], pieces[np.flatnonzero(~is_empty)]
                found.append(self._cut_on_thread(home, empty.interval, empty.start, empty.end))
            found.append(pieces)
        pieces = Pieces.join(found)
        for slow in np.flatnonzero(pieces.end - pieces.start > _INITIALISING_NS):
            pieces.state[slow] = self._when_slow.get(pieces.state[slow], pieces.state[slow])
        return pieces

    def _cut_on_thread(self, thread: int, interval: Ints, start: Ints, end: Ints) -> Pieces:
        layers = [
            (layer.tracks[thread].around(start[0], end[-1]), states)
            for layer, states in self._layers
            if thread in layer.tracks
        ]
        cuts = np.sort(np.concatenate([start, *(b for t, _ in layers for b in (t.start, t.end))]))
        cuts = cuts[np.append(cuts[1:] != cuts[:-1], True)]
        firsts = np.searchsorted(cuts, start)
        counts = np.searchsorted(cuts, end) - firsts
        lasts = np.cumsum(counts)
        inside = np.arange(lasts[-1]) + np.repeat(firsts - (lasts - counts), counts)
        starts, ends = cuts[inside], cuts[np.minimum(inside + 1, len(cuts) - 1)]
        ends[lasts - 1] = end
        state, undecided = np.full(len(starts), self._nothing), np.arange(len(starts))
        for track, states in layers:
            found = track.find_innermost(starts[undecided]) if len(track.start) else undecided[:0]
            if len(hit := np.flatnonzero(found != NONE)):
                state[undecided[hit]] = states[found[hit]]
                undecided = undecided[found == NONE]
        return Pieces(np.repeat(interval, counts), starts, ends, state)

    def _find_graph_recordings(self) -> tuple[Layer, Ints]:
        """Nothing that is launched runs while a graph is being recorded."""
        calls = self._index.calls
        edges = calls[calls.matches("Stream(Begin|End)Capture")]
        edges = edges[np.lexsort((edges.start, edges.thread))]
        begins = np.flatnonzero(edges.matches("Begin")[:-1] & (np.diff(edges.thread) == 0))
        recordings = Layer(edges.thread[begins], edges.start[begins], edges.end[begins + 1])
        return recordings, np.full(len(begins), self.number(Cause.START_UP, "graph capture"))

    def _name_states(self, spans: Events, cause: Cause, *, as_stems: bool = False) -> Ints:
        return spans.map_names(lambda name: self.number(cause, stem(name) if as_stems else name))


def _find_slow_first_calls(ops: Events) -> Mask:
    length = ops.length
    found = np.zeros(len(ops), dtype=bool)
    slow = np.flatnonzero(length > _LOADING_NS)
    for name, own in split_by(ops.name[slow]):
        alike = np.flatnonzero(ops.name == name) if len(own) == 1 else own[:0]
        if len(alike) > 3 and alike[ops.start[alike].argmin()] == (first := slow[own[0]]):
            found[first] = length[first] > _LOADING_RATIO * np.sort(length[alike])[-2]
    return found
