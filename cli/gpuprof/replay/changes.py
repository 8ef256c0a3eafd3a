"""What can be changed, and what each change does to a graph's delays."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from gpuprof.errors import GpuprofError
from gpuprof.protocol.choices import REMOVABLE
from gpuprof.replay.graph import LONG_NS, Kind
from gpuprof.replay.program import Program
from gpuprof.trace.arrays import NONE, Ints, Mask, np
from gpuprof.trace.intervals import Union
from gpuprof.trace.waits import is_large_pageable_copy

Certainty = Literal["estimate", "bound"]
PAGEABLE_COPIES, OTHER_COPIES = "pageable copies", "other copies"  # the two halves of `copies`

_GRAPH_GAP_NS = 100  # between two kernels of one CUDA graph
_LONGEST_NS = 1 << 40  # of a kernel that is slowed, so that no sum overflows
_NEVER_CHECKED = ("syncs", "communication", "stragglers")  # against a pair of real GPU runs


@dataclass(frozen=True)
class Speedup:
    pattern: re.Pattern[str]
    factor: float


@dataclass(frozen=True)
class Edit:
    """A change to the events of one rank in one file."""

    savings: Mapping[str, float] = field(default_factory=dict)  # shares of time, by kernel
    spared: Union | None = None  # stretches of the host's time
    share: float = 1  # of those, that goes
    with_work: bool = False  # what they launched goes too
    file: str = ""
    rank: int | None = None

    def is_for(self, program: Program) -> bool:
        return (self.file, self.rank) == (program.sample.trace.source, program.sample.rank)


@dataclass(frozen=True)
class Changes:
    faster: tuple[Speedup, ...] = ()
    without: frozenset[str] = frozenset()
    workers: int | None = None
    graphs: bool = False
    edits: tuple[Edit, ...] = ()

    def __bool__(self) -> bool:
        return self != Changes()

    def __add__(self, other: "Changes") -> "Changes":
        return Changes(
            self.faster + other.faster,
            self.without | other.without,
            other.workers or self.workers,
            self.graphs or other.graphs,
            self.edits + other.edits,
        )

    def __str__(self) -> str:
        """The options that ask for them."""
        words = [w for s in self.faster for w in ("--faster", f"{s.pattern.pattern}={s.factor:g}")]
        words += [w for part in REMOVABLE if part in self.without for w in ("--without", part)]
        words += ["--workers", str(self.workers)] if self.workers else []
        return shlex.join([*words, "--graphs"] if self.graphs else words)

    @classmethod
    def removing(cls, part: str) -> "Changes":
        return cls(without=frozenset([part]))

    @property
    def unchecked(self) -> list[str]:
        return [f"--without {part}" for part in _NEVER_CHECKED if part in self.without]

    @property
    def frees_data(self) -> bool:
        """Whether loading leaves the main thread."""
        return "data" in self.without or bool(self.workers)

    @property
    def spares_time(self) -> bool:
        return any(edit.spared is not None for edit in self.edits)

    @property
    def can_slow(self) -> bool:
        return any(speedup.factor < 1 for speedup in self.faster)

    def judge(self, *, has_workers: bool) -> Certainty:
        """A bound is the best that could come of it."""
        is_ideal = self.without or self.spares_time or (self.workers and has_workers)
        return "bound" if is_ideal else "estimate"


def apply(changes: Changes, program: Program, delay: Ints, *, is_whole: bool) -> tuple[Ints, Mask]:
    """The new delay of each of the program's edges, and which of the edges stay.

    Where the first step is timed too, all that comes before it stays as it was.
    """
    edges, old, delay = program.edges, delay, delay.copy()
    stays = (edges.source != program.opening) | (edges.kind != Kind.AFTER)
    edits = [edit for edit in changes.edits if edit.is_for(program)]
    if changes.faster or edits:
        on_gpu = edges.has_kind(Kind.KERNEL, Kind.COMMUNICATION) & (edges.work != NONE)
        scaled = delay[on_gpu] * _scale_work(changes, edits, program)[edges.work[on_gpu]]
        if (scaled > np.maximum(delay[on_gpu], _LONGEST_NS)).any():
            raise GpuprofError("A kernel would take over 18 minutes. Give it a larger factor.")
        delay[on_gpu] = np.rint(scaled)
    for edit in edits:
        if edit.spared is not None:
            delay -= np.rint(delay * edit.share * _find_share(program, edit.spared)).astype(
                np.int64
            )
    if changes.frees_data:
        delay[edges.kind == Kind.DATA] = 0
    if "communication" in changes.without:
        delay[edges.kind == Kind.COMMUNICATION] = 0
    if gone := changes.without & {"copies", PAGEABLE_COPIES, OTHER_COPIES}:
        is_gone = edges.has_kind(Kind.COPY, Kind.STAGING)
        if gone in ({PAGEABLE_COPIES}, {OTHER_COPIES}):
            is_pageable = is_large_pageable_copy(program.index.work)[edges.work[is_gone]]
            is_gone[is_gone] = is_pageable == (PAGEABLE_COPIES in gone)
        delay[is_gone] = 0
        stays &= (edges.kind != Kind.UPLOAD) | ~np.isin(edges.source, edges.target[is_gone])
    if "syncs" in changes.without:
        stays &= ~edges.has_kind(Kind.SYNC, Kind.UPLOAD)
    if changes.graphs:
        delay[program.find_captured(has_syncs="syncs" not in changes.without)] = 0
        is_gap = edges.has_kind(Kind.STREAM, Kind.EVENT) & (delay <= LONG_NS)
        delay[is_gap] = np.minimum(delay[is_gap], _GRAPH_GAP_NS)
    is_before = is_whole & (program.time[edges.target] <= program.time[program.opening])
    is_fixed = is_whole & (edges.source == program.opening) | (edges.target == program.opening)
    return np.where(is_before, old, delay), stays | is_before | is_fixed


def _find_share(program: Program, spared: Union) -> "np.typing.NDArray[np.float64]":
    """Of each edge's time, not counting the profiler's unless it has no other."""
    overhead = program.sample.overhead
    recording, whole = program.measure_on_host(overhead), program.edges.delay
    own = (program.measure_on_host(spared | overhead) - recording) / (whole - recording).clip(1)
    every = program.measure_on_host(spared) / whole.clip(1)
    return np.asarray(np.where(whole > recording, own, every))


def _scale_work(
    changes: Changes, edits: list[Edit], program: Program
) -> "np.typing.NDArray[np.float64]":
    """For each row of work, its new time as a multiple of the old."""
    work = program.index.work
    scales = np.ones(len(work))
    for speedup in changes.faster:
        scales[work.has_name(speedup.pattern.search) & work.has_kind("kernel", "graph")] /= (
            speedup.factor
        )
    for edit in edits:
        scales *= np.array([1 - edit.savings.get(name, 0) for name in work.names])[work.name]
        if edit.with_work and edit.spared is not None:
            scales[edit.spared.covers(work.launch_start)] = 0
    return scales
