"""How a trace's events relate to each other. Each is worked out once, when first wanted."""

import copy
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, TypeVar

import polars as pl

from gpuprof.protocol.labels import RECOMPUTE
from gpuprof.trace import classify
from gpuprof.trace.arrays import NONE, UNKNOWN, Ints, Mask, look_up, np, to_array, to_series
from gpuprof.trace.events import Columns, Events, Threads, Work
from gpuprof.trace.families import FAMILIES, IN_GRAPHS, classify_kernel, learn_kernels
from gpuprof.trace.model import Trace
from gpuprof.trace.tracks import Layer, Moments
from gpuprof.trace.waits import find_blocking_calls

_AFFECTED_BY_STEPS = ("steps", "_homes", "launches_in_ranges")
_Result = TypeVar("_Result")


class Index:
    """An event's id is its row in its table."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.threads = Threads()
        self.calls = self.wrap(trace.calls)
        self.all_spans = self.wrap(trace.spans)
        self._spans: dict[tuple[str, ...], Events] = {}
        self._derived: dict[object, Any] = {}

    def once(self, derive: Callable[["Index"], _Result]) -> _Result:
        """A function's result for this index, which must not refer back to the index."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        result: _Result = self._derived[derive]
        return result

    def wrap(self, frame: pl.DataFrame) -> Events:
        return Events(Columns(frame, self.threads))

    def with_steps(self, steps: pl.DataFrame) -> "Index":
        """Another index, which shares whatever does not depend on the steps."""
        other = copy.copy(self)
        other.trace = replace(self.trace, steps=steps, has_sought_steps=True)
        other._derived = {}
        for name in _AFFECTED_BY_STEPS:
            vars(other).pop(name, None)
        return other

    def filter_rows(self, masks: dict[str, Mask], **facts: Any) -> "Index":
        """Another index, of the rows that each table's mask keeps."""
        tables = {name: getattr(self.trace, name).filter(mask) for name, mask in masks.items()}
        if "calls" in masks:
            rows = np.where(masks["calls"], np.cumsum(masks["calls"], dtype=np.int32) - 1, NONE)
            work = tables.get("activities", self.trace.activities)
            launch = to_series(look_up(rows, to_array(work["launch"], NONE)))
            tables["activities"] = work.with_columns(launch=launch)
        return Index(replace(self.trace, **tables, **facts).clip_stacks())

    def spans(self, *kinds: str) -> Events:
        if kinds not in self._spans:
            self._spans[kinds] = self.all_spans[self.all_spans.has_kind(*kinds)]
        return self._spans[kinds]

    @cached_property
    def work(self) -> Work:
        table = Columns(self.trace.activities, self.threads)
        table["launch"] = launch = to_array(table.frame["launch"], NONE)
        table["thread"] = look_up(self.calls.thread, launch)
        table["launch_start"] = look_up(self.calls.start, launch, UNKNOWN)
        table["device"] = to_array(table.frame["device"], 0)
        return Work(table)

    @cached_property
    def launching_operators(self) -> Ints:
        """For each piece of work, the id of the innermost operator around its launch, or NONE."""
        return self.find_span("op", self.work.thread, self.work.launch_start)

    @cached_property
    def families(self) -> Ints:
        """For each piece of work, a position in FAMILIES. It is NONE for copies and memsets."""
        work, ops = self.work, self.all_spans
        operator = look_up(ops.name, self.launching_operators)
        learn_kernels(work.names)
        names, operators = work.names, [*ops.names, ""]
        pairs = work.name.astype(np.int64) * len(operators) + operator % len(operators)
        distinct = np.sort(pl.Series(pairs).unique().to_numpy())
        found = [
            FAMILIES.index(classify_kernel(names[kernel], operators[launcher]))
            for kernel, launcher in np.column_stack(np.divmod(distinct, len(operators))).tolist()
        ]
        family = np.array(found, dtype=np.int8)[np.searchsorted(distinct, pairs)]
        family[work.has_kind("graph")] = FAMILIES.index(IN_GRAPHS)
        return np.where(work.has_kind("kernel", "graph"), family, np.int8(NONE))

    def has_family(self, work: Work, *names: str) -> Mask:
        return np.array([name in names for name in (*FAMILIES, None)])[self.families[work.rows]]

    @cached_property
    def is_training(self) -> bool:
        ops, ranges = self.spans("op"), self.spans("range")
        return bool(
            ops.matches(classify.BACKWARD).any() or ranges.matches("(?i)backward|optim").any()
        )

    @cached_property
    def steps(self) -> Events:
        return self.wrap(self.trace.steps)

    @cached_property
    def blocks(self) -> Mask:
        """For each call, whether it keeps the host waiting for the GPU."""
        return find_blocking_calls(self.calls, self.work)

    @property
    def steady_steps(self) -> Events:
        return self.steps[self.steps.column("is_steady").astype(bool)]

    @cached_property
    def outermost_ops(self) -> Events:
        return self.spans("op").keep_outermost()

    @cached_property
    def uses_torch(self) -> bool:
        ops = self.spans("op")
        return bool(ops.matches("^aten::").any() or self.work.matches("at::native::").any())

    @cached_property
    def launches(self) -> Moments:
        """Each launch as a moment on its thread, weighing as much as its work took."""
        return Moments(self.work.thread, self.work.launch_start, self.work.length)

    @cached_property
    def launches_in_ranges(self) -> Moments:
        work = self.work
        positions, threads = self.lend_to_home(work.thread, work.launch_start)
        return Moments(threads, work.launch_start[positions], work.length[positions])

    def find_home(self, thread: Ints) -> Ints:
        """The thread of the same process that holds its steps, or else its main thread."""
        return look_up(self._homes, self.threads.find_process(thread))

    def lend_to_home(self, thread: Ints, time: Ints) -> tuple[Ints, Ints]:
        """Each moment's position and thread, and again at home if it has no user range of its own.

        PyTorch launches backward kernels from an autograd thread, while the range that the user
        put around `backward()` waits on another.
        """
        home = self.find_home(thread)
        away = np.flatnonzero((thread != home) & (home != NONE))
        ranges = self.spans("range", "step")
        users = ranges[~ranges.matches(classify.LIBRARY_RANGE)]
        lent = away[~users.on_threads.covers(thread[away], time[away])]
        positions = np.concatenate([np.arange(len(thread)), lent], dtype=np.int32)
        return positions, np.concatenate([thread, home[lent]])

    def find_step(self, thread: Ints, time: Ints) -> Ints:
        """The row of the step whose marker was open, or NONE."""
        steps = self.steps
        bounds = steps.column("host_start"), steps.column("host_end")
        return self.find_owner(steps, *bounds, thread, time)

    def find_owner(self, spans: Events, start: Ints, end: Ints, thread: Ints, time: Ints) -> Ints:
        """The span that is open on the moment's thread, or else anywhere in its process."""
        process = self.threads.find_process(thread)
        anywhere = Layer(spans.process, start, end).find_innermost(process, time)
        if len(np.unique(spans.thread)) == len(np.unique(spans.process)):
            return anywhere
        here = Layer(spans.thread, start, end).find_innermost(thread, time)
        return np.where(here == NONE, anywhere, here)

    def find_span(self, kind: str, thread: Ints, time: Ints) -> Ints:
        """The id of the innermost span of a kind around each moment, or NONE."""
        spans = self.spans(kind)
        return look_up(spans.rows, spans.on_threads.find_innermost(thread, time))

    def find_range(self, thread: Ints, time: Ints) -> Ints:
        """The innermost range's position among the ranges, at home if the thread has none."""
        ranges = self.spans("range").on_threads
        own = ranges.find_innermost(thread, time)
        return np.where(own == NONE, ranges.find_innermost(self.find_home(thread), time), own)

    def is_recomputed(self, spans: Events) -> Mask:
        """Which ran again in the backward pass, under activation checkpointing."""
        ranges = self.spans("range")
        return spans.start_inside(ranges[ranges.has_name(RECOMPUTE.__eq__)])

    @cached_property
    def _homes(self) -> Ints:
        host = [(events.thread, events.start) for events in (self.all_spans, self.calls)]
        marks = Counter([*self.steps.thread.tolist(), *self.spans("step").thread.tolist()])
        never = np.iinfo(np.int64).max
        first = np.full(len(self.threads.ids), never)
        for thread, start in host:
            np.minimum.at(first, thread, start)

        # The main thread's id is the process's. Where ids are pthread handles, it came first.
        def rank(ids: tuple[int, int]) -> tuple[int, ...]:
            thread, (pid, tid) = self.threads.ids[ids], ids
            return (-marks[thread], tid) if marks[thread] else (0, pid != tid, first[thread], tid)

        homes = np.full(len(self.threads.pids), NONE, dtype=np.int32)
        for ids in sorted(list(self.threads.ids)[: len(first)], key=rank, reverse=True):
            homes[self.threads.pids[ids[0]]] = self.threads.ids[ids]
        return homes
