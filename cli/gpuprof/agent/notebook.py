"""What a window notes beside its ranges: lines, pauses, and the memory that models hold."""

from __future__ import annotations

import os

from gpuprof.agent.recorders.base import Recorder
from gpuprof.agent.residents import Residents
from gpuprof.agent.sampler import Sampler, clock
from gpuprof.protocol import notes

_INTERVAL_S = 0.005
_INTERVAL_FOR_MEMORY_S = 0.0001  # a line that takes no time can allocate much
_CLOCK_READINGS = 3  # the quickest counts


class Notebook:
    """It is begun on the stepping thread."""

    def __init__(self, recorder: Recorder, *, for_memory: bool) -> None:
        self._recorder = recorder
        self._mark_clock()
        self.residents = Residents()
        interval_s = _INTERVAL_FOR_MEMORY_S if for_memory else _INTERVAL_S
        self.sampler = None if os.environ.get("GPUPROF_LINES") == "0" else Sampler(interval_s)

    def stop(self) -> None:
        if self.sampler:
            self.sampler.stop()

    def write(self) -> None:
        self._mark_clock()
        sampled = self.sampler.list_notes() if self.sampler else {}
        for name in notes.pack({**sampled, "residents": self.residents.measure()}):
            self._recorder.begin(name)()

    def _mark_clock(self) -> None:
        for _ in range(_CLOCK_READINGS):
            self._recorder.begin(f"{notes.CLOCK_PREFIX}{clock()}")()
