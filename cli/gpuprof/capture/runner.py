"""One run from start to end: launch the job, and publish its capture as soon as there is one."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprof.capture.job import Job
from gpuprof.capture.launch import launch
from gpuprof.capture.readiness import Readiness
from gpuprof.capture.request import Outcome
from gpuprof.errors import GpuprofError
from gpuprof.system.outputs import Staging

if TYPE_CHECKING:
    from gpuprof.capture.publisher import Publisher
    from gpuprof.trace.model import Trace

_SETTLING_S = 1


@dataclass(frozen=True)
class Capture:
    """What a run has published."""

    outcome: Outcome
    traces: list["Trace"]
    profiles: list[Path]  # the quickest file to read each trace from again
    files: list[Path]
    warnings: list[str]
    notes: list[str]
    failures: list[GpuprofError] = field(default_factory=list)


def run_job(
    job: Job, staging: Staging, say: Callable[[str], object], *, keep_stdout_clean: bool = False
) -> Capture:
    readiness = Readiness(job.plan.steps, _SETTLING_S)
    # A program that is about to end is timing its last steps, which publishing would slow.
    ends_soon = job.program.built_in or job.plan.stop_after
    is_early = not (job.plan.whole or job.backend.saves_at_exit or ends_soon)
    publisher = None

    def publish_if_ready(outcome: Outcome) -> None:
        nonlocal publisher
        if is_early and readiness.is_ready(outcome.processes, expected=outcome.processes):
            publisher = publisher or make_publisher(job, staging)
            known, failed = len(publisher.files), len(publisher.failures)
            publisher.publish(outcome)
            for failure in publisher.failures[failed:]:
                say(f"gpuprof: {failure}")
            if len(publisher.files) > known:
                say(f"gpuprof: wrote {', '.join(map(str, publisher.files))}. The program runs on.")
                for warning in publisher.warn_of_secrets(outcome):
                    say(f"gpuprof: {warning}")  # now, since the end may be days away

    outcome = launch(job, staging.folder, publish_if_ready, keep_stdout_clean=keep_stdout_clean)
    return conclude(job, publisher or make_publisher(job, staging), outcome)


def make_publisher(job: Job, staging: Staging) -> "Publisher":
    from gpuprof.capture.publisher import Publisher  # Polars would delay the program's start

    return Publisher(job, staging)


def conclude(job: Job, publisher: "Publisher", outcome: Outcome) -> Capture:
    from gpuprof.capture import explain

    warnings = publisher.conclude(outcome)
    traces, files, failures = publisher.traces, publisher.files, list(publisher.failures)
    warnings += [warning for trace in traces for warning in trace.warnings]
    outcome = job.backend.compare_with_record(outcome, traces)
    if not outcome.status and (problem := explain.explain_missing_gpu_work(job, outcome, traces)):
        if job.mode == "kCUDA" or job.backend.always_traces_gpu:
            failures.append(GpuprofError(problem, log=outcome.log))
        else:
            warnings.append(problem)
    notes = [*explain.list_notes(job, outcome, files), *job.backend.list_notes(job, traces)]
    return Capture(outcome, traces, publisher.profiles, files, warnings, notes, failures)
