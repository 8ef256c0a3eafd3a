"""Runs that record what a job computes, with a fix and without it."""

import math
from functools import cached_property

from gpuprof.experiments import agreement
from gpuprof.experiments.agreement import Record, Verdict
from gpuprof.experiments.catalogue import Fix
from gpuprof.experiments.trials import FEWEST_STEPS, Command, Lab
from gpuprof.protocol.plan import Plan
from gpuprof.protocol.settings import Settings


class Checker:
    def __init__(self, lab: Lab, plain: Command) -> None:
        self._lab, self._plain = lab, plain
        self._records: dict[str, Record] = {}

    def check(
        self,
        fix: Fix,
        before: Command,
        after: Command,
        job: Settings,
        timed_steps: int,
        patience_s: float,
    ) -> Verdict:
        """Workers that persist can only go wrong in a second epoch, so they get more steps."""
        fixes = after.fixes or {}
        steps = timed_steps if fix.id == "persistent-workers" else FEWEST_STEPS
        old = self._record(before, steps, patience_s)
        # Long enough for every worker to have had its turn.
        new = self._record(after, max(steps, 2 * fixes.get("workers", 0) + 4), patience_s)
        if fix.id == "persistent-workers" and min(rank.epochs for rank in new.ranks) < 2:
            return Verdict(
                "unchecked", "No second epoch began, so its samples could not be checked."
            )
        tolerance = agreement.choose_tolerance(job, changes_precision=fix.changes_precision)
        has_same_batches = fix.id != "micro-batches"
        verdict = agreement.compare(
            old, new, tolerance, self._unsteadiness, has_same_batches=has_same_batches
        )
        if verdict.agreement in ("identical", "rounding") and fix.redraws in new.draws:
            return Verdict(
                "equivalent",
                f"{verdict.reason[:-1]}, though {fix.redraws} draws other random numbers.",
            )
        return verdict

    def check_patch(
        self, tuned: Command, patched: Command, job: Settings, patience_s: float
    ) -> Verdict:
        old, new = (self._record(own, FEWEST_STEPS, patience_s) for own in (tuned, patched))
        tolerance = agreement.choose_tolerance(job, changes_precision=False)
        return agreement.compare(old, new, tolerance, self._unsteadiness, has_same_batches=True)

    @cached_property
    def _unsteadiness(self) -> float:
        first = self._record(self._plain, FEWEST_STEPS)
        return agreement.measure_unsteadiness(first, self._run(self._plain, FEWEST_STEPS))

    def _record(self, command: Command, steps: int, patience_s: float = math.inf) -> Record:
        known = self._records.get(repr(command))
        if not known or len(known.ranks[0].values) < steps:
            known = self._records[repr(command)] = self._run(command, steps, patience_s)
        return known

    def _run(self, command: Command, steps: int, patience_s: float = math.inf) -> Record:
        return Record.of(
            self._lab.run(command, Plan(steps=steps, trial_s=0, checks=True), patience_s)
        )
