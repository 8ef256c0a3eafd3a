"""From what the user asked for to a Job, with every refusal that can come before the launch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpuprof.capture import choice
from gpuprof.capture.backends.base import Needs
from gpuprof.capture.config.merging import Config
from gpuprof.capture.job import Job
from gpuprof.capture.kernel_choice import KernelChoice
from gpuprof.capture.output_names import OutputNames, node_tag
from gpuprof.capture.program import Program
from gpuprof.capture.request import DrawTimeline
from gpuprof.errors import GpuprofError
from gpuprof.protocol.plan import Plan
from gpuprof.system import gpus
from gpuprof.wording import counted


@dataclass(frozen=True)
class Planned:
    job: Job
    announcement: str
    warnings: list[str]


def plan_job(
    program: Program,
    wishes: Plan,
    config: Config,
    *,
    mode: str,
    backend_name: str,
    output: Path | None,
    draw_timeline: DrawTimeline,
    window_given: bool = False,
    backend_arguments: Sequence[str] = (),
    verbose: bool = False,
    kernels: KernelChoice | None = None,
) -> Planned:
    if output is not None and (not output.name or output.is_dir()):
        raise GpuprofError(f"{output} is a folder. Name a file in it, such as {output / 'run'}.")
    uses_torch = program.built_in or window_given or program.may_use_torch()
    needs = Needs(gpus.visible_gpus(), mode, uses_torch, bool(config.counters), wishes.on_demand)
    chosen = choice.choose(
        "ncu" if kernels and backend_name == "auto" else backend_name, output, needs
    )
    backend = chosen.backend
    if kernels and not backend.replays_kernels:
        raise GpuprofError(
            f"--kernel, --hottest-of and --launches are for ncu: {backend.title} records every "
            "kernel. Use --backend ncu, or leave them out.",
            status=2,
        )
    if backend_arguments and not backend.is_external:
        raise GpuprofError(
            f"--backend-arg is for nsys, nvprof and ncu: {backend.title} has no command line. "
            "Add --backend nsys, or use --shapes, --stacks and --memory.",
            status=2,
        )
    has_no_steps = not uses_torch and backend.is_external
    plan = replace(
        wishes,
        backend=backend.name,
        gpu=mode != "kCPU",
        whole=wishes.whole or has_no_steps or config.options.get("enableonstart") == "1",
        memory=wishes.memory or "trackallocations" in config.options,
    )
    _refuse_conflicts(plan)
    names = OutputNames.of(output or Path(program.name), backend.suffixes)
    job = Job(
        program=program,
        backend=backend,
        mode=mode,
        plan=plan,
        config=config,
        names=names.tagged(node_tag(program.command)),
        draw_timeline=draw_timeline,
        output=output,
        tool=chosen.tool,
        backend_arguments=tuple(backend_arguments),
        verbose=verbose,
        kernels=kernels or KernelChoice(),
    )
    warnings = [*config.warnings, *config.unhonoured(backend.name), *backend.list_doubts(job)]
    announcement = (
        f"Profiling {program.name} with {backend.title} ({chosen.reason}): {_describe(plan)}."
    )
    if backend.replays_kernels:
        launches = counted(job.kernels.launches, "launch", "launches")
        announcement += f" It replays at most {launches}, of {job.kernels.description}."
    return Planned(job, announcement, warnings)


def _refuse_conflicts(plan: Plan) -> None:
    if plan.on_demand and (plan.whole or plan.stop_after):
        raise GpuprofError(
            "--on-demand captures some steps at each trigger, and lets the program run on. "
            "Leave out --whole, --stop-after and `enableonstart 1`.",
            status=2,
        )
    if plan.whole and plan.stop_after:
        raise GpuprofError(
            "--stop-after ends the program after its capture window, but this run captures the "
            "whole program. Leave out --stop-after, or --whole.",
            status=2,
        )


def _describe(plan: Plan) -> str:
    if plan.on_demand:
        return f"nothing until `gpuprof trigger {os.getpid()}`"
    if plan.whole:
        return "all of it"
    return f"{counted(plan.steps, 'step')} after {plan.warmup} of warm-up"
