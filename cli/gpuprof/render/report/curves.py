"""The numbers behind the report's charts of memory and of slow steps."""

from typing import Any

from gpuprof import units
from gpuprof.analysis.analyze import Analysis
from gpuprof.memory import Memory
from gpuprof.render import memory as memory_text

_MOST_DEVICES, _MOST_HOLDERS = 4, 10
_STYLES = ("idle", "comm", "memory", "call")


def draw_memory(found: Memory) -> list[dict[str, Any]]:
    """Draw the devices that hold the most memory."""
    charts = []
    for device in sorted(found.devices, key=lambda own: -own.peak_bytes)[:_MOST_DEVICES]:
        if not device.peak_bytes:
            continue
        length, points, level = device.history[-1][0] or 1, [], 100.0
        for time, size in device.history:
            x = 100 * time / length
            points += [(x, level), (x, level := 100 - 100 * max(size, 0) / device.peak_bytes)]
        charts.append(
            {
                "title": memory_text.name_device(device, found),
                "points": " ".join(
                    f"{x:.2f},{y:.1f}" for x, y in [*points, (100, level), (100, 100)]
                ),
                "ticks": [
                    (share, units.size(device.peak_bytes * share / 100)) for share in (0, 50, 100)
                ],
                "length": units.duration(length),
                "facts": list(memory_text.list_facts(device)),
                "tables": list(memory_text.list_tables(device, _MOST_HOLDERS)),
            }
        )
    return charts


def draw_slow_steps(analysis: Analysis) -> list[dict[str, Any]]:
    """Each as a typical step, and what it holds besides."""
    longest = max((step.duration_ns for step in analysis.slow_steps), default=1)
    bars = []
    for step in analysis.slow_steps:
        parts = [("compute", "a typical step", step.typical_ns)]
        parts += [
            (style, part.name, part.ns) for style, part in zip(_STYLES, step.extra, strict=False)
        ]
        parts += [("op", "the rest", step.duration_ns - sum(ns for *_, ns in parts))]
        parts = [(style, f"{name} {units.duration(ns)}", ns) for style, name, ns in parts if ns > 0]
        rank = f", rank {step.rank}" if len(analysis.ranks) > 1 else ""
        bars.append(
            {
                "name": f"Step {step.index}{rank}",
                "duration_ns": step.duration_ns,
                "parts": [(style, title, 100 * ns / longest) for style, title, ns in parts],
                "legend": [(style, title) for style, title, _ in parts],
                "source": str(step.source) if step.source else "",
            }
        )
    return bars
