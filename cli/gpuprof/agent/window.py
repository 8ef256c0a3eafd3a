"""The capture window: it counts steps, and records the chosen ones with their markers."""

from __future__ import annotations

import math
import os
import platform
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Callable

import torch

from gpuprof.agent import gpu, ranks
from gpuprof.agent.endings import before_sudden_end
from gpuprof.agent.notebook import Notebook
from gpuprof.agent.recorders import End, make_recorder
from gpuprof.agent.recorders.operator_ranges import operator_ranges
from gpuprof.agent.timekeeper import Timekeeper
from gpuprof.agent.timings import Timings
from gpuprof.agent.trial import Trial
from gpuprof.errors import GpuprofError
from gpuprof.protocol import journal
from gpuprof.protocol.labels import CPU_ONLY, RANK_PREFIX, STEP_PREFIX, UNFINISHED
from gpuprof.protocol.plan import Plan
from gpuprof.protocol.status import Status
from gpuprof.system.signals import signals_deferred

# How long a rank waits for the others: in the program's own time, for their profilers to start,
# and in the background or at exit.
_BRIEF_S, _STARTING_S, _LONG_S = 3, 30, 600
# A program that would end with the window first takes some steps without the profiler. It takes
# the fewest if they last long, unless other ranks must end at the same step.
_SETTLING_STEPS, _FEWEST_TIMED_STEPS, _TIMED_STEPS, _TIMING_S = 2, 3, 8, 3


class _OpenRanges(threading.local):
    def __init__(self) -> None:
        self.ends: list[list[End]] = []


class Window:
    def __init__(
        self, plan: Plan, status: Status | None = None, timekeeper: Timekeeper | None = None
    ) -> None:
        self.plan = plan
        self.status = status or Status(rank=ranks.rank())
        self.timekeeper = timekeeper or Timekeeper(self._save_journal, since_start=not plan.alone)
        self.is_profiled = False  # the present step, if only by what a profiler leaves behind
        self._steps_after = 0  # the window's end
        self._closed_s = 0.0
        # The step at which it opens. A capture on demand is told later.
        self.first_step = math.inf if plan.on_demand else plan.warmup
        self.trial = None if plan.trial_s is None else Trial(plan, self.status, self.timekeeper)
        if self.trial and not plan.backend:
            self.first_step = math.inf
        self.waiting = True
        self.recording = False
        self._switching = False  # the agent itself is starting or stopping a profiler
        self._lock = threading.RLock()
        self.recorder = make_recorder(plan)
        self.notebook: Notebook | None = None
        self._open = _OpenRanges()
        self._end_step: End | None = None
        self._guards = ExitStack()
        self._timings = Timings()
        self._lingering: threading.Thread | None = None
        self._gave_way = self._prepared = self._is_abandoned = False
        self.save_status()

    @property
    def is_closed(self) -> bool:
        return not (self.waiting or self.recording or self._switching)

    @property
    def is_settled(self) -> bool:
        """Whether enough steps have followed the window to know their time without a profiler."""
        timed = self._steps_after - _SETTLING_STEPS
        is_slow = self.status.rank is None and time.monotonic() > self._closed_s + _TIMING_S
        return self.is_closed and timed >= (_FEWEST_TIMED_STEPS if is_slow else _TIMED_STEPS)

    def begin(self) -> None:
        """The first step is starting, if it has not already."""
        if self.status.active:
            return
        with self._lock:
            if not self.status.active:
                self.status.active, self.status.rank = True, ranks.rank()
                self._timings.note_border()
                self.save_status()
                self.timekeeper.begin()
                self._start_step()
                self.timekeeper.start_step(is_profiled=self.is_profiled)

    def step(self, kind: str = journal.PLAIN) -> bool:
        """One step has ended, and the next begins. True if it was the window's last."""
        with self._lock:
            if self._switching or self._is_abandoned or not self._is_on_recorded_thread():
                return False
            self.begin()
            was_profiled, was_closed = self.is_profiled, self.is_closed
            self.timekeeper.end_step(
                self.status.steps_seen, journal.PROFILED if was_profiled else kind
            )
            self.status.steps_seen += 1
            if was_closed:
                self._steps_after += 1
                self.is_profiled = self.status.opened and self._steps_after < _SETTLING_STEPS
            else:
                self._move_on()
            if was_profiled or self.is_profiled:
                self.timekeeper.start_step(is_profiled=self.is_profiled)
            if self.trial:
                self.trial.end_step(is_capturing=bool(self.plan.backend) and not self.is_settled)
            return self.is_closed and not was_closed and bool(self.status.steps_captured)

    def _move_on(self) -> None:
        if self._end_step:
            self._end_step()
            self._end_step = None
            self.status.steps_captured += 1
        elif self.first_step < math.inf:
            self._timings.note_border()
        if self.plan.whole or not 0 < self.plan.steps <= self.status.steps_captured:
            self._start_step()
        else:
            self.close(is_complete=True)

    def open_at(self, step: int) -> None:
        """Called between steps."""
        with self._lock:
            self.first_step = step
            self._start_step()
            self.timekeeper.start_step(is_profiled=self.is_profiled)

    def forget_steps(self) -> None:
        """What was counted so far was set-up, not steps."""
        if self.waiting and not self.plan.on_demand:
            self.status.steps_seen, self.status.active = 0, False
            self._timings.forget_steps()

    def enter(self, *names: str, is_phase: bool = False) -> None:
        """Open ranges, each inside the one before, which one `leave` ends."""
        if self.recording:
            if self.notebook and self.notebook.sampler:
                self.notebook.sampler.enter(in_framework=is_phase)
            self._open.ends.append([self.recorder.begin(name) for name in names])

    def leave(self) -> None:
        if self._open.ends:
            for end in reversed(self._open.ends.pop()):
                end()
            if self.notebook and self.notebook.sampler:
                self.notebook.sampler.leave()

    def note_line(self) -> AbstractContextManager[None]:
        """The exact line of a call that is about to be made."""
        return (self.notebook and self.notebook.sampler) or nullcontext()

    @contextmanager
    def mark(self, name: str) -> Iterator[None]:
        entered = self.recording
        self.enter(name)
        try:
            yield
        finally:
            if entered:
                self.leave()

    def open(self) -> None:
        self.waiting, self.is_profiled = False, True
        # This sets signal handlers, so it must stay outside the switch, which swaps them.
        self._guards.callback(before_sudden_end(self.close))
        with self._switch():
            self._prepare()
            gpu.finish_work()  # or the end of the warm-up would run inside the capture
            self.status.ready, self.status.rank = True, ranks.rank()
            self._wait_while(lambda peer: self._is_due(peer) and not peer.ready, _BRIEF_S)
            self.recorder.start()
            self.recording = self.status.opened = True
            # Profilers are slow to start, and the quickest rank would count that as a wait.
            self._wait_while(lambda peer: peer.ready and not peer.opened, _STARTING_S)
            if self.plan.backend:
                self.notebook = Notebook(self.recorder, for_memory=self.plan.memory)

    def close(self, *, is_complete: bool = False) -> None:
        """Stop, and keep what there is. Safe at any time, and more than once."""
        with self._lock:
            if self.is_closed or self._switching:
                return
            with self._switch():
                was_recording, self.recording, self.waiting = self.recording, False, False
                self._save_journal(self.timekeeper.describe())
                if was_recording:
                    self._stop(is_complete)
                elif not self.status.opened:
                    self.recorder.discard()
                    self.status.write(self.plan.folder, "timings", self._timings.as_chrome_trace())
            self._guards.close()
            self._closed_s = time.monotonic()

    def close_at_exit(self) -> None:
        """A rank that ends well stays until the others have their steps, or it would cut them."""
        if self.status.pid != os.getpid():
            return
        exception, now_ns = getattr(sys, "last_value", None), time.time_ns()
        self.close()
        if self.trial and exception is None and not self._is_abandoned:
            self.trial.end(has_run_out=True)
        self.end_journal()
        if self._lingering and exception is None:
            self._lingering.join()
        self.status.exited_ns = now_ns
        self.status.exception = "" if exception is None else type(exception).__name__
        self.save_status()

    def end_journal(self) -> None:
        self.timekeeper.stop()
        if self.status.active and not self._is_abandoned:
            self.timekeeper.collect()
            self._save_journal(self.timekeeper.describe())

    def abandon(self) -> None:
        """In a forked child: the capture is the parent's."""
        self.waiting = self.recording = False
        self._is_abandoned = True
        self.timekeeper.stop()
        self._open, self._lock, self._lingering = _OpenRanges(), threading.RLock(), None
        self._take_notebook()
        self.recorder.disown()
        self._guards.close()

    def make_way(self) -> None:
        """The program is starting a torch profiler of its own, and there can be only one."""
        if self._switching:
            return
        operator_ranges.end()
        if self._gave_way or self.is_closed or self.first_step == math.inf:
            return
        self._gave_way = True
        if self.recorder.is_torch_profiler:
            outcome = "gpuprof's capture ends there" if self.recording else "gpuprof gave way"
        else:
            outcome = "torch's operators may be missing, and so may GPU work if it traces CUDA"
        self.warn(
            f"The program starts a torch profiler of its own, and only one can run: {outcome}. "
            "Take it out, or give the trace that it writes to `gpuprof summary`."
        )
        if self.recorder.is_torch_profiler:
            self.close()

    def warn(self, message: str) -> None:
        if message not in self.status.warnings:
            self.status.warnings.append(message)
            self.save_status()

    def save_status(self) -> None:
        self.status.facts |= {"python": platform.python_version(), "torch": str(torch.__version__)}
        self.status.save(self.plan.folder)

    def _save_journal(self, text: str) -> None:
        self.status.write(self.plan.folder, "journal", text)

    def _is_due(self, peer: Status) -> bool:
        """It is about to open its window too, or nothing is recorded until it does."""
        is_near = peer.active and peer.steps_seen >= self.first_step - 1
        return is_near or peer.pid == self.plan.starter

    def _is_on_recorded_thread(self) -> bool:
        if self.recording and not self.recorder.sees_this_thread():
            self.warn("Steps moved to a thread that was not being recorded. Raise --warmup.")
            return False
        return True

    def _start_step(self) -> None:
        if self.waiting and (self.plan.whole or self.status.steps_seen >= self.first_step):
            self.open()
        elif self.waiting and self.status.steps_seen == self.first_step - 1:
            with self._switch():
                self._prepare()
        if self.recording:
            self._mark_operators()
            name = f"{STEP_PREFIX}{self.status.steps_seen}"
            self._end_step = self.recorder.begin(name, nested=False)

    def _mark_operators(self) -> None:
        self._switching = True
        try:
            if not self._gave_way:
                self.recorder.mark_operators()
        except RuntimeError as error:
            self.warn(f"torch's operators could not be marked: {error}")
        finally:
            self._switching = False

    def _prepare(self) -> None:
        """Profilers are slow at first, so they are set up a step early where there is one."""
        if self._prepared and self.recorder.sees_this_thread():
            return
        self.recorder.discard()
        self.recorder, self._prepared, self.is_profiled = make_recorder(self.plan), True, True
        self.recorder.prepare()

    def _take_notebook(self) -> Notebook | None:
        notebook, self.notebook = self.notebook, None
        if notebook:
            notebook.stop()
        return notebook

    def _stop(self, is_complete: bool) -> None:
        notebook = self._take_notebook()
        while self._open.ends:
            self.leave()
        if self._end_step:
            self.recorder.begin(UNFINISHED)()
            self._end_step()
            self._end_step = None
        if notebook:
            notebook.write()
        if self.status.rank is not None:
            self.recorder.begin(f"{RANK_PREFIX}{self.status.rank}")()
        if not (self.plan.gpu and torch.cuda.is_available()):
            self.recorder.begin(CPU_ONLY)()
        with suppress(RuntimeError):  # a GPU fault may be why the program is ending
            gpu.finish_work()
        self.status.done = True
        self.recorder.stop(self.status)
        self.timekeeper.survey.settle(self.status.steps_seen)
        self._save_journal(self.timekeeper.describe())
        is_shared = self.recorder.is_shared or self.plan.stop_after
        if (
            not is_shared
            or self._wait_while(lambda peer: not peer.done, _BRIEF_S)
            or not is_complete
        ):
            self.recorder.release()
        else:
            self._lingering = threading.Thread(target=self._release_later, daemon=True)
            self._lingering.start()

    def _release_later(self) -> None:
        ranks.wait_while(self.status, self.plan.folder, lambda peer: not peer.done, _LONG_S)
        self.recorder.release()
        with self._lock:
            self.status.finished = True
            self.save_status()

    @contextmanager
    def _switch(self) -> Iterator[None]:
        """Nothing interrupts a start or a stop, and their failure is not the program's."""
        with signals_deferred():
            self._switching = True
            try:
                yield
            except Exception as error:
                self.waiting = False
                own = isinstance(error, GpuprofError)
                self.status.error = str(error) if own else f"The profiler failed: {error!r}."
                print(f"gpuprof: {self.status.error}", file=sys.stderr)
            finally:
                self._switching = False
                self.status.finished = self.is_closed and not self._lingering
                self.save_status()

    def _wait_while(self, is_awaited: Callable[[Status], bool], patience_s: float) -> bool:
        self.save_status()
        if self.plan.alone or self.plan.whole:
            return True
        return ranks.wait_while(self.status, self.plan.folder, is_awaited, patience_s)
