"""Timing every step of a run, on the host and on the GPU, without ever waiting for the GPU."""

from __future__ import annotations

import json
import os
import threading
from collections import deque
from contextlib import suppress
from dataclasses import asdict
from typing import Any, Callable

from gpuprof.agent import gpu, scheduling
from gpuprof.agent.lookout import Lookout
from gpuprof.agent.sampler import clock
from gpuprof.agent.survey import Survey
from gpuprof.protocol.journal import PLAIN, PROFILED, Cell, Cells, Journal, keep_common

_SAVE_EVERY_NS, _SCHEDULER_EVERY_NS = 2 * 10**9, 50 * 10**6
_QUICKEST_STEPS = 7
_EXACT_STEPS = 100  # each of which has its own figures from the scheduler


class Timekeeper:
    def __init__(self, write: Callable[[str], object], *, since_start: bool) -> None:
        """`write` stores the journal. It covers the whole process, or else the time from now."""
        self._write, self._lock = write, threading.RLock()
        self._saved = clock()
        self._born = self._saved - (scheduling.read_age() if since_start else 0)
        self.survey = Survey()
        self._journal, self._cells = Journal(os.getpid(), settings=self.survey.settings), Cells()
        self._start: tuple[int, int, int] | None = None  # the clock, and the scheduler's figures
        self._event: Any = None
        self._unfinished: deque[tuple[Cell, Any, Any]] = deque()  # on the GPU, between two events
        self._throttled_before = self._scheduler_read = 0
        self._lookout = Lookout(self._save_when_due)

    def begin(self) -> None:
        """The first step is starting. Any that were counted before were start-up."""
        with self._lock:
            self._journal.start_up_ns = clock() - self._born
            self._journal.start_up = keep_common(self._lookout.take_samples())
            self._cells, self._throttled_before = Cells(), scheduling.read_throttling()
            self._unfinished.clear()
            self._journal.quickest_host_ns = []
            self._start, self._journal.switching_ns = None, 0
            self._lookout.thread = threading.get_ident()
            self._lookout.start_counting()
            self.survey.begin()

    def start_step(self, *, is_profiled: bool) -> None:
        """After a profiler has been switched, whose time belongs to no step."""
        self._lookout.is_resting = is_profiled
        self._lookout.take_samples()
        self._event = None if is_profiled else gpu.mark_time()
        before, self._start = self._start, self._read_clocks()
        self._journal.switching_ns += self._start[0] - before[0] if before else 0

    def end_step(self, number: int, kind: str) -> None:
        """The next one starts at once."""
        may_wait = kind == PLAIN and number > _EXACT_STEPS
        start, self._start = self._start, self._read_clocks(may_wait=may_wait)
        if start is None:
            return
        ns, cpu_ns, queue_ns = (new - old for new, old in zip(self._start, start))
        if self._lookout.thread != threading.get_ident():  # those are another thread's figures
            self._lookout.thread, cpu_ns, queue_ns = threading.get_ident(), 0, 0
        samples = keep_common(self._lookout.take_samples()) if self._lookout.samples else {}
        cell = Cell(number, kind, 1, ns, cpu_ns, queue_ns, samples)
        opening, self._event = self._event, None if kind == PROFILED else gpu.mark_time()
        with self._lock:
            if opening and kind == PLAIN:
                quickest = sorted([*self._journal.quickest_host_ns, ns])
                self._journal.quickest_host_ns = quickest[:_QUICKEST_STEPS]
            self._unfinished.append((cell, opening, self._event))
            self.collect()

    def collect(self) -> None:
        """Take the steps that the GPU has finished. A step ends with both its host and its work."""
        with self._lock:
            while self._unfinished:
                cell, opening, closing = self._unfinished[0]
                with suppress(RuntimeError):  # after a fault, or a move to another GPU
                    if opening and closing:
                        if not closing.query():
                            return
                        cell.ns = round(opening.elapsed_time(closing) * 1e6)
                self._cells.add(self._unfinished.popleft()[0])

    def describe(self) -> str:
        with self._lock:
            journal, lookout = self._journal, self._lookout
            journal.total_ns = clock() - self._born
            journal.cells = list(self._cells.by_key.values())
            journal.ending = keep_common(lookout.samples.copy())
            journal.throttled_ns = scheduling.read_throttling() - self._throttled_before
            journal.contended_share = lookout.contended_share
            journal.busy_thread = lookout.find_busy_thread() or journal.busy_thread
            return json.dumps(asdict(journal))

    def stop(self) -> None:
        self._lookout.stop()

    def _read_clocks(self, *, may_wait: bool = False) -> tuple[int, int, int]:
        """The scheduler's figures are slow to read, so one short step gets those of several."""
        now = clock()
        if may_wait and self._start and now < self._scheduler_read + _SCHEDULER_EVERY_NS:
            return now, self._start[1], self._start[2]
        self._scheduler_read = now
        return (now, *scheduling.read_thread(threading.get_native_id()))

    def _save_when_due(self) -> None:
        """In case the process is killed. The longer it has run, the less often."""
        now = clock()
        is_due = now - self._saved > max(_SAVE_EVERY_NS, (now - self._born) / 50)
        if is_due and self._cells.by_key and not self._lookout.is_resting:
            self._saved = now
            self._write(self.describe())
