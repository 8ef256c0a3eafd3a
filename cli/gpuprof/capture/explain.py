"""Saying plainly how a run went, from what its processes reported."""

import signal
from collections.abc import Sequence
from pathlib import Path

from gpuprof.capture.job import Job
from gpuprof.capture.request import Outcome
from gpuprof.errors import GpuprofError
from gpuprof.protocol.status import Status
from gpuprof.system import gpus
from gpuprof.trace.model import Trace
from gpuprof.wording import counted, spell

_SIGNALS = {128 + number: number.name for number in signal.Signals}


def is_whole(job: Job, outcome: Outcome) -> bool:
    """A window that has all its steps is whole, whatever becomes of the program afterwards."""
    if job.plan.whole or not job.plan.steps:
        is_missed = not job.plan.whole and not all(p.opened for p in outcome.workers)
        return not (outcome.status or outcome.interrupted or is_missed)
    return all(_has_its_steps(job, p) and not p.error for p in outcome.workers)


def list_warnings(job: Job, outcome: Outcome) -> list[str]:
    messages: list[str] = []
    for process in outcome.workers:
        own = [*filter(None, [process.error]), *process.warnings]
        if process.finished and not own:  # one that was killed could not say how far it got
            own = [_explain_shortfall(job, process)]
        messages += filter(None, own)
    if outcome.disk_fault and (outcome.status or not is_whole(job, outcome)):
        messages.append(outcome.disk_fault)
    if outcome.interrupted:
        messages.append("The run was interrupted. What had been recorded is kept.")
    elif outcome.status:
        messages.append(f"{explain_failure(outcome)} What had been recorded is kept.")
    return list(dict.fromkeys(messages))


def explain_no_capture(job: Job, outcome: Outcome, diagnostics: str = "") -> GpuprofError:
    backend = job.backend
    errors = [process.error for process in outcome.processes if process.error]
    opened = [process for process in outcome.processes if process.opened]
    if outcome.interrupted:
        cause = "The run was interrupted before anything was captured."
    elif outcome.disk_fault:
        failure = explain_failure(outcome) if outcome.status and outcome.processes else ""
        cause = f"Nothing was captured. {outcome.disk_fault} {failure}".strip()
    elif errors:
        cause = f"Nothing was captured. {errors[0]}"
    elif not outcome.was_started:
        cause = f"{backend.title} did not start the program. Its message is above."
    elif outcome.status:
        hint = "" if outcome.status in _SIGNALS else "; the output above should say why"
        cause = f"{explain_failure(outcome)} Nothing was captured{hint}."
    elif opened and not backend.is_external:
        shortfall = _explain_shortfall(job, opened[0])
        cause = f"Nothing was captured. {shortfall or 'The program ran no torch operator.'}"
    elif outcome.processes or job.program.built_in or (backend.is_external and job.plan.whole):
        cause = f"{backend.title} recorded nothing. " + (
            backend.explain_silence(job, outcome)
            or diagnostics
            or "Check that the program uses CUDA or NVTX, and run `gpuprof doctor`."
        )
    else:
        fix = "add --whole" if backend.is_external else "use --backend nsys --whole"
        cause = (
            "Nothing was captured: gpuprof saw no Python process import torch. If the program "
            f"does not use torch, {fix}. If it does, make sure that it adds to PYTHONPATH rather "
            "than replacing it, and does not run Python with -I, -E or -S."
        )
    return GpuprofError(cause, status=outcome.status or 1, log=outcome.log)


def explain_failure(outcome: Outcome) -> str:
    name = _SIGNALS.get(outcome.status or 0)
    failure = f"The program failed with exit status {outcome.status}."
    if name:
        failure = f"The program was killed by {name} (exit status {outcome.status})."
    rank = _name_dead_rank(outcome)
    memory = ""
    # The kernel's count is the whole machine's, so it matters only if something here was killed.
    if outcome.ran_out_of_memory and (name == "SIGKILL" or _find_abrupt_death(outcome)):
        memory = "The kernel's out-of-memory killer struck during the run: use less host memory."
    elif name == "SIGKILL":
        memory = "That signal usually comes from the out-of-memory killer, or from a scheduler."
    return " ".join(filter(None, [failure, rank, memory]))


def list_notes(job: Job, outcome: Outcome, files: Sequence[Path]) -> list[str]:
    """What was captured, and what to know about its files."""
    lines = []
    found = [process for process in outcome.workers if process.steps_captured]
    if found and found[0].step_source:
        each = f" in each of {len(found)} processes" if len(found) > 1 else ""
        steps = counted(min(process.steps_captured for process in found), "step")
        lines.append(f"Captured {steps}{each}, ended by {found[0].step_source}.")
    if any(file.name.endswith(".timeline.json") for file in files):
        lines.append("Open the timeline at https://ui.perfetto.dev")
    return lines


def explain_missing_gpu_work(job: Job, outcome: Outcome, traces: Sequence[Trace]) -> str:
    """Why there is no GPU work in a capture that should have some; empty if all is well."""
    captured = job.plan.whole or any(process.opened for process in outcome.processes)
    has_gpu = gpus.visible_gpus() or job.backend.always_traces_gpu or job.mode == "kCUDA"
    has_work = any(trace.activities.height or trace.replays for trace in traces)
    if not (captured and job.plan.gpu and has_gpu) or has_work:
        return ""
    said = " ".join(traces[0].diagnostics)
    return (
        f"{job.backend.title} recorded no GPU work. Either the program ran on the CPU, or the "
        "profiler could not attach to the GPU: `gpuprof doctor` checks torch and the driver."
        + (f" The profiler said: {said}" if said else "")
    )


def _list_ranks(outcome: Outcome) -> dict[int, Status]:
    return {p.pid: p for p in outcome.workers if p.is_local and p.rank is not None}


def _find_first_to_end(outcome: Outcome) -> Status | None:
    return next(filter(None, map(_list_ranks(outcome).get, outcome.deaths)), None)


def _find_abrupt_death(outcome: Outcome) -> Status | None:
    first = _find_first_to_end(outcome)
    return first if first and not first.exited_ns else None


def _name_dead_rank(outcome: Outcome) -> str:
    """The first to end, or else the first to raise, since the others follow it."""
    if dead := _find_abrupt_death(outcome):
        return (
            f"{dead.title} died first, and abruptly, as from a "
            "crash, a signal or the out-of-memory killer."
        )
    if raised := [process for process in _list_ranks(outcome).values() if process.exception]:
        first = min(raised, key=lambda process: process.exited_ns)
        return f"{first.title} raised {first.exception} first."
    ended = _find_first_to_end(outcome)
    return f"{ended.title} exited first." if ended else ""


def _has_its_steps(job: Job, process: Status) -> bool:
    return process.opened and process.steps_captured >= job.plan.steps


def _explain_shortfall(job: Job, process: Status) -> str:
    plan = job.plan
    if plan.whole or _has_its_steps(job, process):
        return ""
    if process.opened or plan.on_demand:
        return (
            f"The program ended after {process.steps_captured} of the "
            f"{counted(plan.steps, 'step')} asked for."
        )
    if process.steps_seen:
        return (
            f"The program ended after {counted(process.steps_seen, 'step')}, before the capture "
            f"window opened, so there are only step times. Use a {spell('--warmup')} below "
            f"{process.steps_seen}, or {spell('--whole')} to capture everything."
        )
    if process.idle_optimizer:
        return (
            "The program showed no steps: it ran a model, but no optimizer stepped. So there is "
            "only its running time. Use --step-on module to count calls of the model, or --whole "
            "to capture everything."
        )
    return (
        "The program showed no steps: no optimizer stepped, and no model was called outside "
        "compiled code. So there is only its running time. Use --whole to capture everything."
    )
