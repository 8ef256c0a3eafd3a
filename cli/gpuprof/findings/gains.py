"""What mending each finding would make of the step. Only a replay says so."""

from collections.abc import Sequence
from functools import cached_property
from itertools import product

from msgspec.structs import replace

from gpuprof import units
from gpuprof.findings.base import Finding, Rule
from gpuprof.measure.pace import Pace
from gpuprof.measure.rank import Rank
from gpuprof.replay.changes import Changes, Edit
from gpuprof.replay.doubts import is_host_bound
from gpuprof.replay.loading import measure_per_step
from gpuprof.replay.replayer import UNSOUND_SHARE, Replayer
from gpuprof.replay.sample import Sample, sample_rank
from gpuprof.sections.base import Section

_MOST_EVENTS = 15_000  # of each file, so that an analysis is hardly the slower
_MOST_RANKS = 8
_NO_GAIN = 0.005  # of the step


def is_replayable(rank: Rank) -> bool:
    is_small = max(rank.position + 1, len(rank.gpus)) <= _MOST_RANKS
    return bool(len(rank.steps)) and rank.trace.is_continuous and is_small


def _observe(rank: Rank) -> list[Sample | None]:
    """None rules predictions out, since a job is replayed whole or not at all."""
    trace = rank.trace
    if not is_replayable(rank):
        return [None] if len(rank.steps) else []
    is_alone = trace.rank is None and not trace.process_ranks and not rank.number
    return list(sample_rank(rank, _MOST_EVENTS, is_alone=is_alone))


def _compact(samples: list[Sample | None]) -> list[Sample | None]:
    return samples if all(samples) and len(samples) <= _MOST_RANKS else [None]


SAMPLES = Section("samples", _observe, lambda rows, _: list(filter(None, _compact(rows))), _compact)


class Forecaster:
    """Give it the findings in their rules' order: none gains what an earlier one explains."""

    def __init__(self, samples: Sequence[Sample], pace: Pace) -> None:
        self._samples, self._pace = samples, pace
        self._earlier = Changes()

    @cached_property
    def _job(self) -> Replayer:
        return Replayer(self._samples, self._pace)

    def add_prediction(self, finding: Finding, rule: Rule, edits: tuple[Edit, ...]) -> Finding:
        changes = rule.change + Changes(edits=edits)
        if not finding.lost_ns or finding.of_whole_run:
            return finding
        if reason := self._find_obstacle(rule, changes):
            return replace(finding, prediction=f"No gain is predicted, since {reason}.")
        job, outcome = self._job, self._job.replay(changes)
        if (share := outcome.unexplained_share) > UNSOUND_SHARE:
            reason = f"{share:.0%} of the replayed step would be unexplained delay"
            return replace(finding, prediction=f"No gain is predicted, since {reason}.")
        gain = alone = job.baseline_ns - outcome.predicted_ns
        cost = round(finding.per_step_ns or 0)
        if self._earlier and alone > cost and not (rule.is_symptom or rule.is_one_setting):
            # Beyond its own cost, it keeps only what it would still gain after the earlier ones.
            gain = min(alone, max(cost, job.measure_gain(self._earlier, changes)))
        if rule.claims:
            self._earlier += changes
        if changes.graphs and alone < _NO_GAIN * job.baseline_ns:
            return replace(finding, prediction=f"No gain is predicted, since {rule.unpredictable}.")
        scale = self._scale_to_all_steps(edits)
        finding = replace(
            finding,
            baseline_step_ns=job.baseline_ns,
            predicted_step_ns=job.baseline_ns - round(gain * scale),
            gain_ns=round(gain * scale),
            predicted_kind=outcome.certainty,
        )
        text = _describe(finding, rule, round(alone * scale))
        text += " (never checked against real GPU runs)." if changes.unchecked else "."
        if is_host_bound(outcome):
            text += " The host would then set the pace, so that is rough."
        return replace(finding, prediction=text)

    def _find_obstacle(self, rule: Rule, changes: Changes) -> str:
        if not self._pace.steps:
            return "there is no whole step; `gpuprof whatif` needs none"
        if not self._samples:
            return f"it has over {_MOST_RANKS} GPUs or ranks, or the selection has gaps"
        lacks_straggler = "stragglers" in changes.without and not self._job.can_remove("stragglers")
        if not changes or lacks_straggler:
            return rule.unpredictable
        if self._job.unlinked_share > UNSOUND_SHARE:
            return f"{self._job.unlinked_share:.0%} of the GPU's work has no launch on record"
        if not self._job.calibration.is_typical:
            return "the steps are too unlike for the few that are replayed to stand for all"
        if not self._scale_to_all_steps(changes.edits):
            return "it is rare, and lies outside the few steps that are replayed"
        return ""

    def _scale_to_all_steps(self, edits: Sequence[Edit]) -> float:
        """The mean step may hold more or less of the spared time than those that are replayed."""
        whole = seen = 0.0
        for program, edit in product(self._job.programs, edits):
            steps = program.index.steps
            if edit.spared and edit.is_for(program) and len(steps) < program.sample.steps:
                whole += edit.spared.total / program.sample.steps
                seen += measure_per_step(edit.spared, steps)
        return 1 if not whole else whole / seen if seen else 0


def _describe(finding: Finding, rule: Rule, alone_ns: int) -> str:
    before, gain = finding.baseline_step_ns or 0, finding.gain_ns or 0
    limit = " at best" if finding.predicted_kind == "bound" else ""
    opening, after = f"With {rule.remedy}, a step would", f"about {units.duration(before - gain)}"
    if alone_ns < _NO_GAIN * before:
        return f"{opening} still take {after}"
    if alone_ns - gain < _NO_GAIN * before:
        return f"{opening} go from {units.duration(before)} to {after}{limit}"
    rest = f"beside {units.duration(alone_ns - gain)} that another finding explains"
    return f"{opening} gain about {units.duration(gain)}{limit}, {rest}"
