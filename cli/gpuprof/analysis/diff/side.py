"""One side of a comparison: one or more runs, each of one or more ranks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean

import msgspec

from gpuprof.analysis.diff.measures import Measure
from gpuprof.measure.pace import Pace

Figures = tuple[float, float, float]  # time, calls, and GPU time launched


class SideFacts(msgspec.Struct, frozen=True):
    files: list[str]
    runs: int
    steps: int
    ranks: list[int]
    warm_up_steps: int
    gpus: list[str]
    batch_sizes: list[int]
    profilers: list[str]


class Side:
    def __init__(self, measures: Sequence[Measure], *, per_step: bool) -> None:
        self._per_step = per_step
        self._measures = [m for m in measures if m.steps or m.rank is None or not per_step]
        # A rank's second file is from a second run.
        seen: Counter[int | None] = Counter()
        self._by_run: defaultdict[int, list[Measure]] = defaultdict(list)
        for measure in self._measures:
            if measure.rank is None and per_step:
                continue
            self._by_run[seen[measure.rank]].append(measure)
            seen[measure.rank] += 1

    @cached_property
    def runs(self) -> list[list[float]]:
        """Each run's steady steps."""
        return [Pace([m.timing for m in ranks]).steps for ranks in self._by_run.values()]

    @property
    def steps(self) -> int:
        return sum(map(len, self.runs))

    @property
    def time_ns(self) -> float | None:
        if self._per_step:
            return fmean(time for run in self.runs for time in run)
        if any(measure.span_ns is None for measure in self._measures):
            return None
        return fmean(max(m.span_ns or 0 for m in ranks) for ranks in self._by_run.values())

    @cached_property
    def facts(self) -> SideFacts:
        measures = self._measures
        return SideFacts(
            files=list(dict.fromkeys(measure.source for measure in measures)),
            runs=len(self._by_run),
            steps=self.steps,
            ranks=sorted({measure.rank for measure in measures if measure.rank is not None}),
            warm_up_steps=sum(m.warm_up_steps for m in measures) if self._per_step else 0,
            gpus=sorted({gpu for measure in measures for gpu in measure.gpus}),
            batch_sizes=sorted({m.batch_size for m in measures if m.batch_size}),
            profilers=sorted({m.profiler for m in measures if m.profiler}),
        )

    @cached_property
    def tables(self) -> defaultdict[str, dict[str, Figures]]:
        """Sums by name for one step of one process, or else for one rank of one run."""
        count = sum(m.steps if self._per_step else 1 for m in self._measures)
        sums: defaultdict[str, dict[str, Figures]] = defaultdict(dict)
        for measure in self._measures:
            # A process without steps, beside ranks that have them, still did its work.
            has_steps = self._per_step and measure.steps
            for row in measure.in_steps if has_steps else measure.whole or []:
                ns, calls, gpu_ns = sums[row.table].get(row.name, (0, 0, 0))
                sums[row.table][row.name] = ns + row.ns, calls + row.calls, gpu_ns + row.gpu_ns
        for rows in sums.values():
            rows |= {name: (a / count, b / count, c / count) for name, (a, b, c) in rows.items()}
        return sums
