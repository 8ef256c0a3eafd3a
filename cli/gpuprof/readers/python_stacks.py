"""The stacks that torch.profiler records, as a span for each call or as operators' arguments."""

import re
from dataclasses import replace
from functools import lru_cache

import polars as pl

from gpuprof.protocol import libraries
from gpuprof.trace.arrays import NONE, Ints, look_up, np
from gpuprof.trace.events import Columns, Events, Threads
from gpuprof.trace.lines import FRAME, is_in_known_package
from gpuprof.trace.model import SPANS, STACKS, Name, Trace, conform
from gpuprof.trace.names import renamed

_DEEPEST = 64


@lru_cache(maxsize=1 << 16)
def _is_own(frame: str) -> bool:
    found = FRAME.fullmatch(frame)
    if not found or libraries.is_installed(found[1]) or "/gpuprof/agent/" in found[1]:
        return False
    return not is_in_known_package(found[1]) and not found[1].startswith("<")


def _name_callee(frame: str) -> str:
    """Empty for what only passes a call on."""
    if found := FRAME.fullmatch(frame):
        is_passing = libraries.is_wrapper(found[3]) or "gpuprof/" in found[1]
        return "" if is_passing else libraries.name_call(found[1], found[3])
    built_in = re.match(r"<built-in (?:function|method) (\w+)", frame)
    return built_in[1] if built_in else ""


def cut_down(frames: list[str]) -> str | None:
    """A stack of the program's own frames, from all of them, the innermost first."""
    own = [position for position, frame in enumerate(frames) if _is_own(frame)]
    if not own:
        return None
    callee = next(filter(None, map(_name_callee, reversed(frames[: own[0]]))), "")
    return "\n".join([callee, *(frames[position] for position in own[:_DEEPEST])])


def _read_call_stack(text: str) -> str | None:
    """A range that the program opens itself has that line's stack, and soon moves on from it."""
    stack = cut_down(text.strip('"').replace("\\\\", "\\").split(";"))
    return None if stack and re.match(r"torch\.(autograd|profiler)\.profiler\.", stack) else stack


def read_call_stacks(operators: pl.DataFrame) -> pl.DataFrame:
    """Each has a `call_stack`, from the inside out."""
    named = operators.drop_nulls(["call_stack", "start", "end"])
    named = named.with_columns(name=renamed(named["call_stack"], _read_call_stack))
    named = named.drop_nulls("name")
    events = Events(Columns(named, Threads()))
    return _flatten(events, events.name, events.names)


def add_traced_stacks(trace: Trace) -> Trace:
    """A span gives only the line where its function starts, so the agent's samples come first."""
    spans = trace.spans.filter(kind="python").drop_nulls("end")
    if spans.is_empty():
        return trace
    calls = Events(Columns(spans, Threads()))
    pauses = _find_pauses(calls) if "pause" not in trace.spans["kind"] else spans.clear()
    sampled = trace.stacks["pid"].unique().implode()
    calls = calls[~calls.series("pid").is_in(sampled).to_numpy()]
    own = calls[calls.has_name(_is_own)]
    order = np.lexsort((-own.end, own.start))
    own = own[order]
    paths: dict[tuple[int, int], int] = {}
    path = [NONE] * (len(own) + 1)
    for row, (parent, name) in enumerate(
        zip(own.on_threads.find_parents().tolist(), own.name.tolist(), strict=True)
    ):
        path[row] = paths.setdefault((path[parent], name), len(paths))
    frames: list[list[str]] = []
    for parent, name in paths:
        outer = frames[parent] if parent != NONE else []
        frames.append(list(dict.fromkeys([calls.names[name], *outer]))[:_DEEPEST])
    callees = _find_callees(calls, own)
    holder = np.append(
        np.arange(len(own)), own.on_threads.find_innermost(callees.thread, callees.start)
    )
    both = Events(calls.table, np.append(own.rows, callees.rows))
    keys, number = np.unique(
        np.array(path)[holder] * len(calls.names) + both.name, return_inverse=True
    )
    texts = [
        "\n".join(
            ["" if _is_own(calls.names[name]) else _name_callee(calls.names[name]), *frames[at]]
        )
        for at, name in zip(
            *(part.tolist() for part in np.divmod(keys, len(calls.names))), strict=True
        )
    ]
    return replace(
        trace,
        stacks=conform(STACKS, [trace.stacks, _flatten(both, number, texts)]),
        spans=conform(SPANS, [trace.spans, pauses]) if pauses.height else trace.spans,
    )


def _find_callees(calls: Events, own: Events) -> Events:
    """The calls of a library that the program's own functions make."""
    named = calls[calls.has_name(lambda name: _is_own(name) or _name_callee(name))]
    is_own = named.has_name(_is_own)
    has_own_parent = look_up(is_own.astype(np.int8), named.on_threads.find_parents(), 0) > 0
    callees = named[~is_own & has_own_parent]
    return callees[callees.start_inside(own)]


def _find_pauses(calls: Events) -> pl.DataFrame:
    def name_pause(frame: str) -> str | None:
        found = FRAME.fullmatch(frame)
        return libraries.list_pauses(found[1]).get(found[3]) if found else None

    pauses = calls.table.frame[calls[calls.has_name(name_pause)].keep_outermost().rows]
    return pauses.with_columns(name=renamed(pauses["name"], name_pause), kind=pl.lit("pause"))


def _flatten(nested: Events, stack: Ints, texts: list[str]) -> pl.DataFrame:
    """At each time, the stack of the innermost."""
    frames = []
    for track in nested.on_threads.tracks.values():
        cuts = np.unique(np.append(track.start, track.end))
        inner = track.find_innermost(cuts[:-1])
        number = look_up(stack, inner)
        firsts = np.flatnonzero(np.diff(number, prepend=NONE - 1))
        ends, is_known = cuts[np.append(firsts[1:], len(cuts) - 1)], number[firsts] != NONE
        places = {key: nested[inner[firsts][is_known]].series(key) for key in ("pid", "tid")}
        times = {"start": cuts[firsts][is_known], "end": ends[: len(firsts)][is_known]}
        frames.append(pl.DataFrame(places | times | {"name": number[firsts][is_known]}))
    names = pl.Series(texts, dtype=Name)
    return conform(
        STACKS, [frame.with_columns(name=names.gather(frame["name"])) for frame in frames]
    )
