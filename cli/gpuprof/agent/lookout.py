"""A thread that glances at the program now and then, all through its run."""

from __future__ import annotations

import gc
import os
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Callable

from gpuprof.agent import scheduling, stacks
from gpuprof.agent.sampler import clock
from gpuprof.protocol import labels
from gpuprof.protocol.journal import BusyThread

_INTERVAL_S = 0.03
_CONTENDED_NS = 3_000_000  # late; a thread that has the GIL keeps it for 5 ms
_LONG_COLLECTION_NS = 1_000_000


class Lookout:
    def __init__(self, meanwhile: Callable[[], object]) -> None:
        """`meanwhile` is called on its thread, after each glance."""
        self.thread = threading.get_ident()  # the one that it watches
        self.is_resting = False
        self._meanwhile, self._is_running = meanwhile, True
        self.samples: Counter[str] = Counter()
        self._has_lines = os.environ.get("GPUPROF_LINES") != "0"
        self._since = self._collection_start = clock()
        self.start_counting()
        gc.callbacks.append(self._note_collection)
        threading.Thread(target=self._watch, name="gpuprof-lookout", daemon=True).start()

    def start_counting(self) -> None:
        self._glances = self._late_glances = 0
        self._ran_before = self._read_threads()

    def take_samples(self) -> Counter[str]:
        """The time at each stack since the last call. A pause's name comes before its stack."""
        samples, self.samples = self.samples, Counter()
        return samples

    @property
    def contended_share(self) -> float:
        return self._late_glances / max(self._glances, 1)

    def find_busy_thread(self) -> BusyThread | None:
        ran = self._read_threads() - self._ran_before
        for thread, ns in ran.most_common(1):
            stack = stacks.walk(stacks.find_frames().get(thread.ident or 0))
            return BusyThread(thread.name, ns, stack.as_text() if self._has_lines else "")
        return None

    def stop(self) -> None:
        self._is_running = False
        with suppress(ValueError):
            gc.callbacks.remove(self._note_collection)

    def _read_threads(self) -> Counter[threading.Thread]:
        others = (t for t in threading.enumerate() if t.ident != self.thread)
        own = (t for t in others if not t.name.startswith("gpuprof-"))
        return Counter({t: scheduling.read_thread(t.native_id or 0)[0] for t in own})

    def _watch(self) -> None:
        while self._is_running:
            due = clock() + _INTERVAL_S * 1e9
            time.sleep(_INTERVAL_S)
            now = clock()
            if not self.is_resting:
                self._glances += 1
                self._late_glances += now - due > _CONTENDED_NS
                self._sample(now - self._since)
            self._since = now
            if self._is_running:
                self._meanwhile()

    def _sample(self, ns: int, pause: str = "") -> None:
        if self._has_lines and ns > 0:
            stack = stacks.walk(stacks.find_frames().get(self.thread))
            self.samples[f"{pause or stack.pause}\n{stack.as_text()}"] += ns

    def _note_collection(self, phase: str, _details: dict[str, int]) -> None:
        """A collection keeps the GIL, so no glance falls inside one."""
        if phase == "start":
            self._collection_start = clock()
        elif (ns := clock() - self._collection_start) > _LONG_COLLECTION_NS:
            self._since += ns
            self._sample(ns, labels.GARBAGE_COLLECTION)
