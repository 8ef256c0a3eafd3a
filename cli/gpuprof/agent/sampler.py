"""Which of the program's lines the stepping thread is at, all through a window.

Another thread looks at intervals. The stepping thread also notes its own place at each phase's
start and end, and around the modules that the program itself calls, so those have exact lines.
"""

from __future__ import annotations

import gc
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from gpuprof.agent import stacks
from gpuprof.agent.guards import Guards
from gpuprof.agent.stacks import Caller, Stack
from gpuprof.protocol import labels

_LATE_NS = 10_000_000
_SWITCH_S = 0.0001  # Python that keeps the GIL for less than this goes to the next operator's line
_MOST_SAMPLES = 2_000_000
_SHORTEST_COLLECTION_NS = 50_000

clock = time.perf_counter_ns


class Sampler:
    """Samples are kept as plain numbers, which give the garbage collector nothing to do."""

    def __init__(self, interval_s: float) -> None:
        self._thread, self._interval_s = threading.get_ident(), interval_s
        self._stacks: dict[Stack, int] = {}
        self._samples: list[int] = []  # three numbers each: the time, the stack, and if it is exact
        self._callers = [Caller()]
        self._frameworks: list[stacks.Frames] = []
        self._collections: list[int] = []  # starts and ends
        self._collection_start = self._start = clock()
        self._guards = Guards()
        self._old_switch_s = sys.getswitchinterval()
        self._is_running = True
        sys.setswitchinterval(min(self._old_switch_s, _SWITCH_S))
        gc.callbacks.append(self._note_collection)
        threading.Thread(target=self._sample, name="gpuprof-sampler", daemon=True).start()

    def enter(self, *, in_framework: bool = False) -> None:
        """With `in_framework`, it also notes where that is, which takes longer."""
        if threading.get_ident() == self._thread:
            caller = stacks.find_caller(frame := sys._getframe(2), self._callers[-1])
            self._callers.append(caller)
            self._frameworks.append(stacks.walk(frame).framework if in_framework else ())
            self._add(Stack(caller.frames, framework=self._frameworks[-1]), is_exact=True)

    def leave(self) -> None:
        if threading.get_ident() == self._thread and len(self._callers) > 1:
            caller = stacks.find_caller(sys._getframe(2), self._callers.pop())
            self._add(Stack(caller.frames, framework=self._frameworks.pop()), is_exact=True)

    def __enter__(self) -> None:
        self.enter()

    def __exit__(self, *_: object) -> None:
        self.leave()

    def stop(self) -> None:
        if self._is_running:
            self._is_running, self._callers = False, [Caller()]
            with suppress(ValueError):
                gc.callbacks.remove(self._note_collection)
            if abs(sys.getswitchinterval() - _SWITCH_S) < 1e-5:  # or the program has set its own
                sys.setswitchinterval(self._old_switch_s)

    def list_notes(self) -> dict[str, Any]:
        """Each sample stands for the time since the one before, as a call that keeps the GIL is
        seen only when it ends. An exact one shares that time with a sample before it."""
        known, samples = list(self._stacks), self._samples[:]
        rows = sorted(zip(samples[::3], samples[1::3], samples[2::3]))
        ends, numbers = [self._start], list[int]()
        for (time_ns, number, is_exact), later in zip(rows, [*rows[1:], None]):
            if later and later[2] and not is_exact:
                time_ns = (time_ns + later[0]) // 2
            if numbers and numbers[-1] == number:
                ends[-1] = time_ns
            else:
                ends.append(time_ns)
                numbers.append(number)
        return {
            "start": self._start,
            "stacks": [stack.as_text() for stack in known],
            "lengths": [end - start for start, end in zip(ends, ends[1:])],
            "numbers": numbers,
            "pauses": self._list_pauses([known[number].pause for number in numbers], ends),
        }

    def _list_pauses(self, kinds: list[str], ends: list[int]) -> list[tuple[str, int, int]]:
        pauses: list[tuple[str, int, int]] = []
        for kind, start, end in zip(kinds, ends, ends[1:]):
            if kind and pauses and pauses[-1][::2] == (kind, start):
                start = pauses.pop()[1]
            pauses += [(kind, start, end)] if kind else []
        named = [
            (self._guards.name(start, end) if kind == labels.COMPILATION else kind, start, end)
            for kind, start, end in pauses
        ]
        times = zip(self._collections[::2], self._collections[1::2])
        return named + [(labels.GARBAGE_COLLECTION, start, end) for start, end in times]

    def _add(self, stack: Stack, *, is_exact: bool) -> None:
        if len(self._samples) < 3 * _MOST_SAMPLES:
            number = self._stacks.setdefault(stack, len(self._stacks))
            self._samples += (clock(), number, is_exact)

    def _sample(self) -> None:
        asleep_since = clock()
        while self._is_running:
            # A collection keeps the GIL too, and has a sample of its own.
            is_late = clock() - max(asleep_since, *self._collections[-1:], 0) > _LATE_NS
            stack = stacks.walk(stacks.find_frames().get(self._thread), is_late=is_late)
            if stack.pause == labels.COMPILATION:
                self._guards.look(clock())
            self._add(stack, is_exact=False)
            asleep_since = clock()
            time.sleep(self._interval_s)

    def _note_collection(self, phase: str, _details: dict[str, int]) -> None:
        now = clock()
        if phase == "start":
            self._collection_start = now
        elif now - self._collection_start >= _SHORTEST_COLLECTION_NS:
            self._collections += (self._collection_start, now)
            is_own_thread = threading.get_ident() == self._thread
            frame = sys._getframe(1) if is_own_thread else stacks.find_frames().get(self._thread)
            self._add(stacks.walk(frame), is_exact=False)
