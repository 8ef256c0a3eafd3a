"""The agent's record of a whole run, in a size that does not grow with it. It is in `.run.json`.

Steps are added up in cells, by when they came and by how long they took. So a reader can still
tell rare slow steps from ordinary ones, and a drift from either.
"""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field

from gpuprof.protocol.settings import Settings

PLAIN, PROFILED, PREFILL = "", "profiled", "prefill"  # kinds of step
FIRST_STEPS = 8  # which have cells of their own, since any of them may be set-up
_MOST_STRETCHES, _CELLS_PER_DOUBLING, _MOST_STACKS = 24, 4, 12


@dataclass
class Cell:
    first: int  # the number of its first step
    kind: str
    steps: int
    ns: int
    cpu_ns: int  # of the stepping thread
    queue_ns: int  # for which that could have run, and had no core
    samples: dict[str, int]  # the time at each of the most common stacks

    def add(self, other: Cell) -> None:
        self.first, self.steps = min(self.first, other.first), self.steps + other.steps
        self.ns, self.cpu_ns = self.ns + other.ns, self.cpu_ns + other.cpu_ns
        self.queue_ns += other.queue_ns
        if other.samples:
            self.samples = keep_common(Counter(self.samples) + Counter(other.samples))


@dataclass
class BusyThread:
    name: str
    cpu_ns: int
    stack: str


@dataclass
class Journal:
    pid: int
    total_ns: int = 0  # since the process started
    start_up_ns: int = 0  # until its first step
    start_up: dict[str, int] = field(default_factory=dict)  # samples
    cells: list[Cell] = field(default_factory=list)
    switching_ns: int = 0  # between steps, to start and stop the profiler
    ending: dict[str, int] = field(default_factory=dict)  # samples, since the last step
    throttled_ns: int = 0  # by its control group, since the first step
    contended_share: float = 0  # of the samples, that had to wait for the GIL
    busy_thread: BusyThread | None = None  # of Python's others, the one that ran most
    settings: Settings | None = None
    # The host's own times for its quickest steps, in which a full queue did not hold it up.
    quickest_host_ns: list[int] = field(default_factory=list)


class Cells:
    def __init__(self) -> None:
        self.by_key: dict[tuple[int, str, int], Cell] = {}
        self._width = 1  # of a stretch, in steps

    def add(self, cell: Cell) -> None:
        while cell.first - FIRST_STEPS >= _MOST_STRETCHES * self._width:
            self._width *= 2
            earlier, self.by_key = self.by_key, {}
            for old in earlier.values():
                self.add(old)
        late = cell.first - FIRST_STEPS
        size = round(_CELLS_PER_DOUBLING * math.log2(max(cell.ns / cell.steps, 1)))
        key = late if late < 0 else late // self._width, cell.kind, size
        if self.by_key.setdefault(key, cell) is not cell:
            self.by_key[key].add(cell)


def keep_common(samples: Counter[str]) -> dict[str, int]:
    return dict(samples.most_common(_MOST_STACKS))
