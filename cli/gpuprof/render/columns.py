"""The title and columns of each table of a summary."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from gpuprof import units
from gpuprof.render import display
from gpuprof.render.display import CALLS, NAME, SELF, TOTAL, Column, count, duration

_TIMES = (
    *(duration("mean_ns", "Mean", spare=1), duration("min_ns", "Min", spare=4)),
    *(duration("max_ns", "Max", spare=3), duration("median_ns", "Median", spare=5)),
    duration("stddev_ns", "Stddev", spare=6),
)
_FLAT = (NAME, Column("percent", "Time", units.percent), TOTAL, CALLS, *_TIMES)
TRANSFERS = (NAME, TOTAL, CALLS, display.BYTES, display.BANDWIDTH)
_SELF_SHARE = Column("percent", "Self %", units.percent)
_GPU = duration("gpu_ns", "GPU", hides_zeros=True)
_NESTED = (
    *(NAME, Column("class", "Class", spare=2), Column("shapes", "Shapes"), _SELF_SHARE),
    *(SELF, TOTAL, duration("backward_ns", "Backward"), CALLS),
    *(duration("self_gpu_ns", "Self GPU", spare=1, hides_zeros=True), _GPU),
    duration("backward_gpu_ns", "GPU bwd", spare=1, hides_zeros=True),
    *(count("gpu_calls", "GPU calls", spare=2, hides_zeros=True), *_TIMES),
)
_BUS = Column("bus_bytes_per_s", "Bus bandwidth", units.bandwidth)
_LINES = (
    *(Column("name", "Line"), Column("function", "Function"), _SELF_SHARE, SELF, TOTAL),
    *(duration("self_gpu_ns", "Self GPU", hides_zeros=True), _GPU),
    count("gpu_calls", "GPU calls", spare=1, hides_zeros=True),
)
_COLLECTIVES = (
    *(Column("name", "Kind"), Column("bytes", "Size", units.size)),
    *(Column("rank_bytes", "Per rank", units.size), Column("group", "Ranks", str), CALLS, TOTAL),
    *(duration("wait_ns", "Waiting"), duration("mean_ns", "Mean", spare=1)),
    *(Column("bytes_per_s", "Size/time", units.bandwidth, spare=2), _BUS),
    Column("best_bus_bytes_per_s", "At best", units.bandwidth, spare=1),
)
_COUNTERS = (
    *(Column("kernel", "Kernel"), Column("name", "Counter"), CALLS),
    *(Column("mean", "Mean", units.reading), Column("min", "Min", units.reading, spare=2)),
    *(Column("max", "Max", units.reading, spare=1), Column("unit", "Unit")),
)
_RANKS = (
    *(display.RANK, Column("name", "File")),
    *(count("gpu_calls", "GPU calls", spare=1, hides_zeros=True), _GPU),
    count("api_calls", "API calls", spare=2, hides_zeros=True),
    *(duration("api_ns", "API", hides_zeros=True), count("steps", "Steps", hides_zeros=True)),
    duration("steps_ns", "In steps", hides_zeros=True),
)
_LAUNCHES = (
    *(NAME, display.START, duration("duration_ns", "Duration"), Column("rank", "Rank", str)),
    *(Column("device", "GPU", str), Column("stream", "Stream", str), Column("grid", "Grid", str)),
    *(Column("operator", "Operator"), Column("shapes", "Shapes"), Column("line", "Line")),
    *(Column("step", "Step", str, spare=1), Column("module", "Module", spare=3)),
)
_ON_GPU = tuple(
    duration(f"gpu_{key}_ns", f"GPU {key}", spare=spare)
    for key, spare in (("mean", 0), ("min", 2), ("max", 1))
)
_LAYOUTS: dict[str, tuple[str, Sequence[Column]]] = {
    "gpu": ("GPU activities", _FLAT),
    "api": ("API calls", _FLAT),
    "ops": ("Operators", _NESTED),
    "modules": ("Modules", _NESTED),
    "ranges": ("Ranges", _NESTED),
    "lines": ("Lines of the program's own code", _LINES),
    "unified": ("Unified memory", TRANSFERS),
    "collectives": ("Collectives", _COLLECTIVES),
    "counters": ("Hardware counters", _COUNTERS),
    "ranks": ("Ranks", _RANKS),
    "launches": ("Launches", _LAUNCHES),
}


def choose_layout(name: str, rows: pl.DataFrame) -> tuple[str, Sequence[Column]]:
    title, columns = _LAYOUTS.get(name, (name.capitalize(), _FLAT))
    if columns is _NESTED and rows["self_ns"].has_nulls():  # a log has no nesting
        return title, _FLAT
    if "gpu_mean_ns" in rows and rows["gpu_mean_ns"].count():
        return title, [*(column for column in columns if column not in _TIMES), *_ON_GPU]
    if columns is _LAUNCHES:
        alike = [key for key in ("rank", "device") if rows[key].n_unique() == 1]
        return title, [column for column in columns if column.key not in alike]
    if columns is _COLLECTIVES and not _knows_all_waits(rows):
        return title, [replace(c, heading="Bus, at least") if c is _BUS else c for c in columns]
    return title, columns


def _knows_all_waits(rows: pl.DataFrame) -> bool:
    is_whole = pl.col("wait_ns").is_not_null() & (pl.col("ranks_seen") >= pl.col("group_size"))
    is_whole &= ~pl.col("group_assumed") | (pl.col("group_size") <= 2)
    return bool(rows.select(is_whole.fill_null(False).all()).item())
