"""A critical path as pieces with names: what each was, and whose operator, module and line."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import polars as pl

from gpuprof.measure.host_activity import Pieces
from gpuprof.replay.graph import Kind
from gpuprof.replay.program import Program
from gpuprof.replay.replayer import Path, Replayer
from gpuprof.trace.arrays import NONE, Ints, Mask, look_up, np, split_by
from gpuprof.trace.backward import BackwardCosts
from gpuprof.trace.families import FAMILIES, IN_GRAPHS
from gpuprof.trace.index import Index
from gpuprof.trace.lines import Lines

PartKind = Literal["kernel", "communication", "copy", "data", "host", "latency", "unexplained"]
Label = tuple[str, PartKind]

DATA_LOADING: Label = ("data loading", "data")
_UNEXPLAINED: Label = ("unexplained delay", "unexplained")
_BY_KIND: dict[int, Label] = {
    Kind.DATA: DATA_LOADING,
    Kind.CALL: ("API calls", "host"),
    Kind.COPY: ("copies", "copy"),
    Kind.STAGING: ("staging pageable copies", "copy"),
    Kind.MEMSET: ("memsets", "copy"),
    Kind.COMMUNICATION: ("communication", "communication"),
    Kind.LAUNCH: ("launch latency", "latency"),
    **dict.fromkeys((Kind.STREAM, Kind.IN_GRAPH, Kind.EVENT), ("between kernels", "latency")),
}
_KERNEL_NAMES = ["CUDA graphs" if f == IN_GRAPHS else f"{f} kernels" for f in FAMILIES]
_WAKING: Label = ("waking after a wait", "latency")


@dataclass(frozen=True)
class Places:
    """Where on the host each piece of a path was, or was launched from."""

    index: Index
    thread: Ints
    time: Ints

    def name_spans(self, kind: str) -> list[str | None]:
        return self.index.all_spans.name_at(self.index.find_span(kind, self.thread, self.time))

    def move_forward(self) -> "Places":
        """From the backward pass to the forward operators that it is the gradient of."""
        costs = BackwardCosts(self.index)
        function = costs.functions.on_threads.find_innermost(self.thread, self.time)
        thread, time = (
            np.where(function == NONE, own, look_up(forward, function))
            for own, forward in ((self.thread, costs.thread), (self.time, costs.time))
        )
        return Places(self.index, thread, time)


def _name_modules(places: Places) -> list[str | None]:
    has_modules = len(places.index.spans("module"))
    return (places.move_forward() if has_modules else places).name_spans("module")


def _name_lines(places: Places) -> list[str | None]:
    lines = places.index.once(Lines)
    names = [*(f"{source.name} in {source.function}" for source in lines.sources), None]
    return [names[line] for line in lines.find(places.thread, places.time).tolist()]


# The ways to break a path down, beside its parts. Each gives a name, or None, for every moment.
BREAKDOWNS: dict[str, Callable[[Places], list[str | None]]] = {
    "operator": lambda places: places.name_spans("op"),
    "module": _name_modules,
    "line": _name_lines,
}


def name_pieces(job: Replayer, path: Path, *breakdowns: str) -> pl.DataFrame:
    """Each has a `name`, `kind` and `ns`, its `end` in the trace, and the breakdowns."""
    frames = []
    for number, own in split_by(path.program) if len(path.ns) else [(0, path.program)]:
        program = job.programs[number]
        pieces, places = _cut(program, path, own)
        parts = _name_parts(program, path, pieces.interval, places)
        names = [pl.Series(own, BREAKDOWNS[own](places), pl.String) for own in breakdowns]
        frames.append(parts.with_columns(*names, ns=pieces.end - pieces.start, end=pieces.end))
    return pl.concat(frames)


def _cut(program: Program, path: Path, own: Ints) -> tuple[Pieces, Places]:
    """The host's edges are cut wherever a span starts or ends, so that each lies in one."""
    index, edges, edge = program.index, program.edges, path.edge[own]
    source, target = (look_up(nodes, edge, 0) for nodes in (edges.source, edges.target))
    end = program.time[target]
    pieces = Pieces(own, end - path.ns[own], end, np.arange(len(own)))
    is_cut = np.isin(path.kind[own], [Kind.HOST, Kind.DATA])
    spans, stacks = index.all_spans, index.once(Lines).stretches
    borders = np.unique(np.concatenate([spans.start, spans.end, stacks.start, stacks.end]))
    whole, cut = pieces[np.flatnonzero(~is_cut)], pieces[np.flatnonzero(is_cut)]
    pieces = Pieces.join([whole, cut.cut_at_all(borders)])
    pieces = pieces[np.argsort(pieces.interval, kind="stable")]

    position = pieces.state
    thread, time = program.thread[target[position]], pieces.start
    # Where one thread hands over to another, it may not have left its operator yet.
    other = program.thread[source[position]]
    is_other = (other != thread) & (index.find_span("op", thread, time) == NONE)
    thread = np.where(is_other & (index.find_span("op", other, time) != NONE), other, thread)
    work = look_up(edges.work, edge)[position]
    thread = np.where(work == NONE, thread, look_up(index.work.thread, work))
    time = np.where(work == NONE, time, look_up(index.work.launch_start, work))
    return pieces, Places(index, thread, time)


def _name_parts(program: Program, path: Path, position: Ints, places: Places) -> pl.DataFrame:
    index, thread, time = program.index, places.thread, places.time
    outside: Label = ("Python" if len(index.spans("op")) else "host code", "host")
    by_kind = _BY_KIND | {Kind.HOST: outside}
    if program.loading.is_guess:
        by_kind[Kind.DATA] = ("between steps", "data")
    kind = path.kind[position]
    family = look_up(index.families, look_up(program.edges.work, path.edge[position]))
    is_host, is_kernel = kind == Kind.HOST, kind == Kind.KERNEL
    in_operator, in_profiler = (
        index.spans(span).on_threads.covers(thread, time) for span in ("op", "overhead")
    )
    rules: list[tuple[Mask, Label]] = [  # the first that holds gives the name
        (path.is_unexplained[position], _UNEXPLAINED),
        *((is_kernel & (family == n), (name, "kernel")) for n, name in enumerate(_KERNEL_NAMES)),
        (is_host & in_profiler, ("profiler overhead", "host")),
        (is_host & in_operator, ("operators", "host")),
        *((kind == own, by_kind.get(own, _WAKING)) for own in Kind),
    ]
    parts = pl.DataFrame([part for _, part in rules], schema=["name", "kind"], orient="row")
    return parts.select(pl.all().gather(np.argmax([holds for holds, _ in rules], axis=0)))
