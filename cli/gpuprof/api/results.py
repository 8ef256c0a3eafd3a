"""`Profile.analyze` and `Profile.diff`, and their results."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import msgspec

from gpuprof.analysis import analyze, diff
from gpuprof.analysis.diff.measures import Measure, measure
from gpuprof.api.shown import Shown
from gpuprof.inputs import Gathered, Inputs, join_lists, run_facts
from gpuprof.inputs.per_file import Task
from gpuprof.protocol.choices import TOLERANCE_PERCENT
from gpuprof.render import analysis as render_analysis
from gpuprof.render import diff as render_diff
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part
from gpuprof.version import VERSION


class Analysis(analyze.Analysis, Shown, frozen=True):
    """Where the time went, and what to do about it. Its fields are the JSON's keys."""

    warnings: list[str]

    def render(
        self,
        form: str = "table",
        *,
        width: int | None = None,
        full: bool = False,
        brief: bool = False,
    ) -> str:
        if brief:
            gpus = [gpu for rank in self.ranks for gpu in rank.gpus]
            versions = _list_versions(
                [rank.source for rank in self.ranks], [r.profiler for r in self.ranks], gpus
            )
            return self._lay_out(render_analysis.render_brief, form, width, versions=versions)
        return self._lay_out(render_analysis.render, form, width, full=full)


class Comparison(diff.Comparison, Shown, frozen=True):
    """Whether a change helped, and where. Its fields are the JSON's keys."""

    warnings: list[str] = msgspec.field(default_factory=list)

    def render(
        self,
        form: str = "table",
        *,
        width: int | None = None,
        top: int | None = None,
        brief: bool = False,
    ) -> str:
        if brief:
            old, new = self.before, self.after
            versions = _list_versions(
                old.files + new.files, old.profilers + new.profilers, old.gpus + new.gpus
            )
            return self._lay_out(render_diff.render_brief, form, width, versions=versions)
        return self._lay_out(render_diff.render, form, width, top=top)


def _list_versions(
    files: list[str], profilers: Sequence[str | None], gpus: list[str]
) -> dict[str, list[str]]:
    """Each with its distinct values."""
    facts = [run_facts.read_beside(Path(file)).versions for file in files]
    names = dict.fromkeys(name for own in facts for name in own if name != "gpuprof")
    found: dict[str, Sequence[str | None]] = {
        "gpuprof": [VERSION],
        **{name: [own.get(name) for own in facts] for name in names},
        "profiler": profilers,
        "gpu": gpus,
    }
    return {
        name: known for name, own in found.items() if (known := [*filter(None, dict.fromkeys(own))])
    }


def analyse(inputs: Inputs) -> Analysis:
    return conclude(
        inputs.gather(
            Task(
                observe,
                analyze.merge,
                Part.EVENTS,
                finds_steps=True,
                takes_replays=True,
                events_for="an analysis",
            )
        )
    )


def observe(index: Index, position: int, _count: int) -> analyze.Observations:
    return analyze.observe(index, position)


def conclude(seen: Gathered[analyze.Observations]) -> Analysis:
    analysis, doubts = analyze.conclude(seen.result, seen.offsets)
    warnings = [*seen.warnings, *seen.no_gpu_work, *doubts]
    return Analysis(**msgspec.structs.asdict(analysis), warnings=warnings)


def compare(
    before: Inputs,
    after: Inputs,
    measured: Gathered[list[Measure]] | None = None,
    tolerance: float = TOLERANCE_PERCENT,
    limits: Mapping[str, float] | None = None,
) -> Comparison:
    """`measured` is of `after`, if that has been done already."""
    old = _measure_all(before)
    new = measured or _measure_all(after, wants_whole=not diff.has_steps(old.result))
    sides = [old, new]
    if not all(diff.has_steps(side.result) for side in sides):
        sides = [
            _measure_all(inputs, wants_whole=True)
            if any(m.whole is None for m in side.result)
            else side
            for inputs, side in zip((before, after), sides, strict=True)
        ]
    left_out = [error for side in sides for error in side.left_out]
    comparison, doubts = diff.compare(
        sides[0].result, sides[1].result, tolerance, limits or {}, left_out
    )
    warnings = dict.fromkeys(warning for side in sides for warning in side.warnings)
    return Comparison(**msgspec.structs.asdict(comparison), warnings=[*warnings, *doubts])


def measure_one(
    index: Index, _position: int, _count: int, *, wants_whole: bool = False
) -> list[Measure]:
    workload = run_facts.read_beside(Path(index.trace.source)).workload
    return measure(index, workload.batch_size if workload else None, wants_whole=wants_whole)


def _measure_all(inputs: Inputs, *, wants_whole: bool = False) -> Gathered[list[Measure]]:
    reduce = partial(measure_one, wants_whole=wants_whole)
    return inputs.gather(
        Task(reduce, join_lists, Part.EVENTS, finds_steps=True, takes_baselines=True)
    )
