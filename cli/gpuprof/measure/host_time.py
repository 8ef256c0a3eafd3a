"""The analysed time of a trace without GPU work, cut into pieces that each lie in one phase."""

import re
from collections import Counter

from gpuprof import units
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.overhead import NEVER
from gpuprof.protocol import labels
from gpuprof.protocol.notes import HELD_UP, IN_PYTHON
from gpuprof.trace import classify
from gpuprof.trace.arrays import NONE, Ints, Mask, look_up, np, split_by, sum_by
from gpuprof.trace.classify import stem
from gpuprof.trace.events import Events, drop_unclosed
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union
from gpuprof.trace.lines import Lines, Source
from gpuprof.trace.phases import find_pauses, find_phases, holds_a_step
from gpuprof.trace.tracks import Layer

DATA_LOADING, COMMUNICATION, NO_PHASE = "data loading", "communication", "no phase"
MODEL_PHASES = (
    *(labels.FORWARD, labels.BACKWARD, labels.OPTIMIZER),
    *(labels.RECOMPUTE, labels.GRAPH_REPLAY),
)
# These have findings of their own.
OTHER_PHASES = (DATA_LOADING, labels.EVALUATION, *labels.PAUSES)
_MOSTLY = 0.6
_NO_PHASE_PARTS = "no phase: operators", "no phase: Python"


class HostTime:
    """Each attribute that is an array has an entry for each piece."""

    def __init__(self, index: Index, steps: Events, overhead: Union = NEVER) -> None:
        """No time here includes the profiler's `overhead`."""
        self._overhead = overhead
        self._index, self._steps, self._lines = index, steps, index.once(Lines)
        # Each of these comes before the ones ahead of it.
        self._phases = find_phases(index), find_known_phases(index), find_pauses(index)
        threads, starts, ends = _find_intervals(index, steps)
        pieces = [np.zeros((4, 0), dtype=np.int64)]
        for thread, own in split_by(threads):
            phases = [e[e.thread == thread] for e in self._phases]
            borders = [starts[own], ends[own], *(b for e in phases for b in (e.start, e.end))]
            cuts = np.unique(np.concatenate(borders))
            on_thread = np.full(len(cuts) - 1, thread)
            step = Layer(threads, starts, ends).find_innermost(on_thread, cuts[:-1])
            pieces.append(np.array([on_thread, cuts[:-1], cuts[1:], step])[:, step != NONE])
        self._thread, self._start, self._end, self.step = np.concatenate(pieces, axis=1)
        self._profiler_ns = overhead.within(self._start, self._end)
        self.length = self._end - self._start - self._profiler_ns
        self.knows_operators = (
            bool(len(index.spans("op"))) or index.trace.profiler == "torch.profiler"
        )
        self.names, self.phase = self._name_pieces()
        self.in_operators, self.waiting = self._measure_cover()
        self.in_python = self.length - self.in_operators - self.waiting
        if not self.knows_operators:
            self.in_python = self.in_python.clip(None, self._measure_looping())
        elif self._lines:
            self.in_python = np.maximum(self.in_python, self._measure_hooks())
            self.in_operators = (self.length - self.waiting - self.in_python).clip(0)

    def describe_once(self, ns: Ints) -> str:
        """A figure per step would hide that it happened once."""
        by_step = np.bincount(self.step, ns)
        if len(self._steps) < 3 or by_step.max() <= _MOSTLY * by_step.sum():
            return ""
        number = self._steps.column("index")[by_step.argmax()]
        return f" Most of that is {units.duration(by_step.max())} in step {number}."

    def unite(self, which: Mask) -> Union:
        return Union(self._start[which], self._end[which])

    def locate(self, which: Mask, *, in_operators: bool | None = None) -> Source | None:
        """The line with most of these pieces' time, or of that in or out of operators."""
        lines, pieces = (self._lines, (self._thread[which], self._start[which], self._end[which]))
        weights = lines.weigh(*pieces)
        if in_operators is not None and self.knows_operators:
            outside = lines.weigh(*pieces, without=self._list_working_operators())
            weights = weights - outside if in_operators else outside
        elif in_operators is not None:
            weights *= self._list_looping() != in_operators
        return lines.blame(weights, int(self.length[which].sum()) if in_operators is None else None)

    def _measure(self, during: Union, pieces: Ints) -> Ints:
        both = during | self._overhead
        return both.within(self._start[pieces], self._end[pieces]) - self._profiler_ns[pieces]

    def _list_working_operators(self) -> Events:
        """Operators but autograd's, inside which the program's hooks run."""
        ops = self._index.spans("op")
        return ops[~ops.matches(f"{classify.BACKWARD}|AccumulateGrad")]

    def _measure_hooks(self) -> Ints:
        """The time in the backward pass for which the program's own code ran, and no operator."""
        lines, found = self._lines, np.zeros_like(self.length)
        passes, stretches = self._phases[1], lines.stretches
        passes = passes[passes.has_name(labels.BACKWARD.__eq__)]
        depths = np.array(list(map(len, lines.frames)))
        around = passes.on_threads.find_innermost(
            stretches.thread, stretches.end - stretches.length // 2
        )
        callers = look_up(depths, lines.find_caller(passes), depths.max())
        hooks = stretches[depths[stretches.name] > look_up(callers, around, depths.max())]
        ops = self._list_working_operators()
        for thread, own in split_by(self._thread) if len(hooks) else ():
            working = ops[ops.thread == thread]
            both = _unite(working, hooks[hooks.thread == thread])
            found[own] = self._measure(both, own) - self._measure(working.unite(), own)
        return np.asarray(found)

    def _list_looping(self) -> Mask:
        """The stacks of the lines that were seen running Python in most of their samples."""
        lines = self._lines
        ns = sum_by(lines.stretches.name, lines.stretches.length, len(lines.frames))
        is_seen = np.array([callee in (IN_PYTHON, HELD_UP) for callee in lines.callees], dtype=bool)
        is_looping = 2 * lines.add_by_line(ns * is_seen) > lines.add_by_line(ns)
        return look_up(is_looping.astype(np.int8), lines.nearest, 0) > 0

    def _measure_looping(self) -> Ints:
        stretches, found = self._lines.stretches, np.zeros_like(self.length)
        loops = stretches[self._list_looping()[stretches.name]]
        for thread, own in split_by(self._thread):
            found[own] = self._measure(loops[loops.thread == thread].unite(), own)
        return np.asarray(found)

    def is_in(self, *phases: str) -> Mask:
        return np.array([name in phases for name in self.names], dtype=bool)[self.phase]

    def sum_by_phase(self, ns: Ints) -> Counter[str]:
        sums = sum_by(self.phase, ns, len(self.names)).tolist()
        return +Counter(dict(zip(self.names, sums, strict=True)))

    def split(self, which: Ints | slice = slice(None)) -> Counter[str]:
        """Parts that add up to the time of these pieces."""
        parts = Counter({COMMUNICATION: int(self.waiting[which].sum())})
        parts[Cause.PROFILER.value] = int(self._profiler_ns[which].sum())
        sums = sum_by(self.phase[which], (self.length - self.waiting)[which], len(self.names))
        parts.update(dict(zip(self.names, sums.tolist(), strict=True)))
        if self.knows_operators:
            working = int(self.in_operators[which][self.phase[which] == 0].sum())
            parts.update(
                dict(zip(_NO_PHASE_PARTS, (working, parts.pop(NO_PHASE) - working), strict=True))
            )
        return +parts

    def split_by_step(self) -> dict[int, dict[str, int]]:
        steps = split_by(self.step) if len(self._steps) else ()
        return {int(self._steps.rows[step]): dict(self.split(pieces)) for step, pieces in steps}

    def _name_pieces(self) -> tuple[list[str], Ints]:
        numbers, phase = {NO_PHASE: 0}, np.zeros(len(self.length), dtype=np.int32)
        for ranges in self._phases:
            own = ranges.map_names(lambda name: numbers.setdefault(name_phase(name), len(numbers)))
            found = look_up(own, ranges.on_threads.find_innermost(self._thread, self._start))
            phase = np.where(found == NONE, phase, found)
        return list(numbers), phase

    def _measure_cover(self) -> tuple[Ints, Ints]:
        """The time in operators or API calls, and the time in none while a collective ran."""
        index, ops = self._index, self._index.spans("op")
        is_collective = ops.matches(classify.COLLECTIVE)
        collectives = drop_unclosed(index.all_spans[index.all_spans.matches(classify.COLLECTIVE)])
        # With a GPU, the thread that called `backward` waits for autograd's.
        is_gradient = ops.matches(classify.GRADIENT_FUNCTION)
        working, waiting = np.zeros_like(self.length), np.zeros_like(self.length)
        for thread, own in split_by(self._thread):
            process = index.threads.find_process(np.array([thread]))
            is_mine = (ops.thread == thread) | is_gradient & (ops.process == process)
            work = [ops[is_mine & ~is_collective], index.calls[index.calls.thread == thread]]
            working[own] = self._measure(_unite(*work), own)
            if len(talk := collectives[collectives.process == process]):
                waiting[own] = self._measure(_unite(*work, talk), own) - working[own]
        return working, np.where(self.is_in(DATA_LOADING), 0, waiting)


def _unite(*some: Events) -> Union:
    return Union(np.concatenate([e.start for e in some]), np.concatenate([e.end for e in some]))


def _find_intervals(index: Index, steps: Events) -> tuple[Ints, Ints, Ints]:
    """Threads, starts and ends: of the steps, or else of the busiest thread's whole time."""
    spans = index.all_spans
    if len(steps):
        return steps.thread, steps.start, steps.end
    events = spans if len(spans) else index.calls
    if not len(events):
        return events.thread, events.start, events.end
    outermost = events.keep_outermost()
    homes = index.find_home(outermost.thread)
    own = outermost[outermost.thread == np.bincount(homes, outermost.length).argmax()]
    if not index.trace.is_continuous:
        whole = own.unite()
        return own.thread[: len(whole.start)], whole.start, whole.end
    first, last = index.trace.extent or (0, 0)
    return homes[:1] if not len(own) else own.thread[:1], np.array([first]), np.array([last])


def find_known_phases(index: Index) -> Events:
    ranges = drop_unclosed(index.spans("range"))
    known = (DATA_LOADING, labels.EVALUATION, *MODEL_PHASES)
    ranges = ranges[ranges.has_name(lambda name: name_phase(name) in known)]
    return ranges[~holds_a_step(ranges, index.steps) | ranges.has_name(known.__contains__)]


def name_phase(name: str) -> str:
    if name.startswith(f"{labels.RECOMPILATION}: "):
        return labels.RECOMPILATION
    if re.search(classify.OPTIMIZER_RANGE, name):
        return labels.OPTIMIZER
    if classify.is_data_loading(name):
        return DATA_LOADING
    own = re.search(
        r"(?i)^\W*(?:\w+\.)?(forward|backward|optimizer)(?:[ _.](?:pass|step))?\W*$", name
    )
    return own[1].lower() if own else stem(name)
