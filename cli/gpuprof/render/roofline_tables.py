"""How a roofline's rows are shown."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict

from gpuprof import units
from gpuprof.render import display
from gpuprof.render.display import Column, Table
from gpuprof.roofline.rows import Row
from gpuprof.trace.names import shorten_shapes

_PLACE = (
    Column("bound", "Bound", str),
    Column("share", "Of peak", str),
    Column("recoverable_ns", "To gain", units.duration),
)
_FLOP_RATE = Column("flops_per_s", "Compute", units.flop_rate, spare=1)
_BANDWIDTH = Column("bytes_per_s", "Bandwidth", units.bandwidth, spare=1)
_INTENSITY = Column("intensity", "FLOP/B", units.reading, spare=4)


def tabulate_operators(rows: Sequence[Row]) -> Table:
    columns = [
        *(Column("name", "Operator"), Column("inputs", "Shapes")),
        Column("precision", "Type", str, spare=2),
        Column("calls", "Calls", units.count, spare=2),
        Column("time_ns", "GPU" if any(row.gpu_ns for row in rows) else "Host", units.duration),
        Column("flops", "FLOPs", units.flops, spare=3),
        Column("bytes", "Bytes", units.size, spare=3),
        *(_FLOP_RATE, _BANDWIDTH, _INTENSITY, *_PLACE),
    ]
    return Table("Operators against their limits", columns, list(map(_flatten, rows)), _note(rows))


def tabulate_kernels(rows: Sequence[Row]) -> Table:
    columns = [
        *(Column("name", "Kernel"), display.CALLS, Column("gpu_ns", "GPU", units.duration)),
        Column("sm_percent", "SM", units.percent),
        Column("memory_percent", "Memory", units.percent),
        Column("dram_percent", "DRAM", units.percent, spare=2),
        Column("tensor_percent", "Tensor", units.percent, spare=3),
        *(_FLOP_RATE, _BANDWIDTH, Column("intensity", "FLOP/B", units.reading, spare=2), *_PLACE),
    ]
    return Table("Kernels against their limits", columns, list(map(_flatten, rows)), _note(rows))


def tabulate_warps(rows: Sequence[Row]) -> Table:
    columns = [
        Column("name", "Kernel"),
        Column("achieved_occupancy_percent", "Occupancy", units.percent),
        Column("theoretical_occupancy_percent", "Possible", units.percent),
        Column("occupancy_limiter", "Limited by", str),
        Column("waves", "Waves", units.reading, spare=1),
        Column("main_stalls", "Main stalls"),
    ]
    return Table("Occupancy and stalls", columns, list(map(_flatten, rows)))


def _flatten(row: Row) -> dict[str, Any]:
    stalls = row.counters.stalls[:2] if row.counters else []
    percent, marks = row.percent_of_peak, "+" * row.bytes_at_least + "?" * bool(row.doubt)
    return (
        (asdict(row.counters) if row.counters else {})
        | asdict(row)
        | {
            "flops": row.flops or None,
            "inputs": shorten_shapes(row.shapes),
            "share": None if percent is None else units.percent(percent) + marks,
            "main_stalls": ", ".join(f"{stall.reason} {stall.share:.0%}" for stall in stalls),
        }
    )


def _note(rows: Sequence[Row]) -> list[str]:
    doubts = dict.fromkeys(row.doubt for row in rows if row.doubt)
    notes = [f"A ? marks a figure {doubt}." for doubt in doubts]
    if any(row.bytes_at_least for row in rows):
        notes.append(
            "For Inductor's kernels (+), bytes and rates are at least these, and the gain at most: "
            "the trace does not say which arguments are both read and written."
        )
    return notes
