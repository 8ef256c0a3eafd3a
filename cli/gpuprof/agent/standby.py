"""Waiting for a capture on demand, and agreeing with the other ranks on its first step."""

from __future__ import annotations

import math
import threading
import time
from dataclasses import replace

import torch

from gpuprof.agent import ranks
from gpuprof.agent.recorders.operator_ranges import operator_ranges
from gpuprof.agent.window import Window
from gpuprof.protocol.plan import Plan

# Ranks that wait for each other all know the latest of their steps one step after it, and their
# profilers need another to get ready.
_STEPS_TO_AGREE = 2
_MOST_STEPS_APART = 8  # ranks that are further apart do not wait for each other
_PATIENCE_S = 3


class Standby:
    def __init__(self, idle: Window) -> None:
        self.idle = idle  # it counts the steps between captures, and never opens
        self._served = ""
        self._heard_s = 0.0
        self._lock = threading.Lock()

    def choose_window(self, window: Window) -> Window:
        """Called after each step: the window for the next one."""
        with self._lock:
            if window is self.idle:
                window = self._take_request() or window
            elif window.is_closed and not window.is_profiled:
                self.idle.status.steps_seen = window.status.steps_seen
                return self.idle
            if window is not self.idle and window.first_step == math.inf:
                self._agree_on_first_step(window)
            return window

    def _take_request(self) -> Window | None:
        plan = Plan.read_request(self.idle.plan.folder)
        if plan is None or plan.folder == self._served:
            return None
        if torch.autograd._profiler_enabled() and not operator_ranges.is_paused:
            return None  # until the program's own profiler has finished
        self._served, self._heard_s = plan.folder, time.monotonic()
        idle = self.idle.status
        status = replace(idle, rank=ranks.rank(), triggered_at=idle.steps_seen, warnings=[])
        return Window(plan, status, self.idle.timekeeper)

    def _agree_on_first_step(self, window: Window) -> None:
        """Without waiting, since a rank that has yet to hear may be blocked on this one."""
        me = window.status
        own = me.triggered_at or 0
        expected = sum(peer.active for peer in ranks.find_peers(me, self.idle.plan.folder))
        theirs = [peer.triggered_at or 0 for peer in ranks.find_peers(me, window.plan.folder)]
        is_overdue = me.steps_seen > own + _STEPS_TO_AGREE and (
            time.monotonic() > self._heard_s + _PATIENCE_S
        )
        if len(theirs) >= expected or is_overdue:
            latest = max(step for step in (own, *theirs) if step <= own + _MOST_STEPS_APART)
            first = latest + (_STEPS_TO_AGREE if theirs else 1)
            window.open_at(max(first, window.plan.warmup))
