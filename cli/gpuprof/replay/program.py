"""One process as a graph: its threads, streams, waits and steps."""

from dataclasses import dataclass
from functools import cached_property, partial

import polars as pl

from gpuprof.measure.collectives import place_in_job
from gpuprof.replay.blocking import Blocking
from gpuprof.replay.graph import LAST, LONG_NS, ORIGIN, Builder, Kind
from gpuprof.replay.host import Host
from gpuprof.replay.host_collectives import HostCollectives
from gpuprof.replay.loading import find_loading, measure_per_step
from gpuprof.replay.sample import Sample
from gpuprof.replay.streams import Streams
from gpuprof.replay.waits import link_waits
from gpuprof.trace import classify
from gpuprof.trace.arrays import NONE, Ints, Mask, np, sum_by
from gpuprof.trace.events import drop_unclosed
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union
from gpuprof.trace.tracks import Moments

_ONE_LAUNCH_NS = 1_000_000  # a host that takes longer between two launches has other work


@dataclass(frozen=True)
class Stretches:
    """What is timed: from each node in `firsts` to one in `lasts`."""

    firsts: Ints
    lasts: Ints
    steps: int
    loading_ns: float  # for each step


class Program:
    """Steps are timed `whole`, or as a `rate`: after the first, which only fills the queues."""

    def __init__(self, sample: Sample) -> None:
        self.sample, self.index = sample, Index(sample.trace)
        index, steps = self.index, self.index.steps
        home, (first, last) = self._find_home(), self._find_host_bounds()
        self.loading = loading = find_loading(index, home)
        on_host = HostCollectives(index, home, loading.during, (first, last))
        ranges = index.spans("range")
        named_waits = ranges[ranges.matches(classify.WAIT_RANGE) & (ranges.thread == home)].unite()
        borders = [b for own in (loading.during, named_waits) for b in (own.start, own.end)]
        at_home = np.concatenate([on_host.marks, *borders, np.array([first, last])])
        times = np.concatenate([at_home, steps.column("host_start"), steps.column("host_end")])
        threads = np.concatenate([np.full(len(at_home), home), steps.thread, steps.thread])

        graph = Builder(int(index.work.start.min(initial=first)))
        self._host = host = Host(graph, index, home, (threads, times.clip(first, last)))
        self._streams = streams = Streams(graph, index, host)
        self._blocking = Blocking(graph, index, host, streams)
        host.link_gaps(
            loading.during, on_host.waiting, partial(self._blocking.link_gaps, named_waits)
        )
        streams.link()
        self._blocking.link(link_waits(graph, index, host, streams))
        nodes = on_host.link(graph, host.marks[: len(on_host.marks)])
        self._collective_nodes = (on_host.spans.rows, *nodes)
        self.opening = ORIGIN  # the start of the first step, which never moves
        self.whole, self.rate = self._link_steps(graph) if len(steps) else self._link_run(graph)
        self.time, self.thread = graph.time, graph.thread
        self.edges, self.place, self.dropped_edges = graph.finish()

    @property
    def loading_ns(self) -> float:
        """For the mean of all the steady steps."""
        return self.whole.loading_ns if self.sample.loading_ns is None else self.sample.loading_ns

    @cached_property
    def is_on_host(self) -> Mask:
        """By edge: whether it is the time of a thread that runs the model."""
        return self._host.is_team(self.thread[self.edges.target]) & (self.edges.delay > 0)

    def measure_on_host(self, during: Union) -> Ints:
        """By edge: how much of its time on such a thread lies in these stretches."""
        start = self.time[self.edges.source]
        return during.within(start, start + self.edges.delay * self.is_on_host)

    def list_collectives(self, position: int) -> pl.DataFrame:
        """With the nodes at which each starts and ends. `position` is among the programs."""
        streams = self._streams
        on_gpu = streams.work.rows, streams.start, streams.end
        columns = on_gpu if len(streams.work) else self._collective_nodes
        nodes = pl.DataFrame(dict(zip(("row", "start_node", "end_node"), columns, strict=True)))
        calls = place_in_job(self.index, position, 0).join(nodes.cast(pl.Int64), on="row")
        return calls.with_columns(place=self.place[calls["end_node"].to_numpy()])

    def find_captured(self, *, has_syncs: bool = True) -> Mask:
        """By edge: the host's work that a CUDA graph of each step would replace.

        That lies between two launches of one step, unless the host waits or has other work there.
        """
        calls, streams, edges = self._host.calls, self._streams, self.edges
        launches = np.unique(streams.call[(streams.call != NONE) & (streams.kind != Kind.COPY)])
        starts = np.sort(calls.start[launches[self._host.is_team(calls.thread[launches])]])
        is_block = self._blocking.blocks & self._host.is_team(calls.thread) & has_syncs
        breaks = np.sort(np.concatenate([calls.start[is_block], self._capture_breaks]))
        is_on_host = edges.has_kind(Kind.HOST, Kind.CALL, *([] if has_syncs else [Kind.RETURN]))
        is_on_host &= self.is_on_host
        launch = np.searchsorted(starts, self.time[edges.source], side="right") - 1
        is_on_host &= launch != NONE
        spent = sum_by(launch[is_on_host], edges.delay[is_on_host], len(starts))
        is_within = np.diff(np.searchsorted(breaks, starts, side="right"), append=NONE) == 0
        is_on_host[is_on_host] = (is_within & (spent < _ONE_LAUNCH_NS))[launch[is_on_host]]
        return is_on_host

    @cached_property
    def _capture_breaks(self) -> Ints:
        """The ends of steps, and the starts of what no graph holds: loading, pauses, set-up calls
        and operators that compute on the CPU."""
        index, calls = self.index, self._host.calls
        ops = index.spans("op").keep_outermost()
        ops = ops[ops.length > LONG_NS]
        on_cpu = ops[
            Moments(calls.process, calls.start).count_within(ops.process, ops.start, ops.end) == 0
        ]
        others = on_cpu, index.spans("pause"), calls[calls.matches(classify.CALL_KINDS["start-up"])]
        starts = [own.start[self._host.is_team(own.thread)] for own in others]
        return np.concatenate([*starts, self.loading.during.start, index.steps.column("host_end")])

    @cached_property
    def unlinked_share(self) -> float:
        """The share of the GPU's time in work that has no launch and was not queued before the
        capture."""
        streams = self._streams
        is_unlinked = streams.call == NONE
        for own in streams.lanes.values():
            if not is_unlinked[own].all():
                is_unlinked[own[: is_unlinked[own].argmin()]] = False
        return float(streams.work.length[is_unlinked].sum() / max(streams.work.length.sum(), 1))

    def _find_home(self) -> int:
        """The thread that holds the steps, or else the main one."""
        index = self.index
        threads = np.concatenate([e.thread for e in (index.steps, index.calls, index.all_spans)])
        return int(index.find_home(threads[:1])[0]) if len(threads) else NONE

    def _find_host_bounds(self) -> tuple[int, int]:
        index, steps = self.index, self.index.steps
        starts, ends = [index.calls.start], [index.calls.end]
        if len(steps):
            starts += [steps.column("host_start"), steps.start]
            ends = [steps.column("host_end")]
        else:
            spans = drop_unclosed(index.spans("op", "module", "range", "step", "python"))
            starts, ends = [*starts, spans.start], [*ends, spans.end]
        start, end = np.concatenate(starts), np.concatenate(ends)
        if not len(start):
            start = end = index.work.start.min(keepdims=True) if len(index.work) else np.array([0])
        return int(start.min()), int(end.max())

    def _link_run(self, graph: Builder) -> tuple[Stretches, Stretches]:
        streams = self._streams
        lanes = np.array(list(streams.lanes), dtype=np.int64)
        work = streams.find_last(lanes, np.full(len(lanes), graph.turn.max() + 1))
        ends = np.concatenate([self._host.last_nodes, streams.end[work]])
        last = graph.add_nodes(graph.time[ends].max(keepdims=True), LAST)
        graph.link(ends, last.repeat(len(ends)), Kind.AFTER)
        run = Stretches(np.array([ORIGIN]), last, 1, self.loading.during.total)
        return run, run

    def _link_steps(self, graph: Builder) -> tuple[Stretches, Stretches]:
        """A step ends with its marker, with its work, and not before the step before it."""
        steps, streams, work = self.index.steps, self._streams, self._streams.work
        opened, closed = self._host.marks[-2 * len(steps) :].reshape(2, -1)
        ends = graph.add_nodes(steps.end, LAST)
        graph.link(closed, ends, Kind.AFTER)
        step = self.index.find_step(work.thread, work.launch_start)
        for own in streams.lanes.values():
            own = own[np.lexsort((work.end[own], step[own]))]
            own = own[(np.diff(step[own], append=NONE) != 0) & (step[own] != NONE)]
            graph.link(streams.end[own], ends[step[own]], Kind.AFTER)
        follows = np.append(False, steps.start[1:] == steps.end[:-1])
        graph.link(np.roll(ends, 1)[follows], ends[follows], Kind.AFTER)
        self.opening = int(graph.add_nodes(steps.start[:1], NONE)[0])
        graph.link(self.opening, ends[:1], Kind.AFTER)
        if steps.start[0] > steps.column("host_start")[0]:
            self._wait_for_backlog(graph, int(steps.start[0]), step != NONE)
        firsts = np.where(follows, np.roll(ends, 1), opened)
        firsts[0] = self.opening

        def time_from(first: int) -> Stretches:
            timed = np.arange(first, len(steps))
            opens = timed[~follows[timed] | (timed == first)]
            loading_ns = measure_per_step(self.loading.during, steps, skips_first=bool(first))
            closes = np.append(opens[1:] - 1, timed[-1])
            return Stretches(firsts[opens], ends[closes], len(timed), loading_ns)

        return time_from(0), time_from(min(len(steps) - 1, 1))

    def _wait_for_backlog(self, graph: Builder, end: int, is_own: Mask) -> None:
        """Where the trace lacks the work that the first step was queued behind."""
        streams = self._streams
        first = np.flatnonzero(is_own & (streams.before == NONE) & (streams.work.start >= end))
        if (is_own | (streams.work.start >= end)).all():
            graph.link(self.opening, streams.start[first], Kind.STREAM, streams.work.rows[first])
