"""Calls that wait for the GPU. They take no time of their own: each ends when its work does."""

from gpuprof.replay.graph import LONG_NS, Builder, Kind
from gpuprof.replay.host import Host
from gpuprof.replay.streams import Streams
from gpuprof.replay.waits import Recorded
from gpuprof.trace import classify
from gpuprof.trace.arrays import NONE, Ints, Mask, look_up, np, split_by
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union
from gpuprof.trace.waits import find_awaited_copies, find_awaited_kernels

QUEUE_DEPTH = 1024  # launches that a stream holds before the next one blocks, roughly

_SILENT_NS = 1_000_000  # a shorter gap ends with some work too often by chance


class Blocking:
    def __init__(self, graph: Builder, index: Index, host: Host, streams: Streams) -> None:
        self._index = index
        self._graph, self._host, self._streams = graph, host, streams
        self._calls, self._turn = host.calls, graph.turn[host.start]
        self.is_sync = self._calls.matches(classify.CALL_KINDS["sync"])
        self._is_waiting = self.is_sync.copy()
        self.blocks = np.isin(np.arange(len(self._calls)), host.call_of[index.blocks])

    def link(self, recorded: Recorded) -> None:
        self._wait(recorded.call, recorded.work)
        is_open = self.is_sync.copy()
        is_open[recorded.call] = False
        self._link_syncs(is_open)
        copies = self._link_copies()
        self._link_blocking_launches()
        self._link_full_queues()
        self._link_stalls(copies)
        kind = np.where(self._is_waiting, Kind.RETURN, Kind.CALL)
        self._graph.link(self._host.start, self._host.end, kind)

    def link_gaps(self, named: Union, source: Ints, target: Ints) -> Mask:
        """Which gaps between calls were waits: those that a range names so, as JAX's are.

        So are long ones that end just as a stream drains, if the trace has no synchronising call,
        or the stream's last work was communication, for whose result libraries poll.
        """
        graph, streams = self._graph, self._streams
        start, end, turn = graph.time[source], graph.time[target], graph.turn[target] - 1
        is_named = named.covers(start)
        since = np.where(is_named, start, end - np.minimum((end - start) // 50, LONG_NS))
        # A host that polls can see a kernel's result just before that kernel ends.
        polled = streams.find_just_ended(since, end + LONG_NS, turn)
        is_polled = look_up(streams.kind, polled) == Kind.COMMUNICATION
        work = np.where(is_polled, polled, streams.find_just_ended(since, end, turn))
        is_drained = streams.find_last(look_up(streams.lane, work), turn) == work
        is_drained &= (end - start > _SILENT_NS) & (is_polled | ~self.is_sync.any())
        is_wait = (work != NONE) & (is_named | is_drained)
        graph.link(streams.end[work[is_wait]], target[is_wait], Kind.SYNC)
        return np.asarray(is_wait)

    def _wait(self, call: Ints, work: Ints, kind: Kind = Kind.SYNC) -> None:
        """Leaves out work that went on after the call, by more than two clocks can differ."""
        is_real = self._streams.has_ended(work, self._calls.end[call] + LONG_NS)
        call, work = call[is_real], work[is_real]
        self._graph.link(self._streams.end[work], self._host.end[call], kind)

    def _find_releasers(self, call: Ints) -> Ints:
        """The work that ended last during each call, or NONE."""
        start, end = self._calls.start[call], self._calls.end[call]
        return self._streams.find_just_ended(start, end, self._turn[call])

    def _link_syncs(self, is_open: Mask) -> None:
        """Link the synchronisations whose stream or event is not on record."""
        calls, streams = self._calls, self._streams
        is_whole = is_open & calls.matches("(Device|Ctx|Thread)Synchronize")
        for thread, own in split_by(calls.thread[is_open]):
            own = np.flatnonzero(is_open)[own]
            own = own[np.argsort(self._turn[own])]
            whole = own[is_whole[own]]
            for lane in streams.lanes if len(whole) else ():
                last = streams.find_last(lane, self._turn[whole])
                last[~streams.has_ended(last, calls.end[whole] + LONG_NS)] = NONE
                is_new = np.diff(last, prepend=NONE) != 0
                self._wait(whole[is_new], last[is_new])
            # A thread usually waits for the stream that it last used.
            own = own[calls[own].matches("StreamSynchronize|QueueFinish")]
            launched = np.flatnonzero(look_up(calls.thread, streams.call) == thread)
            launched = launched[np.argsort(streams.turn[launched], kind="stable")]
            last = look_up(launched, np.searchsorted(streams.turn[launched], self._turn[own]) - 1)
            self._wait(own, streams.find_last(look_up(streams.lane, last), self._turn[own]))
        others = np.flatnonzero(is_open & ~is_whole)
        self._wait(others, self._find_releasers(others))

    def _link_copies(self) -> Ints:
        """Returns the calls that waited for their copies."""
        streams = self._streams
        is_awaited = find_awaited_copies(self._index.calls, streams.work) & (streams.call != NONE)
        is_up = streams.work.has_text("direction", "HtoD")
        down, up = np.flatnonzero(is_awaited & ~is_up), np.flatnonzero(is_awaited & is_up)
        self._wait(streams.call[down], down)
        # An upload returns once its last part is staged, which can be before that part arrives.
        self._graph.link(streams.end[up], self._host.end[streams.call[up]], Kind.UPLOAD)
        self._is_waiting[streams.call[is_awaited]] = True
        return np.asarray(streams.call[is_awaited])

    def _link_blocking_launches(self) -> None:
        streams = self._streams
        work = np.flatnonzero((streams.kind == Kind.KERNEL) & (streams.call != NONE))
        work = work[find_awaited_kernels(self._index.calls, streams.work[work])]
        self._wait(streams.call[work], work)
        self._is_waiting[streams.call[work]] = True

    def _link_full_queues(self) -> None:
        streams, calls = self._streams, self._calls
        for own in streams.lanes.values():
            # The last work of each launch, since a graph is one launch.
            own = own[np.diff(streams.call[own], append=NONE - 1) != 0]
            own = own[streams.call[own] != NONE]
            if len(own) < QUEUE_DEPTH // 2:
                continue
            call, ends = streams.call[own], np.maximum.accumulate(streams.work.end[own])
            done = np.searchsorted(ends, calls.end[call], side="right")
            depth = np.arange(len(own)) - done
            is_stalled = (depth >= QUEUE_DEPTH // 2) & (calls.length[call] > LONG_NS) & (done > 0)
            is_stalled &= ends[done - 1] > calls.start[call]
            self._wait(call[is_stalled], own[done[is_stalled] - 1], Kind.QUEUE)
            self._is_waiting[call[is_stalled]] = True
            most = max(QUEUE_DEPTH, int(depth.max()) + 1)
            self._wait(call[most:], own[:-most], Kind.QUEUE)

    def _link_stalls(self, copies: Ints) -> None:
        """Freeing memory waits for the GPU, and a blocked copy holds up other threads' calls.

        Nothing records either: the call just ends with the work.
        """
        calls = self._calls
        slow = np.flatnonzero((calls.length > LONG_NS) & ~self._is_waiting)
        blocked = Union(calls.start[copies], calls.end[copies])
        is_held = 2 * blocked.within(calls.start[slow], calls.end[slow]) > calls.length[slow]
        slow = slow[is_held | calls[slow].matches("Free(?!Async)")]
        end = calls.end[slow]
        since = end - np.maximum(calls.length[slow] // 10, LONG_NS)
        work = self._streams.find_just_ended(since, end, self._graph.turn[self._host.end[slow]])
        self._wait(slow, work)
        self._is_waiting[slow[work != NONE]] = True
