"""The roofline's chart: roofs and points on logarithmic axes, placed for an SVG of fixed size."""

from collections.abc import Callable
from math import ceil, floor, log10, sqrt
from typing import Any

from gpuprof import units
from gpuprof.roofline.result import Roofline
from gpuprof.roofline.rows import Row
from gpuprof.trace.names import shorten_shapes

_LEFT, _RIGHT, _TOP, _BOTTOM = 90, 985, 20, 330
_STYLES = {"compute": "compute", "memory": "memory", "latency": "idle", None: "op"}


def draw(roofline: Roofline) -> dict[str, Any] | None:
    """Draw the GPU of the longest row. Work without FLOPs has no place on the chart."""
    rows = [row for row in roofline.rows if row.intensity and row.flops_per_s]
    if not rows:
        return None
    longest = max(rows, key=lambda row: row.time_ns)
    rows = sorted((row for row in rows if row.gpu == longest.gpu), key=lambda row: -row.time_ns)
    bandwidth = longest.peak_bytes_per_s
    # ncu's peaks follow each kernel's clock, so a roof is that of its longest kernel.
    peaks = {r.precision or "": r.peak_flops_per_s for r in reversed(rows) if r.peak_flops_per_s}
    peaks = peaks if bandwidth else {}
    ridges = [peak / (bandwidth or 1) for peak in peaks.values()]
    across = _span([*(row.intensity or 1 for row in rows), *ridges])
    up = _span([*(row.flops_per_s or 1 for row in rows), *peaks.values()])
    x, y = _scale(across, _LEFT, _RIGHT), _scale(up, _BOTTOM, _TOP)
    start = max(10.0 ** across[0], 10.0 ** up[0] / (bandwidth or 1))
    names: dict[float, list[str]] = {}
    for precision, peak in peaks.items():
        names.setdefault(peak, []).append(precision)
    roofs = [
        {
            "points": f"{x(start)},{y(start * bandwidth)} {x(peak / bandwidth)},{y(peak)} "
            f"{_RIGHT},{y(peak)}",
            "y": y(peak),
            "label": f"{', '.join(own)} {units.flop_rate(peak)}",
        }
        for peak, own in names.items()
        if bandwidth
    ]
    points = [
        {
            "x": x(row.intensity or 1),
            "y": y(row.flops_per_s or 1),
            "radius": round(3 + 9 * sqrt(row.time_ns / longest.time_ns), 1),
            "style": _STYLES[row.bound],
            "tip": _describe(row),
        }
        for row in rows
    ]
    slope = f" The slope is {units.bandwidth(bandwidth)}." if roofs and bandwidth else ""
    doubts = "".join(f" Some are {d}." for d in dict.fromkeys(r.doubt for r in rows if r.doubt))
    return {
        "gpu": longest.gpu,
        "box": (_LEFT, _RIGHT, _TOP, _BOTTOM),
        "roofs": roofs,
        "points": points,
        "across": [(x(10.0**n), f"{10.0**n:g}") for n in range(across[0], across[1] + 1)],
        "up": [(y(10.0**n), _label(10.0**n)) for n in range(up[0], up[1] + 1)],
        "legend": [
            (_STYLES[b], f"{b}-bound") for b in _STYLES if b and any(r.bound == b for r in rows)
        ],
        "note": f"Larger points take longer. Work without FLOPs is left out.{slope}{doubts}",
    }


def _span(values: list[float]) -> tuple[int, int]:
    """In powers of ten."""
    return floor(log10(min(values)) - 0.2), ceil(log10(max(values)) + 0.1)


def _scale(powers: tuple[int, int], first: int, last: int) -> Callable[[float], float]:
    least, most = powers
    return lambda value: round(first + (last - first) * (log10(value) - least) / (most - least), 1)


def _label(rate: float) -> str:
    number, _, unit = units.flop_rate(rate).partition(" ")
    return f"{float(number):g} {unit}"


def _describe(row: Row) -> str:
    share = "" if row.percent_of_peak is None else f", {row.percent_of_peak:.0f}% of its limit"
    return (
        f"{row.name[:200]} {shorten_shapes(row.shapes)[:200]}: {units.duration(row.time_ns)}, "
        f"{units.flop_rate(row.flops_per_s or 0)}{share}"
    )
