"""Did a change help, and where?"""

from collections.abc import Sequence
from typing import Literal

import msgspec

from gpuprof.analysis.diff import matching
from gpuprof.analysis.diff.counters import CounterChange, compare_replays
from gpuprof.analysis.diff.matching import Change
from gpuprof.analysis.diff.measures import FEWEST_STEPS, IDLE_ROWS, Measure
from gpuprof.analysis.diff.side import Side, SideFacts
from gpuprof.analysis.diff.verdict import (
    JudgedChange,
    Judgement,
    TimeChange,
    Verdict,
    judge,
    subtract,
)
from gpuprof.protocol.choices import TOLERANCE_PERCENT
from gpuprof.trace.families import IN_GRAPHS
from gpuprof.trace.replays import Replay
from gpuprof.wording import counted

TABLES = ("breakdown", "kernels", "families", "operators", "modules")

_NOTICEABLE_PERCENT = 2
_ONE_RUN = (
    "The interval comes from the variation between steps, which understates the noise between "
    "runs. Give several runs a side (a folder or a glob) to be sure."
)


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
    time: JudgedChange
    typical: JudgedChange | None
    verdict: Verdict
    steps_needed: int | None  # on each side, for a verdict that is inconclusive
    cause: MainCause | None
    kernel_time: TimeChange
    breakdown: list[Change] = []
    kernels: list[Change] = []
    families: list[Change] = []
    operators: list[Change] = []
    modules: list[Change] = []
    counters: list[CounterChange] = []

    def find_slowdown_percent(self) -> float:
        """The larger of the real ones, of the mean and of the typical step."""
        real = [change for change in (self.time, self.typical) if change and change.real]
        return max(change.change_percent or 0 for change in real) if self.verdict == "slower" else 0


def has_steps(measures: Sequence[Measure]) -> bool:
    return any(measure.steps for measure in measures)


def compare(
    before: Sequence[Measure],
    after: Sequence[Measure],
    tolerance_percent: float = TOLERANCE_PERCENT,
) -> tuple[Comparison, list[str]]:
    """The comparison, and warnings about it."""
    per_step = has_steps(before) and has_steps(after)
    old, new = Side(before, per_step=per_step), Side(after, per_step=per_step)
    judged = Judgement(JudgedChange(*subtract(old.time_ns, new.time_ns)))
    if per_step and old.time_ns and min(old.steps, new.steps) >= FEWEST_STEPS:
        judged = judge(old.runs, new.runs, tolerance_percent)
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
        time=judged.mean,
        typical=judged.typical,
        verdict=judged.verdict,
        steps_needed=judged.steps_needed,
        cause=_find_cause(judged, tables.get("breakdown", [])),
        kernel_time=TimeChange(*subtract(*(sum(r[0] for r in f) if f else None for f in families))),
        counters=counters,
        **tables,
    )
    return comparison, _list_doubts(old, new, per_step) + doubts


def _has_graphs_on_one_side(old: Side, new: Side) -> bool:
    return (IN_GRAPHS in old.tables["families"]) != (IN_GRAPHS in new.tables["families"])


def _list_replays(measures: Sequence[Measure]) -> list[Replay]:
    """Ranks that have one report beside them each hold all of it."""
    distinct = {m.source if m.span_ns is None else "": m.replays for m in measures}
    return [replay for replays in distinct.values() for replay in replays]


def _find_cause(judged: Judgement, breakdown: list[Change]) -> MainCause | None:
    """The part that moved furthest the way that the whole did, if it explains half of that."""
    whole, percent = judged.mean.change_ns, judged.mean.change_percent or 0
    is_noticeable = judged.verdict == "unknown" and abs(percent) >= _NOTICEABLE_PERCENT
    has_moved = is_noticeable or judged.verdict == ("slower" if percent > 0 else "faster")
    if not (breakdown and whole and has_moved):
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
    if bool(old.tables["kernels"]) != bool(new.tables["kernels"]):
        warnings.append("Only one side has GPU work.")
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
        warnings.append(
            "Without steps on both sides, this compares totals, and there is no estimate of noise."
        )
    elif min(old.steps, new.steps) < FEWEST_STEPS:
        warnings.append(
            f"With under {FEWEST_STEPS} steps on a side, there is no estimate of noise. The sides "
            f"have {old.steps} and {new.steps}."
        )
    elif min(len(old.runs), len(new.runs)) < 2:
        warnings.append(_ONE_RUN)
    return warnings
