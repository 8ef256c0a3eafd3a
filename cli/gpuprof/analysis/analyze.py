"""An analysis: each rank is observed by itself, the observations merge, and sections conclude."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

import msgspec

from gpuprof.analysis import verdict
from gpuprof.analysis.doubts import list_doubts
from gpuprof.findings import ranking
from gpuprof.findings.base import Finding
from gpuprof.findings.gains import SAMPLES
from gpuprof.findings.rules import RULES
from gpuprof.measure.pace import Straggler
from gpuprof.measure.rank import Rank, visit_ranks
from gpuprof.measure.side_by_side import run_side_by_side
from gpuprof.measure.whole_run import WholeRun
from gpuprof.roofline.result import Roofline
from gpuprof.sections import (
    budget,
    devices,
    host,
    idle,
    limits,
    ranks,
    slow_steps,
    steps,
    whole_run,
    work,
)
from gpuprof.sections.base import PACE, Conclusions, Section
from gpuprof.sections.devices import MEMORY, MemoryPeak
from gpuprof.trace.index import Index
from gpuprof.trace.selection import may_be_front_end
from gpuprof.wording import first_few


class Analysis(msgspec.Struct, frozen=True):
    """Each field is a key of the JSON, and names the section that fills it."""

    devices: Annotated[list[devices.DeviceTime], devices.SECTION]
    findings: Annotated[list[Finding], ranking.SECTION]
    verdict: Annotated[str, verdict.SECTION]
    step_time: Annotated[steps.StepTime | None, steps.TIME]
    set_up_ns: Annotated[int, budget.SET_UP_TIME]
    whole_run: Annotated[list[WholeRun], whole_run.SECTION]
    budget: Annotated[list[budget.Budget], budget.SECTION]
    inference: Annotated[list[steps.Stage], steps.STAGES]
    steps: Annotated[list[steps.Step], steps.SECTION]
    slow_steps: Annotated[list[slow_steps.SlowStep], slow_steps.SECTION]
    straggler: Annotated[Straggler | None, ranks.STRAGGLER]
    ranks: Annotated[list[ranks.RankTime], ranks.SECTION]
    gaps: Annotated[list[idle.Gap], idle.GAPS]
    idle: Annotated[list[idle.IdleCause], idle.SECTION]
    syncs: Annotated[list[host.Sync], host.SYNCS]
    host_overhead: Annotated[list[host.HostOverhead], host.OVERHEAD]
    families: Annotated[list[work.Family], work.FAMILIES]
    kernels: Annotated[list[work.Kernel], work.KERNELS]
    copies: Annotated[list[work.Copies], work.COPIES]
    flops: Annotated[list[limits.Flops], limits.FLOPS]
    mfu: Annotated[float | None, limits.MFU]
    suggestion: Annotated[str | None, verdict.SUGGESTION]
    roofline: Annotated[Roofline, limits.ROOFLINE]
    memory: Annotated[list[MemoryPeak], MEMORY]
    phases: Annotated[list[host.Phase], host.PHASES]
    operators: Annotated[list[host.SelfTime], host.OPERATORS]
    modules: Annotated[list[host.SelfTime], host.MODULES]


SECTIONS: list[Section[Any, Any]] = [
    hint.__metadata__[0] for hint in get_type_hints(Analysis, include_extras=True).values()
]
_OBSERVED = [*SECTIONS, PACE, SAMPLES]
_CLAIMANTS = {rule.claims.part: rule.claims for rule in RULES if rule.claims}

_Rows = dict[str, list[Any]]  # by section


@dataclass(frozen=True)
class Observations:
    rows: _Rows
    # From files with neither a rank nor GPU work. Beside files with GPU work, they are a front
    # end's.
    spare_rows: _Rows


def observe(index: Index, position: int = 0) -> Observations:
    """`position` is the rank to assume, if the trace gives none."""
    index.trace.require_start_times("an analysis")
    rows = _merge_rows(visit_ranks(index, position, _observe_rank, _CLAIMANTS))
    return (
        Observations(_merge_rows([]), rows)
        if may_be_front_end(index.trace)
        else Observations(rows, _merge_rows([]))
    )


def merge(parts: Sequence[Observations]) -> Observations:
    return Observations(
        _merge_rows([part.rows for part in parts]), _merge_rows([part.spare_rows for part in parts])
    )


def conclude(
    seen: Observations, offsets: Mapping[str, int] | None = None
) -> tuple[Analysis, list[str]]:
    """The analysis, and warnings about it."""
    rows, warnings = seen.rows, []
    if not rows["devices"]:
        rows = _merge_rows([rows, seen.spare_rows])
    elif files := [row.source for row in seen.spare_rows["ranks"]]:
        warnings.append(f"Left out what has no GPU work and no rank: {first_few(files)}.")
    job = Conclusions(rows, offsets or {})
    return Analysis(*(job[section] for section in SECTIONS)), [*warnings, *list_doubts(job)]


def _merge_rows(parts: Sequence[_Rows]) -> _Rows:
    if len(parts) == 1:
        return parts[0]
    return {s.name: s.compact([row for part in parts for row in part[s.name]]) for s in _OBSERVED}


def _observe_rank(rank: Rank) -> _Rows:
    def observe_all(*, slow: bool) -> _Rows:
        return {s.name: list(s.observe(rank)) for s in _OBSERVED if s.is_slow == slow}

    quick, slow = run_side_by_side(
        rank.index, lambda: observe_all(slow=False), lambda: observe_all(slow=True)
    )
    return quick | slow
