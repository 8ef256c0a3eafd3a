"""Capturing a block of code."""

import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprof.api.profiles import Profile, StrPath
from gpuprof.api.shown import check_choice
from gpuprof.api.timelines import draw_capture
from gpuprof.capture.config.merging import merged
from gpuprof.capture.job import Job
from gpuprof.capture.output_names import OutputNames
from gpuprof.capture.planning import plan_job
from gpuprof.capture.program import Program
from gpuprof.capture.recovery import stage
from gpuprof.capture.request import Outcome
from gpuprof.capture.runner import conclude, make_publisher
from gpuprof.errors import GpuprofError
from gpuprof.protocol.choices import MODES, SORT_COLUMNS
from gpuprof.protocol.plan import Plan
from gpuprof.system.outputs import Staging
from gpuprof.system.signals import signals_deferred

if TYPE_CHECKING:
    from gpuprof.agent.window import Window


class Profiler(Profile):
    """A capture in progress. After its `with` block, it is the Profile that was captured."""

    def __init__(self, window: "Window") -> None:
        super().__init__()
        self._window = window
        self._ended = False
        self.files: list[Path] = []

    def step(self) -> None:
        """Say that a step has ended."""
        self._window.step()

    def _end(self, job: Job, staging: Staging, *, failed: bool) -> None:
        if self._ended:
            return
        self._ended = True
        self._window.close()
        self._window.end_journal()
        try:
            with signals_deferred():
                outcome = Outcome([self._window.status], 0, interrupted=failed)
                capture = conclude(job, make_publisher(job, staging), outcome)
        except GpuprofError:
            if failed:  # the program's own exception says more
                return
            raise
        own = {warning for trace in capture.traces for warning in trace.warnings}
        notes = [warning for warning in capture.warnings if warning not in own]
        super().__init__(capture.traces, [*notes, *map(str, capture.failures)])
        self.files = capture.files


@contextmanager
def profile(
    mode: str = "kAll",
    sorted_key: str | None = "total",
    output: StrPath | None = None,
    *,
    force: bool = False,
    warmup: int = 0,
    steps: int | None = None,
    shapes: bool = False,
    stacks: bool = False,
    memory: bool = False,
) -> Iterator[Profiler]:
    """Profile a block with torch.profiler, and print its tables unless `sorted_key` is None.

    `output` names the trace, and with it the files that `gpuprof run` would write; without it,
    nothing is written. `warmup` and `steps` count calls of `step()`, and narrow the capture.
    """
    from gpuprof.agent import attach, ranks
    from gpuprof.agent.endings import before_sudden_end

    check_choice("mode", str(mode).lower(), MODES, shown=MODES.values())
    check_choice("sorted_key", sorted_key or "total", SORT_COLUMNS)
    if warmup < 0 or (steps is not None and steps < 1):
        raise GpuprofError("warmup must be at least 0, and steps at least 1.")
    wishes = Plan(warmup=warmup, steps=steps or 0, whole=not warmup and not steps, alone=True)
    with ExitStack() as stack:
        target = output or Path(stack.enter_context(tempfile.TemporaryDirectory())) / "profile"
        job = plan_job(
            Program(tuple(sys.orig_argv), "profile", built_in=True),
            replace(wishes, shapes=shapes, stacks=stacks, memory=memory),
            merged([]),
            mode=MODES[mode.lower()],
            backend_name="torch",
            output=Path(target).absolute(),
            draw_timeline=draw_capture,
        ).job
        names = OutputNames.of(Path(target).absolute(), job.backend.suffixes)
        rank = ranks.rank()
        job = replace(job, names=names if rank is None else names.tagged(f"rank{rank}"))
        staging = stack.enter_context(stage(job, job.outputs, force=force, warn=warnings.warn))
        plan = replace(job.plan, folder=str(staging.folder))
        profiler = Profiler(stack.enter_context(attach.block(plan)))

        def end_early() -> None:
            if os.getpid() == profiler._window.status.pid:
                profiler._end(job, staging, failed=True)
                stack.close()

        stack.callback(before_sudden_end(end_early))
        try:
            profiler._window.begin()
            yield profiler
        except BaseException:
            profiler._end(job, staging, failed=True)
            raise
        profiler._end(job, staging, failed=False)
    profiler.files = profiler.files if output else []
    for message in profiler.warnings:
        warnings.warn(message, stacklevel=3)
    if sorted_key:
        print(profiler.summary(sorted_key))
