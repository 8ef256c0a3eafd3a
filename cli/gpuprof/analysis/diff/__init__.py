"""Did a change help, and where?"""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from gpuprof.analysis.diff import matching
from gpuprof.analysis.diff.counters import CounterChange, compare_replays
from gpuprof.analysis.diff.gate import Gate, apply_limit, compare_counts, find_status
from gpuprof.analysis.diff.matching import Change
from gpuprof.analysis.diff.measures import IDLE_ROWS, Measure
from gpuprof.analysis.diff.noise import RUN_NOISE, find_mean
from gpuprof.analysis.diff.side import Side, SideFacts
from gpuprof.analysis.diff.typical import estimate_typical
from gpuprof.analysis.diff.verdict import (
    JudgedChange,
    Judgement,
    TimeChange,
    Verdict,
    judge,
    measure_change,
    subtract,
)
from gpuprof.trace.families import IN_GRAPHS
from gpuprof.trace.replays import Replay
from gpuprof.wording import counted

TABLES = ("breakdown", "kernels", "families", "operators", "modules")

_NOTICEABLE_PERCENT = 5
_ONE_RUN = (
    f"With one run on a side, runs are taken to differ by {RUN_NOISE:.0%}. To tell a smaller "
    "change, give several runs a side (a folder or a glob), or use `gpuprof bench`."
)
_NOT_TIMED = (
    "A baseline of `gpuprof bench` has steps without a profiler, and the other side has none. Keep "
    "a profile's .run.json beside it."
)
_KERNEL_NOISE = 0.02  # between runs, from clocks and temperature
_CUT_SHORT = {"cut-short", "unreadable", "invalid", "zeros", "lost-tables", "trailing-bytes"}
_LOST_WORK = {"lost-launches", "records-lost"}


class MainCause(msgspec.Struct, frozen=True):
    name: str
    change_ns: float

    @property
    def idle_cause(self) -> str | None:
        """If it is a part of the GPU's idle time."""
        return IDLE_ROWS.get(self.name)


class Comparison(msgspec.Struct, frozen=True, omit_defaults=True):
    """A table is there if both sides have rows for it."""

    per: Literal["step", "run"]
    before: SideFacts
    after: SideFacts
    is_unprofiled: bool  # `time` is of the steps outside the captures, and the rest of those inside
    time: JudgedChange
    typical: JudgedChange | None
    verdict: Verdict
    runs_needed: int | None  # on each side, for a verdict that is inconclusive
    steps_needed: int | None  # in those runs
    status: int
    gates: list[Gate]
    cause: MainCause | None
    kernel_time: TimeChange
    breakdown: list[Change] = []
    kernels: list[Change] = []
    families: list[Change] = []
    operators: list[Change] = []
    modules: list[Change] = []
    counters: list[CounterChange] = []


def has_steps(measures: Sequence[Measure]) -> bool:
    return any(measure.steps or measure.unprofiled for measure in measures)


def compare(
    before: Sequence[Measure],
    after: Sequence[Measure],
    tolerance_percent: float,
    limits: Mapping[str, float],
    left_out: Sequence[str],
) -> tuple[Comparison, list[str]]:
    """The comparison, and warnings about it. `left_out` has the errors of unread files."""
    per_step = has_steps(before) and has_steps(after)
    old, new = Side(before, per_step=per_step), Side(after, per_step=per_step)
    is_unprofiled = bool(old.unprofiled and new.unprofiled)
    was, now = (side.unprofiled if is_unprofiled else side.profiled for side in (old, new))
    obstacle = next(iter(left_out), "") or _find_obstacle(old, new)
    judged = Judgement(
        JudgedChange(*subtract(*(find_mean(runs) if runs else None for runs in (was, now))))
    )
    if was and now and not obstacle:
        judged = judge(was, now, tolerance_percent)
    has_captures = per_step and old.profiled and new.profiled
    gates = [
        apply_limit(metric, limit, obstacle or _measure_metric(metric, old, new, judged))
        for metric, limit in limits.items()
    ]
    tables = {
        table: matching.pair_rows(old.tables[table], new.tables[table], loosely=table == "kernels")
        for table in TABLES
        if old.tables[table] and new.tables[table]
    }
    if _has_graphs_on_one_side(old, new):
        # What the one side runs inside its graphs is neither new nor gone.
        tables = {
            name: rows for name, rows in tables.items() if name not in ("families", "kernels")
        }
    families = (side.tables["families"].values() for side in (old, new))
    counters, doubts = compare_replays(_list_replays(before), _list_replays(after))
    comparison = Comparison(
        per="step" if per_step else "run",
        before=old.facts,
        after=new.facts,
        is_unprofiled=is_unprofiled,
        time=judged.mean,
        typical=measure_change(*estimate_typical(old.runs, new.runs)) if has_captures else None,
        verdict=judged.verdict,
        runs_needed=judged.runs_needed,
        steps_needed=judged.runs_needed
        and judged.runs_needed * min(run.count for run in [*was, *now]),
        status=find_status(gates),
        gates=gates,
        cause=_find_cause(judged, tables.get("breakdown", [])),
        kernel_time=TimeChange(*subtract(*(sum(r[0] for r in f) if f else None for f in families))),
        counters=counters,
        **tables,
    )
    doubts += [f"The sides cannot be compared. {obstacle}"] * bool(obstacle and not left_out)
    return comparison, _list_doubts(old, new, per_step) + doubts


def _find_obstacle(old: Side, new: Side) -> str:
    """Why a side may seem quicker only because a part of it is missing."""
    every = [*old.all_measures, *new.all_measures]
    for measure in every:
        for code in _CUT_SHORT & measure.losses.keys():
            return f"{measure.source} is incomplete: {measure.losses[code]}"
    if has_steps(old.all_measures) != has_steps(new.all_measures):
        return "Only one side has steps."
    captured = [measure for measure in every if measure.steps or not measure.unprofiled]
    if len(captured) < len(every):
        return "" if old.unprofiled and new.unprofiled else _NOT_TIMED
    if len({len(ranks) for side in (old, new) for ranks in side.ranks_by_run}) > 1:
        return "Some runs have fewer ranks than others, and the slowest may be missing."
    has_work = [
        {
            any(row.table == "kernels" for row in [*m.in_steps, *(m.whole or [])])
            for m in side.all_measures
        }
        for side in (old, new)
    ]
    return (
        "Some files have no GPU work, where the other side's have."
        if has_work[0] != has_work[1]
        else ""
    )


def _measure_metric(metric: str, old: Side, new: Side, judged: Judgement) -> JudgedChange | str:
    if metric == "step":
        return judged.mean if judged.verdict != "unknown" else "A side has no elapsed time."
    was, now = old.count(metric), new.count(metric)
    if not (was and now) or (metric == "kernel-time" and not all(run.mean for run in [*was, *now])):
        fix = " Capture with --memory." if metric == "memory" else ""
        return f"A side has no record of its {metric.replace('-', ' ')}.{fix}"
    if metric != "kernel-time":
        return compare_counts(was, now)
    if any(_LOST_WORK & m.losses.keys() for side in (old, new) for m in side.all_measures):
        return "The profiler lost the records of some kernels."
    return measure_change(was, now, noise=_KERNEL_NOISE)


def _has_graphs_on_one_side(old: Side, new: Side) -> bool:
    return (IN_GRAPHS in old.tables["families"]) != (IN_GRAPHS in new.tables["families"])


def _list_replays(measures: Sequence[Measure]) -> list[Replay]:
    """Ranks that have one report beside them each hold all of it."""
    distinct = {m.source if m.span_ns is None else "": m.replays for m in measures}
    return [replay for replays in distinct.values() for replay in replays]


def _find_cause(judged: Judgement, breakdown: list[Change]) -> MainCause | None:
    """The part that moved furthest the way that the whole did, if it explains half of that."""
    whole, percent = judged.mean.change_ns, judged.mean.change_percent or 0
    captured = sum(row.change_ns for row in breakdown)
    if not (whole and captured * whole > 0 and abs(percent) >= _NOTICEABLE_PERCENT):
        return None
    leading = max(breakdown, key=lambda row: row.change_ns / whole)
    cause = MainCause(leading.name, leading.change_ns)
    return cause if leading.change_ns / whole >= 0.5 else None


def _list_doubts(old: Side, new: Side, per_step: bool) -> list[str]:
    warnings = [
        f"The {what} differs: {', '.join(map(str, a))} before, and {', '.join(map(str, b))} after."
        for key, what in (("gpus", "GPU"), ("batch_sizes", "batch size"), ("profilers", "profiler"))
        if (a := getattr(old.facts, key))
        and (b := getattr(new.facts, key))
        and not matching.same_labels(a, b)
    ]
    if len(old.facts.ranks) != len(new.facts.ranks):
        counts = f"{len(old.facts.ranks)} before, and {len(new.facts.ranks)} after"
        warnings.append(f"The number of ranks differs: {counts}.")
    if _has_graphs_on_one_side(old, new):
        warnings.append(
            "One side runs CUDA graphs that were recorded whole. Their kernels are unknown, so "
            "kernels and families are not compared."
        )
    if skipped := old.facts.warm_up_steps + new.facts.warm_up_steps:
        warnings.append(f"Left out {counted(skipped, 'first step')} as set-up.")
    if not per_step:
        warnings.append("Without steps on both sides, this compares totals.")
    elif min(len(old.runs), len(new.runs)) < 2:
        warnings.append(_ONE_RUN)
    return warnings
