"""Blaming each nanosecond for which a GPU was idle on what held up its next piece of work.

GPU    [ kernel ]. . . . . . . . . . . . . gap . . . . . . . . . . . . .[ next kernel ]
host          [ data loading ][ operator  [ launch call ]]
blame            | data loading | dispatch |  launch call | latency | rest |
"""

from collections.abc import Iterator
from functools import cached_property

from gpuprof.measure.host_activity import Cause, HostActivity, Pieces
from gpuprof.measure.overhead import NEVER
from gpuprof.trace import classify, intervals
from gpuprof.trace.arrays import NONE, UNKNOWN, Ints, Mask, look_up, np, split_by
from gpuprof.trace.events import Work
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union
from gpuprof.trace.tracks import Moments
from gpuprof.trace.waits import is_large_pageable_copy

LATENCY_NS = 30_000
GAPS_AT_ONCE = 1 << 13

_SHORT_GAP_NS = 1_000_000  # a longer gap is not the overhead of one launch
QUEUED_SHARE = 0.1  # of the time, that the gaps between queued kernels may well take


class Gaps:
    """One device's gaps between two times, each with the work that ended it."""

    def __init__(
        self,
        index: Index,
        host: HostActivity,
        work: Work,
        busy: Union,
        bounds: tuple[int, int],
        overhead: Union = NEVER,
    ) -> None:
        (first, last), self._overhead = bounds, overhead
        self._index, self.host, self._span_ns = index, host, last - first
        start = np.append(first, busy.end).clip(first, last)
        end = np.append(busy.start, last).clip(first, last)
        self.start, self.end = start[start < end], end[start < end]
        self._work = work[intervals.sort_for_nesting(work.start, -work.launch_start)]
        self._next = np.searchsorted(self._work.start, self.end).astype(np.int32)
        # No work ends the last gap of the last step, which lasts until the host is done.
        self._has_next = self._next < len(work)
        self.following = self._work[np.minimum(self._next, len(work) - 1)]
        launch_end = look_up(index.calls.end, self.following.launch, UNKNOWN)
        self.launch_end = np.where(self._has_next, launch_end, last)
        self._thread = self.following.thread
        if len(index.steps) and not self._has_next.all():
            self._thread[-1:] = index.steps.thread[np.argsort(index.steps.end)[-1:]]
        # Its next work had been launched before it began.
        self.is_queued = (self.launch_end != UNKNOWN) & (self.launch_end <= self.start)

    def __len__(self) -> int:
        return len(self.start)

    def blame(self, gaps: Ints) -> Pieces:
        """These gaps, in order, as pieces whose `interval` is their gap."""
        pieces = self._blame_as_recorded(gaps)
        for state, plain in self._recurring_start_ups.items():
            pieces.state[pieces.state == state] = plain
        for cause, during in (
            (Cause.PROFILER, self._overhead),
            (Cause.LOST_RECORDS, self._doubtful),
        ):
            if during.total:
                pieces = pieces.cut_at_all(np.union1d(during.start, during.end))
                pieces.state[during.covers(pieces.start)] = self.host.number(cause)
        return pieces

    def blame_in_blocks(self) -> Iterator["IdlePieces"]:
        for first in range(0, len(self), GAPS_AT_ONCE):
            yield IdlePieces(
                self, self.blame(np.arange(first, min(first + GAPS_AT_ONCE, len(self))))
            )

    @cached_property
    def next_is_first(self) -> Mask:
        """Whether the next kernel is the first with its name."""
        first = np.full(len(self._work.names), len(self._work), dtype=np.int32)
        np.minimum.at(first, self._work.name, np.arange(len(self._work), dtype=np.int32))
        return np.asarray(first[self.following.name] == self._next)

    @cached_property
    def next_is_pageable(self) -> Mask:
        return is_large_pageable_copy(self.following) & self._has_next

    @cached_property
    def is_short(self) -> Mask:
        real = self.end - self.start - self._overhead.within(self.start, self.end)
        return np.asarray(real < _SHORT_GAP_NS)

    @cached_property
    def latency_matters(self) -> Mask:
        """Queued kernels always start a moment apart. That matters only when they are tiny."""
        queued = np.minimum(self.end - self.start, LATENCY_NS)[self.is_queued].sum()
        return np.asarray(~self.is_queued | (queued > QUEUED_SHARE * self._span_ns))

    @cached_property
    def without_syncs(self) -> tuple[Ints, Ints]:
        """When each gap would have begun, had the host never waited for the GPU; and the state of
        the latest wait that emptied the GPU's queue."""
        calls, gaps = self._index.calls, np.flatnonzero(~self.is_queued)
        start, end, process = self.start[gaps], self.end[gaps], self.following.process[gaps]
        blocking = calls[self._index.blocks]
        found = blocking.on_processes.find_innermost(process, start - 1)
        # A call that spans several gaps must not count for each from its start.
        since = np.maximum(look_up(blocking.start, found), np.append(UNKNOWN, end)[:-1])
        waited = np.where(found == NONE, 0, start - since)
        later, state = self.start.copy(), np.full(len(self), NONE)
        for _, own in split_by(process):
            later[gaps[own]] += close_gaps(waited[own], end[own] - start[own])
            latest = np.maximum.accumulate(np.where(found[own] == NONE, own[0], own))
            state[gaps[own]] = look_up(self.host.call_states[blocking.rows], found[latest])
        return later, state

    @cached_property
    def _waited_for_stream(self) -> Mask:
        """Whether a wait for an event was asked for since the launch before on the same stream."""
        calls, work, following = self._index.calls, self._work, self.following
        waits = calls[calls.matches("StreamWaitEvent")]
        if not len(waits):
            return np.zeros(len(self), dtype=bool)
        order = np.lexsort((work.column("stream"), work.process))
        ordered, previous = work[order], np.full(len(work), UNKNOWN)
        is_same = (np.diff(ordered.process) == 0) & (np.diff(ordered.column("stream")) == 0)
        previous[order[1:][is_same]] = ordered.launch_start[:-1][is_same]
        asked = Moments(waits.process, waits.start)
        since = look_up(previous, np.where(self._has_next, self._next, NONE), UNKNOWN)
        # The first work on a stream may just as well be behind work from before the capture.
        count = asked.count_within(following.process, since, following.launch_start)
        return np.asarray((count > 0) & (since != UNKNOWN))

    @cached_property
    def _doubtful(self) -> Union:
        """Work whose record is lost ran between its launch and the next proof that it was over."""
        calls, work = self._index.calls, self._work[self._work.is_launched]
        lost = calls[calls.column("is_lost").astype(bool)]
        if not len(lost):
            return lost.unite()
        syncs = calls[calls.matches(classify.CALL_KINDS["sync"])]
        asked = np.concatenate([syncs.start, work.launch_start])
        order = np.argsort(asked)
        over = np.append(np.concatenate([syncs.end, work.start])[order], self.end.max(initial=0))
        return Union(
            lost.start, np.maximum(over[np.searchsorted(asked[order], lost.start)], lost.start)
        )

    def _blame_as_recorded(self, gaps: Ints) -> Pieces:
        start, end, launch_end = self.start[gaps], self.end[gaps], self.launch_end[gaps]
        returned = np.clip(launch_end, start, end)
        late = np.where(launch_end == UNKNOWN, start, np.minimum(returned + LATENCY_NS, end))
        number, held = self.host.number, np.flatnonzero(start < returned)
        hosts = self.host.cut(self._thread[gaps[held]], start[held], returned[held])
        waited = self._waited_for_stream[gaps] & (launch_end != UNKNOWN)
        rest = np.where(waited, number(Cause.STREAM_WAIT), number(Cause.UNEXPLAINED))
        latency = Pieces(gaps, returned, late, np.full(len(gaps), number(Cause.LATENCY)))
        return Pieces.join(
            [
                Pieces(gaps[held][hosts.interval], hosts.start, hosts.end, hosts.state),
                latency[np.flatnonzero(returned < late)],
                Pieces(gaps, late, end, rest)[np.flatnonzero(late < end)],
            ]
        )

    @cached_property
    def _recurring_start_ups(self) -> dict[int, int]:
        """What happens in most steps is not start-up, whatever the call."""
        steps, calls = self._index.steady_steps, self.host.may_start_up
        if len(steps) < 3 or not len(calls):
            return {}
        pieces = self._blame_as_recorded(np.flatnonzero(calls.unite().within(self.start, self.end)))
        process = self.following.process[pieces.interval]
        step = steps.on_processes.find_innermost(process, pieces.start)
        return {
            state: self.host.number(Cause.ALLOCATION if "Free" in name else Cause.API_CALL, name)
            for (cause, name), state in list(self.host.states.items())
            if cause == Cause.START_UP
            and name
            and len(np.unique(step[(pieces.state == state) & (step != NONE)])) > len(steps) / 2
        }


def close_gaps(waited: Ints, gap: Ints) -> Ints:
    """How much of each gap would go, given how long the host had waited just before it.

    Each wait that is taken away puts the host further ahead, and each gap that closes uses that up.
    """
    balance = np.cumsum(waited - gap)
    lead = balance - np.minimum.accumulate(np.minimum(balance, 0))
    return np.asarray(waited - np.diff(lead, prepend=0))


class IdlePieces:
    """Pieces of some gaps, with what the findings ask about them."""

    def __init__(self, gaps: Gaps, pieces: Pieces) -> None:
        self.gaps, self.pieces, self.gap = gaps, pieces, pieces.interval

    def has_cause(self, *causes: Cause) -> Mask:
        return np.array([cause in causes for cause, _ in self.gaps.host.states])[self.pieces.state]

    def starts_in(self, during: Union) -> Mask:
        return during.covers(self.pieces.start)

    @cached_property
    def is_general(self) -> Mask:
        """Whether each piece is host work that has no finding of its own."""
        return self.has_cause(
            Cause.API_CALL,
            Cause.DISPATCH,
            Cause.RANGE,
            Cause.PYTHON,
            Cause.HOST_CODE,
            Cause.COPY_CALL,
        )

    @cached_property
    def is_overhead(self) -> Mask:
        """Whether each piece is general host work, or launch latency that matters."""
        return self.is_general | self.has_cause(Cause.LATENCY) & self.gaps.latency_matters[self.gap]

    @cached_property
    def is_in_own_launch(self) -> Mask:
        last = np.minimum(self.gaps.launch_end[self.gap], self.gaps.end[self.gap])
        return np.asarray(self.pieces.end == last)

    @cached_property
    def is_staging(self) -> Mask:
        """The driver copies pageable memory to a buffer of its own before the GPU can start."""
        is_pageable = self.has_cause(Cause.COPY_CALL) & self.gaps.next_is_pageable[self.gap]
        return is_pageable & self.is_in_own_launch if is_pageable.any() else is_pageable
