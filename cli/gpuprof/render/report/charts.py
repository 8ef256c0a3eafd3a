"""The numbers behind the report's charts, as percentages that the page only has to place."""

from collections import Counter
from typing import Any

import polars as pl

from gpuprof import units
from gpuprof.analysis.analyze import Analysis
from gpuprof.analysis.picture import COLUMNS, Picture
from gpuprof.analysis.summary import Tables
from gpuprof.render.display import as_rows
from gpuprof.render.short_names import fitted
from gpuprof.wording import counted

Chart = dict[str, Any]

_PARTS = {
    "compute_ns": ("compute", "Compute"),
    "exposed_comm_ns": ("comm", "Exposed communication"),
    "exposed_memory_ns": ("memory", "Exposed copies"),
    "idle_ns": ("idle", "GPU idle"),
}
_HOST_STYLES = ("compute", "comm", "memory", "idle", "call", "module", "range")
_MOST_STEPS, _MOST_MODULES = 120, 15
_LABEL_COLUMNS = 25


def steps(analysis: Analysis) -> Chart | None:
    """Draw the steps of the first process, on its first GPU."""
    every = as_rows(analysis.steps)
    own = [s for s in every if (s["rank"], s["pid"]) == (every[0]["rank"], every[0]["pid"])]
    if not own:
        return None
    shown = [step | (as_rows(step["devices"]) or [{}])[0] for step in own[:_MOST_STEPS]]
    parts = _PARTS if shown[0]["devices"] else _add_phases(shown)
    ticks = _ticks(max(step["duration_ns"] for step in shown), beyond=True)
    label_every = -(-len(shown) // 20)
    bars = [
        {
            "label": step["index"] if position % label_every == 0 else "",
            "parts": [
                (style, 100 * step[key] / ticks[-1], _tip(step, title, key))
                for key, (style, title) in parts.items()
                if step[key]
            ],
        }
        for position, step in enumerate(shown)
    ]
    notes = [f"Rank {own[0]['rank']}."] if len(own) < len(every) else []
    notes += [f"GPU {shown[0]['device']}."] if len(own[0]["devices"]) > 1 else []
    notes += [f"The first {len(shown)} of {len(own):,} steps."] if len(own) > len(shown) else []
    legend = [label for key, label in parts.items() if any(step[key] for step in shown)]
    return {
        "bars": bars,
        "ticks": _placed(ticks, ticks[-1]),
        "legend": legend,
        "note": " ".join(notes),
    }


def _add_phases(shown: list[dict[str, Any]]) -> dict[str, tuple[str, str]]:
    """Gives each step a key for each of the largest phases, and one for the rest."""
    sums = sum((Counter(step["phases"]) for step in shown), Counter[str]())
    names = [name for name, _ in sums.most_common(len(_HOST_STYLES))]
    for step in shown:
        times = {f"phase {name}": step["phases"].get(name, 0) for name in names}
        step |= times | {"rest_ns": step["duration_ns"] - sum(times.values())}
    parts = {f"phase {name}": (_HOST_STYLES[n], name) for n, name in enumerate(names)}
    return parts | {"rest_ns": ("op", "other phases" if names else "Step time")}


def timeline(picture: Picture, *, most_boxes: int) -> Chart | None:
    if not picture.lanes:
        return None
    each = max(most_boxes // len(picture.lanes), min(most_boxes, COLUMNS) // 2)
    lanes, groups = [], set()
    for lane in picture.lanes:
        rows = _coarser(lane.boxes, each).to_dicts()
        labels = fitted([row["name"][:2000] for row in rows], 60)
        boxes = [_box(row, label) for row, label in zip(rows, labels, strict=True)]
        lanes.append(
            {
                "group": "" if lane.group in groups else lane.group,
                "label": lane.label,
                "boxes": boxes,
            }
        )
        groups.add(lane.group)
    title = "The whole trace" if picture.step is None else f"The median step (step {picture.step})"
    ticks = _placed(_ticks(picture.duration_ns, beyond=False), picture.duration_ns)
    return {"title": title, "duration_ns": picture.duration_ns, "lanes": lanes, "ticks": ticks}


def modules(tables: Tables) -> Chart | None:
    if "modules" not in tables:
        return None
    on_gpu = bool(tables["modules"]["gpu_ns"].sum())
    forward, backward = (
        ("forward_gpu_ns", "backward_gpu_ns") if on_gpu else ("total_ns", "backward_ns")
    )
    rows = tables["modules"].select("name", forward=forward, backward=pl.col(backward).fill_null(0))
    rows = rows.with_columns(both=pl.col("forward") + pl.col("backward"))
    top = rows.sort("both", "name", descending=[True, False]).head(_MOST_MODULES).to_dicts()
    return {"rows": top, "longest": top[0]["both"] or 1, "on_gpu": on_gpu}


def _tip(step: dict[str, Any], title: str, key: str) -> str:
    part, whole = units.duration(step[key]), units.duration(step["duration_ns"])
    return f"Step {step['index']} ({whole}). {title}: {part}"


def _box(row: dict[str, Any], label: str) -> Chart:
    width = row["right"] - row["left"]
    others = f" and {counted(row['count'] - 1, 'other')}" if row["count"] > 1 else ""
    return {
        "style": row["style"],
        "left": 100 * row["left"] / COLUMNS,
        "width": 100 * width / COLUMNS,
        "label": label if width >= _LABEL_COLUMNS and not others else "",
        "tip": f"{label}{others}: {units.duration(row['ns'])}",
    }


def _coarser(boxes: pl.DataFrame, most: int) -> pl.DataFrame:
    """Draw neighbours together, if there are too many."""
    if boxes.height <= most:
        return boxes
    width, column = pl.col("right") - pl.col("left"), 2 * COLUMNS / most
    own = pl.when(width >= column).then(pl.int_range(pl.len()))
    return (
        boxes.group_by(column=pl.col("left") // column, own=own)
        .agg(
            pl.col("name", "style").get(pl.col("ns").arg_max()),
            pl.col("left").min(),
            pl.col("ns", "count").sum(),
            right=pl.min_horizontal(pl.col("left").min() + width.sum(), pl.col("right").max()),
        )
        .sort("left")
    )


def _ticks(longest: int, *, beyond: bool) -> list[int]:
    """Round times from zero, up to `longest` or just `beyond` it."""
    steps = (digit * 10**power for power in range(20) for digit in (1, 2, 5))
    step = next(step for step in steps if 6 * step >= longest)
    return list(range(0, max(longest, 1) + (step if beyond else 0), step))


def _placed(ticks: list[int], whole: int) -> list[tuple[float, str]]:
    def label(ns: int) -> str:
        number, _, unit = units.duration(ns).partition(" ")
        return f"{float(number):g} {unit}" if ns else "0"

    return [(100 * tick / max(whole, 1), label(tick)) for tick in ticks]
