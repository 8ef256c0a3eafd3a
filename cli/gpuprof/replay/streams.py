"""GPU work, each piece after its launch and after the work before it on its stream."""

from gpuprof.replay.graph import LAST, LONG_NS, Builder, Kind
from gpuprof.replay.host import Host
from gpuprof.trace import families
from gpuprof.trace.arrays import NONE, Ints, Mask, look_up, np, split_by
from gpuprof.trace.events import number_rows
from gpuprof.trace.index import Index
from gpuprof.trace.waits import is_large_pageable_copy


class Streams:
    """Each array has an entry for each piece of `work`, which goes by `lane` and then by start.

    A lane is one stream of one device.
    """

    def __init__(self, graph: Builder, index: Index, host: Host) -> None:
        self._graph = graph
        lane = number_rows(index.trace.activities, ["device", "stream"])
        order = np.lexsort((index.work.launch_start, index.work.end, index.work.start, lane))
        self.work = work = index.work[order]
        self.lane, self.lanes = lane[order].astype(np.int64), dict(split_by(lane[order]))
        self.call = look_up(host.call_of, work.launch)
        self.is_staged = is_large_pageable_copy(work)
        self.kind = np.select(
            [
                index.has_family(work, families.COMMUNICATION),
                work.has_kind("memcpy"),
                work.has_kind("memset"),
            ],
            [Kind.COMMUNICATION, Kind.COPY, Kind.MEMSET],
            Kind.KERNEL,
        )
        # A call that stalled handed its work over only as it returned.
        is_late = (look_up(host.calls.length, self.call) > LONG_NS) & ~self.is_staged
        early = np.where(self.kind == Kind.COPY, 0, look_up(host.calls.length, self.call) // 10)
        is_late &= work.start >= look_up(host.calls.end, self.call) - early
        self.launch = np.where(
            is_late, look_up(host.end, self.call), look_up(host.start, self.call)
        )
        self.turn = np.where(self.call == NONE, host.find_turn(work.start), 0)
        self.turn[self.call != NONE] = graph.turn[self.launch[self.call != NONE]] + 1
        # Among the work so far on its stream, the piece that ends last. Some kernels overlap.
        self._furthest = np.arange(len(work))
        for own in self.lanes.values():
            known = np.where(self.call[own] == NONE, LAST, self.turn[own])
            ahead_of = np.minimum.accumulate(known[::-1])[::-1]
            turn = np.where(known == LAST, np.minimum(self.turn[own], ahead_of), known)
            self.turn[own] = np.maximum.accumulate(turn)
            end = work.end[own]
            is_furthest = end == np.maximum.accumulate(end)
            self._furthest[own] = np.maximum.accumulate(np.where(is_furthest, own, 0))
        self._stride = int(graph.turn.max()) + 3
        self._keys = self.lane * self._stride + self.turn
        by_start = np.argsort(work.start, kind="stable")
        times = np.column_stack([work.start, work.end])[by_start].ravel()
        nodes = graph.add_nodes(times, np.repeat(self.turn[by_start], 2))
        self.start, self.end = nodes.reshape(-1, 2)[np.argsort(by_start)].T
        is_first = np.diff(self.lane, prepend=NONE) != 0
        self.before = np.where(is_first, NONE, np.roll(self._furthest, 1))
        self._by_end = np.argsort(work.end, kind="stable")

    def find_last(self, lane: Ints | int, turn: Ints) -> Ints:
        """The work that a lane had been given before each turn, and finishes last; or NONE."""
        found = np.searchsorted(self._keys, lane * self._stride + turn) - 1
        is_own = (look_up(self.lane, found) == lane) & (found != NONE)
        return np.where(is_own, look_up(self._furthest, found), NONE)

    def find_next(self, lane: Ints, turn: Ints) -> Ints:
        found = np.searchsorted(self._keys, lane * self._stride + turn)
        return np.where(look_up(self.lane, found) == lane, found, NONE)

    def find_just_ended(self, since: Ints, time: Ints, turn: Ints) -> Ints:
        """Among the work asked for by each turn, what ended last from `since` to `time`; or
        NONE."""
        ends = self.work.end[self._by_end]
        position = np.searchsorted(ends, time, side="right") - 1
        found, left = np.full(len(time), NONE), np.arange(len(time))
        while len(left := left[position[left] >= 0]):
            left = left[ends[position[left]] >= since[left]]
            work = self._by_end[position[left]]
            is_earlier = self.turn[work] <= turn[left]
            found[left[is_earlier]] = work[is_earlier]
            left = left[~is_earlier]
            position[left] -= 1
        return found

    def has_ended(self, work: Ints, time: Ints) -> Mask:
        return np.asarray((work != NONE) & (look_up(self.work.end, work) <= time))

    def link_work(self, earlier: Ints, later: Ints, kind: Ints | int = Kind.EVENT) -> None:
        """Leaves out the pairs that cannot be, since they lack one side or ran together."""
        is_real = (later != NONE) & self.has_ended(earlier, look_up(self.work.start, later))
        earlier, later = earlier[is_real], later[is_real]
        kind = np.broadcast_to(kind, len(is_real))[is_real]
        self._graph.link(self.end[earlier], self.start[later], kind, self.work.rows[later])

    def link(self) -> None:
        graph, work, rows = self._graph, self.work, self.work.rows
        graph.link(self.start, self.end, self.kind, rows)
        own = np.flatnonzero(self.call != NONE)
        kind = np.where(self.is_staged[own], Kind.STAGING, Kind.LAUNCH)
        graph.link(self.launch[own], self.start[own], kind, rows[own])
        in_graph = (look_up(self.call, self.before) == self.call) & (self.call != NONE)
        every = np.arange(len(work))
        self.link_work(self.before, every, np.where(in_graph, Kind.IN_GRAPH, Kind.STREAM))
        # A kernel that overlaps the one before starts once that has done as much as it had.
        own = np.flatnonzero((self.before != NONE) & ~self.has_ended(self.before, work.start))
        graph.link(self.start[own - 1], self.start[own], self.kind[own - 1], rows[own - 1])
        own = own[work.end[own] >= work.end[self.before[own]]]
        graph.link(self.end[self.before[own]], self.end[own], Kind.AFTER)
        self._link_copy_engines()

    def _link_copy_engines(self) -> None:
        """Copies in one direction run one at a time, whatever their streams."""
        for direction in ("HtoD", "DtoH"):
            copies = np.flatnonzero(self.work.has_text("direction", direction))
            for _, own in split_by(self.work.column("device")[copies]):
                own = copies[own[np.argsort(self.work.start[copies[own]], kind="stable")]]
                is_across = np.diff(self.lane[own]) != 0
                self.link_work(own[:-1][is_across], own[1:][is_across], Kind.STREAM)
