"""What a timeline does not draw. A scrubbed one keeps it in metadata events, which viewers skip."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
import polars as pl

from gpuprof.protocol.journal import Journal
from gpuprof.trace.model import Device, Notice, Trace, conform
from gpuprof.trace.replays import Replay

EVENT = "gpuprof_remainder"
_TABLES = ("waits", "samples", "allocations", "counters", "totals", "messages", "steps")
_ROWS_AT_ONCE = 10_000


class _Facts(msgspec.Struct):
    """Fields of the Trace. Files store them by these names."""

    replays: list[Replay]
    journals: list[Journal]
    devices: dict[int, Device]
    process_ranks: dict[int, int]
    notices: tuple[Notice, ...]
    world_size: int | None
    shift_ns: int
    length_ns: int
    has_sought_steps: bool
    is_continuous: bool
    is_cut_to_steps: bool
    has_start_times: bool
    is_cut_in_time: bool = False


class _Piece(msgspec.Struct):
    facts: _Facts | None = None
    ids: dict[int, int] = {}  # real ones, by the timeline's own
    table: str = ""
    columns: dict[str, list[Any]] = {}


def write_remainder(trace: Trace, real_ids: Mapping[int, int]) -> Iterator[dict[str, Any]]:
    facts = _Facts(*(getattr(trace, name) for name in _Facts.__struct_fields__))
    facts.notices = tuple(replace(own, count=int(own.count)) for own in facts.notices)
    pieces = [_Piece(facts, dict(real_ids))]
    for table in _TABLES:
        frame = getattr(trace, table).fill_nan(None)
        for rows in frame.iter_slices(_ROWS_AT_ONCE):
            pieces.append(
                _Piece(table=table, columns={c.name: c.to_list() for c in rows if c.count()})
            )
    for piece in pieces:
        yield {"ph": "M", "name": EVENT, "pid": 1, "args": msgspec.to_builtins(piece)}


def restore(trace: Trace, arguments: Sequence[bytes]) -> Trace:
    """Given those of each such event. Raises ValueError or one of Polars' if they are damaged."""
    pieces = [msgspec.json.decode(text, type=_Piece) for text in arguments]
    if not (facts := pieces[0].facts):
        raise ValueError("the first piece is missing")
    ids, tables = pieces[0].ids, dict[str, Any]()
    for name, drawn in {**trace.timed_tables, "stacks": trace.stacks}.items():
        tables[name] = drawn.with_columns(pl.col("^[pt]id$").replace(ids))
    for name in _TABLES:
        schema = getattr(trace, name).schema
        stored = (piece.columns for piece in pieces if piece.table == name)
        tables[name] = conform(
            schema, (pl.DataFrame(own, {key: schema[key] for key in own}) for own in stored)
        )
    names = {
        (ids.get(p, p), ids[t]): name
        for (p, t), name in reversed([*trace.thread_names.items()])
        if t in ids
    }
    facts.notices += trace.notices
    return replace(
        trace, **tables, **msgspec.structs.asdict(facts), process_names={}, thread_names=names
    )
