"""From rocprofv3's dispatches, copies and regions to a Trace."""

import re
from collections.abc import Mapping

import polars as pl

from gpuprof.trace import names
from gpuprof.trace.model import (
    ACTIVITIES,
    BLOCK,
    CALLS,
    GRID,
    SPANS,
    Device,
    Name,
    Trace,
    conform,
    schema,
)

_WORK = ("start", "end", "pid", "correlation", "stream")
# A grid counts threads here, and not blocks.
DISPATCHES = schema(*_WORK, "agent", "queue", *GRID, *BLOCK, "registers", "shared_bytes", name=Name)
COPIES = schema(*_WORK, "source_agent", "target_agent", "bytes", name=Name)
REGIONS = schema("start", "end", "pid", "tid", "correlation", name=Name, category=Name)

Gpus = Mapping[int, tuple[int, Device]]  # each one's number, by its agent's id

_DIRECTION = re.compile(r"([HD])(?:OST|EVICE)_TO_([HD])")


def build_trace(
    dispatches: pl.DataFrame,
    copies: pl.DataFrame,
    regions: pl.DataFrame,
    gpus: Gpus,
    host: str | None,
) -> Trace:
    """HSA's calls are left out, since HIP's hold their time already."""
    numbers = {agent: number for agent, (number, _) in gpus.items()}
    has_streams = (dispatches["stream"].fill_null(0) != 0).any()
    kernels = dispatches.with_columns(
        *(
            (pl.col(grid) + pl.col(block) - 1) // pl.col(block)
            for grid, block in zip(GRID, BLOCK, strict=True)
        ),
        name=names.renamed(dispatches["name"], lambda name: name.removesuffix(".kd")),
        kind=pl.lit("kernel"),
        device=pl.col("agent").replace(numbers),
        stream=pl.col("stream" if has_streams else "queue").fill_null(0),
    )
    copies = copies.with_columns(
        name=names.renamed(copies["name"], _name_copy), kind=pl.lit("memcpy")
    )
    is_upload = pl.col("name") == names.name_copy("HtoD")
    copies = copies.with_columns(
        pl.col("stream").fill_null(0),
        device=pl.when(is_upload).then("target_agent").otherwise("source_agent").replace(numbers),
    )
    category, name = pl.col("category").cast(pl.String), pl.col("name").cast(pl.String)
    calls = regions.filter(category.str.starts_with("HIP"))
    ranges = regions.filter(
        category.str.contains("^(MARKER_CORE|RCCL)"), name != "roctxGetThreadId"
    )
    ranges = ranges.with_columns(
        kind=pl.when(pl.col("start") == pl.col("end")).then(pl.lit("mark"))
    )
    known = pl.when(pl.col("correlation") != 0).then("correlation")
    return Trace(
        activities=conform(ACTIVITIES, [kernels, copies]).with_columns(known),
        calls=conform(CALLS, [calls]).with_columns(known),
        spans=conform(SPANS, [ranges]),
        devices=dict(gpus.values()),
        host=host,
        profiler="rocprofv3",
    )


def _name_copy(operation: str) -> str:
    way = _DIRECTION.search(operation)
    return names.name_copy(way and f"{way[1]}to{way[2]}")
