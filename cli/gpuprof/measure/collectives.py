"""Each collective's kind and size, and the time that it would take if no rank had to wait."""

import re

import polars as pl

from gpuprof.trace import classify, families
from gpuprof.trace.arrays import NONE, Ints, look_up, np, to_series
from gpuprof.trace.events import Events, drop_unclosed
from gpuprof.trace.index import Index
from gpuprof.trace.model import Trace
from gpuprof.trace.spelling import base_name
from gpuprof.trace.tracks import Layer

ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER = "all-reduce", "all-gather", "reduce-scatter"
ALL_TO_ALL, SEND_RECEIVE, GATHER, SCATTER = "all-to-all", "send/receive", "gather", "scatter"
_PARTED = [ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, GATHER, SCATTER]  # with a part for each rank

# `row` is of the GPU's work, or in a trace without any, of the spans. Each process or GPU is a
# `member`, with or without a rank.
_CALLS = pl.Schema(
    dict.fromkeys(("row", "member", "start", "end", "bytes", "own_bytes", "group_size"), pl.Int64)
    | dict.fromkeys(("kind", "group", "kernel"), pl.String)
    | {"link_bytes": pl.Int64, "are_uneven": pl.Boolean}
)
# The first match wins, in lower case and without underscores.
_KINDS = {
    ALL_REDUCE: r"allreduce|crossdevicereduce",
    ALL_GATHER: r"allgather",
    REDUCE_SCATTER: r"reducescatter",
    ALL_TO_ALL: r"all(to|2)all",
    SEND_RECEIVE: r"send|recv",
    **{kind: kind for kind in ("broadcast", "barrier", "reduce", GATHER, SCATTER)},
}
_FACTS = ("name", "bytes", "own_bytes", "link_bytes", "are_uneven", "group_size", "group")
_MOST_RANKS = 1 << 30


def has_collectives(trace: Trace) -> bool:
    """A quick look, before anything is indexed."""
    names = trace.activities["name"].unique().drop_nulls()
    if names.is_empty():
        return any(re.search(classify.COLLECTIVE, n or "") for n in trace.spans["name"].unique())
    families.learn_kernels(names)
    return any(families.classify_kernel(name) == families.COMMUNICATION for name in names)


def list_collectives(index: Index) -> pl.DataFrame:
    """Kernels, or gloo's spans in a trace that has no GPU work."""
    trace, work, spans = index.trace, index.work, index.all_spans
    events: Events
    if len(work):
        events = work = work[index.has_family(work, families.COMMUNICATION)]
        moments, correlation = (work.thread, work.launch_start), work.series("correlation")
        places = pl.DataFrame({"process": work.process, "device": work.column("device")})
    else:
        events = drop_unclosed(spans[spans.matches(classify.COLLECTIVE)])
        moments = events.thread, events.start
        correlation = pl.Series(dtype=pl.Int64).clear(len(events))
        places = pl.DataFrame({"process": events.process})
    if not len(events):
        return _CALLS.to_frame()
    # torch's own record is the fullest, whether on the kernel or around its launch.
    messages = trace.messages.with_columns(pl.col("start", "end") - trace.shift_ns)
    messages = pl.concat([_join_batches(messages, index, moments), messages], how="diagonal")
    on_kernels = messages["correlation"].is_not_null()
    # The record of a batch as a whole has no size.
    numbered = {
        c: n
        for n, (c, size) in enumerate(messages.select("correlation", "bytes").rows())
        if size != 0
    }
    found = np.array([NONE if c is None else numbered.get(c, NONE) for c in correlation])
    hosts = index.wrap(messages)
    for is_full in (True, False):
        own = hosts[(~on_kernels & (messages["bytes"].is_not_null() == is_full)).to_numpy()]
        around = Layer(own.thread, own.start, own.end).find_innermost(*moments)
        found = np.where(found == NONE, look_up(own.rows, around), found)
    named = spans[spans.matches(f"{classify.COLLECTIVE}|^c10d::|^symm_mem::")]
    ranges = named.name_at(named.on_threads.find_innermost(*moments))
    calls = pl.DataFrame([messages[fact].gather(to_series(found)) for fact in _FACTS])
    names = list(zip(calls["name"], ranges, events.name_at(np.arange(len(events))), strict=True))
    kinds = {own: _find_kind(*own) for own in set(names)}
    calls = calls.with_columns(
        start=events.start,
        end=events.end,
        kind=pl.Series([kinds[own] for own in names]),
        kernel=pl.Series([own[-1] for own in names]),
        member=places.to_struct().rank("dense"),
        row=events.rows,
    )
    return calls.select(_CALLS.names()).cast(_CALLS).with_columns(bytes=_find_whole_size(trace))


def _join_batches(messages: pl.DataFrame, index: Index, moments: tuple[Ints, Ints]) -> pl.DataFrame:
    """Sends and receives that launch nothing wait for their thread's next kernel, which carries
    them all. As for any other call, its size is that of the busier direction."""
    direct = messages.filter(
        pl.col("name").is_in(["send", "recv"]), pl.col("correlation").is_null()
    )
    spans = index.wrap(direct)
    launches = pl.DataFrame({"thread": moments[0], "launch": moments[1]}).sort("launch")
    sent, received = (pl.col("bytes").filter(name=name).sum() for name in ("send", "recv"))
    return (
        direct.with_columns(thread=pl.Series(spans.thread, dtype=launches["thread"].dtype))
        .sort("start")
        .join_asof(
            launches,
            left_on="start",
            right_on="launch",
            by="thread",
            strategy="forward",
            check_sortedness=False,
        )
        .filter(pl.col("launch") >= pl.col("end"))
        .group_by("pid", "tid", start="launch")
        .agg(pl.col("name", "group", "group_size").first(), bytes=pl.max_horizontal(sent, received))
        .with_columns(end=pl.col("start") + 1)
    )


def place_in_job(index: Index, rank: int | None, position: int) -> pl.DataFrame:
    """A trace's collectives, with what pairs them with other traces'."""
    epoch = index.trace.epoch_ns
    facts = {"rank": rank, "epoch_ns": epoch, "file": position if epoch is None else None}
    return index.once(list_collectives).with_columns(
        pl.col("member") + (position if rank is None else rank) % _MOST_RANKS * _MOST_RANKS,
        **{name: pl.lit(value, dtype=pl.Int64) for name, value in facts.items()},
    )


def _find_kind(*names: str | None) -> str:
    """The kind that the first telling name gives. The last name is the kernel's."""
    plain = [re.sub(r"[_ ]", "", name.lower().partition("(")[0]) for name in names if name]
    kinds = (kind for name in plain for kind, signs in _KINDS.items() if re.search(signs, name))
    return next(kinds, None) or base_name(names[-1] or "")


def find_sure_group_size() -> pl.Expr:
    """Without a group, the size is the job's, and any two or more of its ranks may be the group."""
    size = pl.col("group_size")
    return pl.when(pl.col("group").is_not_null() | (size <= 2)).then(size)


def _find_whole_size(trace: Trace) -> pl.Expr:
    """NCCL's payloads give one rank's part, and torch's spans their input."""
    parted = _PARTED if trace.profiler == "nsys" else [ALL_GATHER, GATHER]
    parts = (
        pl.when(pl.col("kind").is_in(parted))
        .then(find_sure_group_size().clip(0, 1 << 20))
        .otherwise(1)
    )
    return pl.coalesce(
        "bytes", (pl.col("own_bytes").cast(pl.Float64) * parts).cast(pl.Int64, strict=False)
    )


def find_bus_factor(kind: pl.Expr, ranks: pl.Expr) -> pl.Expr:
    """As in nccl-tests: what each link carries for a byte of the buffer, whatever the group."""
    others = 1 - 1 / ranks.replace(0, None)
    return (
        pl.when(kind == ALL_REDUCE)
        .then(2 * others)
        .when(kind.is_in(_PARTED))
        .then(others)
        .otherwise(1.0)
    )
