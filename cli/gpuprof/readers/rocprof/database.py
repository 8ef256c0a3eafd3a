"""rocprofv3's rocpd database. Nothing here reads its environment or command line."""

import re
from contextlib import suppress

import msgspec
import polars as pl

from gpuprof.readers import limits
from gpuprof.readers.rocprof.tables import COPIES, DISPATCHES, REGIONS, build_trace
from gpuprof.readers.source import ForeignFormatError, Source
from gpuprof.readers.sqlite.database import MAGIC, Database, Strings, decode_names, open_database
from gpuprof.system import memory
from gpuprof.system.lenient import Count
from gpuprof.trace import names
from gpuprof.trace.model import BLOCK, GRID, Device, Part, Trace, conform

_MEMORY_PER_ROW = 300
_SHARED = {"start": "start", "end": "end", "pid": "pid", "event": "event_id"}


class _Extra(msgspec.Struct):
    message: str | None = None  # of a ROCTx range


def recognises(source: Source) -> bool:
    return (
        source.head.startswith(MAGIC) and b"rocpd_" in source.head and b"CUPTI_" not in source.head
    )


def read(source: Source, parts: Part) -> Trace:
    with source.plain_file() as path, open_database(path, source) as database:
        # Each process has its own tables, whose names end alike.
        endings = [
            m[1]
            for name in sorted(database.tables)
            if (m := re.fullmatch(r"rocpd_event(\w*)", name))
        ]
        if not endings:
            raise ForeignFormatError(
                source,
                "is a database of ROCm's, but not one of rocprofv3's. Profile with `rocprofv3 "
                "--runtime-trace`.",
            )
        rows = sum(database.count_rows(f"rocpd_event{ending}") for ending in endings)
        memory.require_room(_MEMORY_PER_ROW * rows, source.name, limits.advise_on_size(Part(0)))
        parts_of = zip(*(_read_process(database, ending) for ending in endings), strict=True)
        dispatches, copies, regions = map(conform, (DISPATCHES, COPIES, REGIONS), parts_of)
        agents = database.rows(
            f"rocpd_info_agent{endings[0]}",
            "type = 'GPU'",
            id=Count,
            type_index=Count,
            product_name=str,
        )
        gpus = {
            id_: (number, Device(name or ""))
            for id_, number, name in agents
            if None not in (id_, number)
        }
        hosts = database.rows(f"rocpd_info_node{endings[0]}", hostname=str)
        return build_trace(dispatches, copies, regions, gpus, hosts[0][0] if hosts else None)


def _read_process(database: Database, ending: str) -> list[pl.DataFrame]:
    strings = Strings(database, f"rocpd_string{ending}", "id", "string")
    symbols = Strings(database, f"rocpd_info_kernel_symbol{ending}", "id", "display_name")
    # A launch and its work share a `stack_id`.
    columns = {"event": "id", "correlation": "stack_id", "category": "category_id"}
    events = database.frame(f"rocpd_event{ending}", columns, {"extra": "extdata"}).unique("event")

    def read_table(table: str, **columns: str) -> pl.DataFrame:
        frame = database.frame(f"rocpd_{table}{ending}", _SHARED | columns)
        for column, listed in (("pid", "process"), ("tid", "thread")):
            ids = database.rows(f"rocpd_info_{listed}{ending}", "1", id=Count, **{column: Count})
            frame = frame.with_columns(
                pl.col(f"^{column}$").replace(dict(own for own in ids if None not in own))
            )
        return frame.join(events, on="event", how="left", maintain_order="left")

    sizes = {
        own: f"{given}_size_{own[-1]}"
        for three, given in ((GRID, "grid"), (BLOCK, "workgroup"))
        for own in three
    }
    dispatches = read_table(
        "kernel_dispatch",
        name="kernel_id",
        agent="agent_id",
        queue="queue_id",
        stream="stream_id",
        shared_bytes="group_segment_size",
        **sizes,
    )
    copies = read_table(
        "memory_copy",
        name="name_id",
        source_agent="src_agent_id",
        target_agent="dst_agent_id",
        stream="stream_id",
        bytes="size",
    )
    regions = read_table("region", name="name_id", tid="tid")
    messages = names.renamed(decode_names(regions["extra"].fill_null(b"")), _find_message)
    return [
        dispatches.with_columns(name=symbols.names(dispatches["name"])),
        copies.with_columns(name=strings.names(copies["name"])),
        regions.with_columns(
            name=messages.fill_null(strings.names(regions["name"])),
            category=strings.names(regions["category"]),
        ),
    ]


def _find_message(extra: str) -> str | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(extra, type=_Extra).message
    return None
