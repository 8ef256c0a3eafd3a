"""Running a planned job under its profiler. It imports little, so that the job starts soon."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from gpuprof.capture import kernel_choice
from gpuprof.capture.planning import Planned
from gpuprof.capture.recovery import recover, stage
from gpuprof.capture.runner import Capture, run_job

_ORDERED_LAUNCHES = 100_000  # more than a step has


class Voice(Protocol):
    """Who tells the user how a run goes."""

    def say(self, message: str) -> None: ...
    def warn(self, messages: Iterable[str]) -> None: ...


def choose_kernels(
    pattern: str | None, earlier: Path | None, launches: int | None
) -> kernel_choice.KernelChoice | None:
    """What ncu is to replay: the hottest of an `earlier` profile, or those that match."""
    if earlier:
        from gpuprof.api.profiles import load

        profile = load(earlier, lazy=True)
        totals = profile.summary(tables=["gpu"]).get("gpu")
        first = profile.activities.sort("source", "start").head(_ORDERED_LAUNCHES)
        chosen = kernel_choice.choose_hottest(totals, first["name"].to_list(), earlier)
    elif pattern:
        chosen = kernel_choice.choose_by_pattern(pattern)
    elif launches:
        chosen = kernel_choice.KernelChoice()
    else:
        return None
    return replace(chosen, launches=launches or chosen.launches)


def announce(planned: Planned, voice: Voice) -> None:
    voice.say(planned.announcement)
    voice.warn(planned.warnings)


def recover_earlier(planned: Planned, voice: Voice) -> None:
    """Publish what a run that was killed left in the output folder."""
    recover(planned.job.names.folder, lambda text: voice.warn([text]))


def capture(
    planned: Planned, voice: Voice, *, force: bool, keep_stdout_clean: bool = False
) -> Capture:
    with stage(planned.job, force=force, warn=lambda text: voice.warn([text])) as staging:
        announce(planned, voice)
        return run_job(planned.job, staging, voice.say, keep_stdout_clean=keep_stdout_clean)


def serve(planned: Planned, voice: Voice, *, force: bool) -> int | None:
    """Capture at each trigger until the job ends. Returns its exit status."""
    from gpuprof.capture import explain, on_demand, triggers

    job = planned.job
    unwritten = job.names.tagged(f"pid{os.getpid()}").facts  # each trigger claims its own names
    claim = stage(job, [unwritten], force=True, warn=lambda text: voice.warn([text]))
    with triggers.listen() as listener, claim as staging:
        announce(planned, voice)
        outcome = on_demand.serve(job, staging.folder, listener, voice.say, force=force)
    if not outcome.was_started:
        raise explain.explain_no_capture(job, outcome)
    if outcome.status and not outcome.interrupted:
        voice.warn(filter(None, [explain.explain_failure(outcome), outcome.disk_fault]))
    return outcome.status
