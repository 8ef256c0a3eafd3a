"""A run that only times or checks its steps, and that gpuprof ends once it has enough of them."""

from __future__ import annotations

import functools
import json
import linecache
import os
import re
import resource
import sys
import threading
import time
from dataclasses import asdict

from gpuprof.agent import gpu, scheduling
from gpuprof.agent.checks import Checks
from gpuprof.agent.fixes import base as fixes
from gpuprof.agent.timekeeper import Timekeeper
from gpuprof.protocol.plan import Plan
from gpuprof.protocol.status import Status

_ORPHANED_S = 120  # after which nobody is coming to end it
_AWAITING_TRAINING_S = 15
_COMPILING_STEPS = 3  # a prompt, a first call and the recording of a graph
_TRAINING = re.compile(r"\.backward\(|\.fit\(|Trainer\(|\boptim\.")


@functools.lru_cache
def _has_training_code() -> bool:
    script = getattr(sys.modules["__main__"], "__file__", "")
    return any(map(_TRAINING.search, linecache.getlines(script)))


class Trial:
    def __init__(self, plan: Plan, status: Status, timekeeper: Timekeeper) -> None:
        self._plan, self._status, self._timekeeper = plan, status, timekeeper
        self.checks = Checks(plan.folder) if plan.checks else None
        self._due_s = 0.0

    @property
    def _may_train_later(self) -> bool:
        """An evaluation may come before the optimizer is even made."""
        return not (self._status.step_source or "").endswith(".step") and _has_training_code()

    def end_step(self, *, is_capturing: bool) -> None:
        if self._status.has_ended_trial:
            return
        if self.checks:
            self.checks.end_step()
        if self._status.steps_seen <= _COMPILING_STEPS:
            # A job that is slow to start is worth timing for longer.
            wanted = self._plan.trial_s or 0
            self._due_s = time.monotonic() + (wanted and max(wanted, scheduling.read_age() / 3e9))
        has_steps = self._status.steps_seen >= self._plan.steps
        due_s = self._due_s + _AWAITING_TRAINING_S * self._may_train_later
        if has_steps and not is_capturing and time.monotonic() >= due_s:
            self.end(has_run_out=False)
            # It runs on meanwhile, since other ranks may need it.
            timer = threading.Timer(_ORPHANED_S, os._exit, [1])
            timer.daemon = True
            timer.start()

    def end(self, *, has_run_out: bool) -> None:
        status, folder = self._status, self._plan.folder
        if status.has_ended_trial or not status.active:
            return
        gpu.finish_work()
        self._timekeeper.stop()
        self._timekeeper.collect()
        self._timekeeper.survey.settle(status.steps_seen)
        if self._may_train_later and not has_run_out:
            self._timekeeper.survey.settings.keeps_gradients = False
            status.warnings.append(
                f"The timed steps are {status.step_source}, since no optimizer stepped within "
                f"{_AWAITING_TRAINING_S} s. To time the training, skip what comes before it."
            )
        status.write(folder, "trial", self._timekeeper.describe())
        if self.checks:
            status.write(folder, "results", json.dumps(asdict(self.checks.results)))
        status.facts["has_run_out"] = has_run_out
        status.facts["places"] = fixes.places
        status.facts["script"] = getattr(sys.modules["__main__"], "__file__", None)
        status.facts["host_bytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
        status.has_ended_trial = True
        status.save(folder)
