"""Trying the fixes that a job's findings call for, each on top of those already kept."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

import msgspec

from gpuprof import units
from gpuprof.analysis.experiments import FixTrial
from gpuprof.experiments.agreement import Verdict
from gpuprof.experiments.catalogue import FIXES, Fix
from gpuprof.experiments.checker import Checker
from gpuprof.experiments.patch import Change
from gpuprof.experiments.race import Entrant, compare, race
from gpuprof.experiments.trials import (
    FEWEST_STEPS,
    SHORTEST_S,
    Command,
    Lab,
    OutOfTimeError,
    Trial,
    TrialError,
)
from gpuprof.findings.base import Finding
from gpuprof.protocol.plan import Plan
from gpuprof.protocol.settings import Settings
from gpuprof.wording import spell

_LEAST_GAIN_PERCENT, _FEWEST_ROUNDS, _MOST_ROUNDS = 3, 2, 6
_WORTH_MORE = 0.9  # of the step, for the next number of workers to be better
_ROOM_TO_SPARE = 0.1  # of a GPU's memory
_WARMUP, _CAPTURED = 4, 5
_SLOWEST, _PATIENCE_S, _COMPILING_S = 4, 20, 600  # beyond which a run is taken to hang
_COMPILES = {"compile", "cuda-graphs", "static-cache"}
_NO_GAIN = "No gain was proven."
Analyse = Callable[[Sequence[Path]], Sequence[Finding]]


@dataclass(frozen=True)
class Wishes:
    only: Collection[str] = ()
    skip: Collection[str] = ()
    allow: Collection[str] = ()
    is_workload: bool = False  # which has only its flags to keep a fix by


class _Candidate(NamedTuple):
    gain: float  # as a share of the step
    fix: Fix
    predicted_share: float | None  # of the step that is left


@dataclass
class Tuner:
    """Its fields hold what is proven so far, whenever it is stopped."""

    lab: Lab
    plain: Command
    wishes: Wishes
    analyse: Analyse
    trials: list[FixTrial] = field(default_factory=list)
    changes: dict[str, Change] = field(default_factory=dict)  # those that are kept
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.baseline = self.best = Entrant("before", self.plain)
        self.checker = None if "unchecked" in self.wishes.allow else Checker(self.lab, self.plain)
        self._job_steps = math.inf  # known once a run has reached the job's end

    @property
    def command(self) -> Command:
        assert self.best.command
        return self.best.command

    def search(self) -> None:
        self.baseline.run_once(self.lab)
        self.lab.say(f"A step takes {units.duration(self.baseline.step_ns)}.")
        try:
            candidates = self._list_candidates()
            while candidates:
                if self._try(candidates.pop(0)):
                    candidates = self._list_candidates()
            if unsuited := sorted(set(self.wishes.only) - {trial.fix for trial in self.trials}):
                self.warnings.append(
                    f"Not tried, since it does not suit this job: {', '.join(unsuited)}."
                )
        except OutOfTimeError:
            self.warnings.append(
                f"The budget ended before every fix was tried. Raise {spell('--budget')}."
            )

    def find_patience(self, fixes: Collection[str]) -> float:
        compiling = _COMPILING_S * bool(_COMPILES.intersection(fixes))
        return _SLOWEST * max(t.seconds for t in self.baseline.trials) + _PATIENCE_S + compiling

    def _list_candidates(self) -> list[_Candidate]:
        """The job is profiled anew, since each fix changes what limits it."""
        self.lab.say("Profiling it." if not self.changes else "Profiling it again.")
        findings, job = self._profile(), self.best.trials[-1].settings
        wishes, done = self.wishes, {t.fix for t in self.trials if not self._may_gain_now(t)}
        candidates = []
        for fix in FIXES.values():
            is_wanted = fix.id not in (*done, *wishes.skip) and fix.id in (wishes.only or FIXES)
            if not (is_wanted and fix.suits(job)) or (wishes.is_workload and not fix.flag):
                continue
            own = [f for f in findings if f.fix == fix.id or f.id in fix.findings]
            named = (
                f for f in own if f.fix == fix.id and f.baseline_step_ns and f.predicted_step_ns
            )
            shares = [(f.predicted_step_ns or 0) / (f.baseline_step_ns or 1) for f in named]
            gain = max((_find_gain(finding) for finding in own), default=0)
            if 100 * gain >= _LEAST_GAIN_PERCENT or fix.is_always_tried or wishes.only:
                candidates.append(_Candidate(gain, fix, min(shares, default=None)))
        return sorted(candidates, key=lambda own: (-own.gain, own.predicted_share is None))

    def _may_gain_now(self, trial: FixTrial) -> bool:
        """A gain that was lost in a long step may show in a short one."""
        return trial.reason == _NO_GAIN and 2 * self.best.step_ns < trial.baseline_ns

    def _profile(self) -> Sequence[Finding]:
        plan = Plan("torch", warmup=_WARMUP, steps=_CAPTURED, trial_s=SHORTEST_S)
        trial = self.lab.run(self.command, plan)
        self.warnings += [text for process in trial.processes for text in process.warnings]
        paths = []
        for number, process in enumerate(trial.processes):
            if (trace := process.file(trial.folder, "trace")).exists():
                paths.append(trace.rename(trial.folder / f"job.rank{number}.json"))
        facts = msgspec.json.encode({"journals": trial.journals})
        (trial.folder / "job.run.json").write_bytes(facts)
        if not paths:
            self.warnings.append(
                "The job could not be profiled, so only its settings chose the fixes."
            )
        return self.analyse(paths) if paths else []

    def _try(self, candidate: _Candidate) -> bool:
        (_, fix, share), job = candidate, self.best.trials[-1].settings
        self.lab.say(f"Trying {fix.id}.")
        number = fix.numbers(job)[0]
        before = Entrant("without", self.command, steps=self.best.steps)
        row = FixTrial(
            fix=fix.id,
            change=fix.write(job, number).text,
            baseline_ns=round(self.best.step_ns),
            predicted_ns=None,
            reason="",
            results="unchecked",
        )
        try:
            number = self._search_numbers(fix, job)
            after = self._enter(fix, number)
            is_proven = self._race(before, after)
            row = self._add_figures(row, before, after, fix.write(job, number))
            reason = self._find_objection(row, after) if is_proven else _NO_GAIN
            verdict = Verdict("unchecked", reason) if reason else self._check(fix, before, after)
        except OutOfTimeError:
            raise
        except TrialError as error:
            verdict, reason = Verdict("failed", str(error).removeprefix("with: ")), "failed"
        is_right = verdict.agreement in ("identical", "rounding", "equivalent") or not self.checker
        is_kept, reason = is_right and not reason, verdict.reason
        if is_kept and fix.changes_precision and "precision" not in self.wishes.allow:
            is_kept = False
            reason = f"It changes the arithmetic. To keep it, add {spell('--allow precision')}."
        predicted_ns = None if share is None else round(share * row.baseline_ns)
        self.trials.append(
            msgspec.structs.replace(
                row,
                predicted_ns=predicted_ns,
                kept=is_kept,
                reason=reason,
                results=verdict.agreement,
            )
        )
        self.lab.say(f"  {'Kept' if is_kept else 'Not kept'}. {reason}")
        # Both sides' runs were of the same moment, so the job's own figure gains by them.
        self.best.runs += before.runs
        if is_kept:
            self.best, self.changes[fix.id] = after, fix.write(job, number)
        return is_kept

    def _enter(self, fix: Fix, number: int) -> Entrant:
        fixes = {**(self.command.fixes or {}), fix.id: number}
        # Workers begin with full queues, which must be a small part of what is timed.
        steps = max(FEWEST_STEPS, 6 * fixes.get("workers", 0))
        return Entrant(
            "with",
            replace(self.plain, fixes=fixes),
            steps=steps,
            patience_s=self.find_patience(fixes),
        )

    def _search_numbers(self, fix: Fix, job: Settings) -> int:
        numbers = fix.numbers(job)
        best, best_ns = numbers[0], math.inf
        for number in numbers if numbers[1:] else ():
            entrant = self._enter(fix, number)
            try:
                entrant.run_once(self.lab)
            except TrialError:
                if number == best:
                    raise
                break
            self.lab.say(f"  {number}: {units.duration(entrant.step_ns)}")
            if entrant.step_ns > _WORTH_MORE * best_ns:
                break
            best, best_ns = number, entrant.step_ns
        return best

    def _race(self, before: Entrant, after: Entrant) -> bool:
        """Whether a gain is proven."""

        def is_proven() -> bool:
            change = compare(before, after, _LEAST_GAIN_PERCENT).mean
            is_large = (change.change_percent or 0) <= -_LEAST_GAIN_PERCENT
            return bool(change.real) and is_large and len(after.runs) >= _FEWEST_ROUNDS

        def is_settled(rounds: int) -> bool:
            change = compare(before, after, _LEAST_GAIN_PERCENT).mean
            is_small = (change.change_percent or 0) > -_LEAST_GAIN_PERCENT
            is_hopeless = is_small and (rounds >= _FEWEST_ROUNDS or change.real)
            return is_proven() or bool(is_hopeless) or rounds >= _MOST_ROUNDS

        if not race(self.lab, [after, before], is_settled):
            raise OutOfTimeError("The budget ended.")
        trials = [*before.trials, *after.trials]
        if any(trial.has_run_out for trial in trials):
            self._job_steps = max(trial.processes[0].steps_seen for trial in trials)
        return is_proven()

    def _add_figures(
        self, row: FixTrial, before: Entrant, after: Entrant, change: Change
    ) -> FixTrial:
        usual = median(trial.start_up_ns for trial in before.trials)
        extra, gain = after.trials[0].start_up_ns - usual, before.step_ns - after.step_ns
        is_costly = extra > max(1e9, usual / 2)  # less is how start-ups vary
        old, new = (own.runs[0].peak_bytes or 0 for own in (before, after))
        return msgspec.structs.replace(
            row,
            change=change.text,
            baseline_ns=round(before.step_ns),
            step_ns=round(after.step_ns),
            one_time_ns=round(extra) if is_costly else None,
            steps_to_repay=math.ceil(extra / gain) if is_costly and gain > 0 else None,
            memory_change_bytes=new - old,
        )

    def _find_objection(self, row: FixTrial, after: Entrant) -> str:
        if (row.steps_to_repay or 0) > self._job_steps:
            return (
                f"Its start-up takes {row.steps_to_repay:,} steps to repay, and the job has "
                f"{self._job_steps:,}."
            )
        if (row.memory_change_bytes or 0) > 0 and not _has_room(after.trials[-1]):
            return "It would leave too little of the GPU's memory to spare."
        return ""

    def _check(self, fix: Fix, before: Entrant, after: Entrant) -> Verdict:
        if not self.checker:
            return Verdict("unchecked", "Its results were not checked.")
        assert before.command and after.command
        steps, job = before.trials[-1].processes[0].steps_seen, after.trials[-1].settings
        return self.checker.check(fix, before.command, after.command, job, steps, after.patience_s)


def _find_gain(finding: Finding) -> float:
    if finding.gain_ns is None or not finding.baseline_step_ns:
        return finding.share
    return finding.gain_ns / finding.baseline_step_ns


def _has_room(trial: Trial) -> bool:
    ranks = [journal.settings for journal in trial.journals if journal.settings]
    pairs = [(job.free_bytes, job.peak_bytes or 0) for job in ranks if job.free_bytes is not None]
    return all(free >= _ROOM_TO_SPARE * (free + peak) for free, peak in pairs)
