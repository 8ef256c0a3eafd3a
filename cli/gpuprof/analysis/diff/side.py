"""One side of a comparison: one or more runs, each of one or more ranks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

import msgspec

from gpuprof.analysis.diff.measures import Measure
from gpuprof.measure.pace import Pace
from gpuprof.protocol.timed_run import Spread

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
        self._measures = [
            m for m in measures if m.steps or m.unprofiled or m.rank is None or not per_step
        ]
        self.all_measures = measures
        # A rank's second file is from a second run, unless it has another stage of the first.
        seen: Counter[tuple[int | None, str | None]] = Counter()
        self._by_run: defaultdict[int, list[Measure]] = defaultdict(list)
        for measure in self._measures:
            if measure.rank is None and per_step:
                continue
            self._by_run[seen[measure.rank, measure.stage]].append(measure)
            seen[measure.rank, measure.stage] += 1

    @cached_property
    def runs(self) -> list[list[float]]:
        """Each run's steady steps."""
        return [Pace([m.timing for m in ranks]).steps for ranks in self._by_run.values()]

    @property
    def steps(self) -> int:
        return sum(map(len, self.runs)) or sum(run.count for run in self.unprofiled)

    @cached_property
    def unprofiled(self) -> list[Spread]:
        """The slowest rank's steps, if they are known for every run."""
        runs = [[m.unprofiled for m in ranks] for ranks in self._by_run.values()]
        if not (self._per_step and all(map(all, runs))):
            return []
        return [max(filter(None, ranks), key=lambda steps: steps.mean) for ranks in runs]

    @cached_property
    def profiled(self) -> list[Spread]:
        """Each run's steps, or else its whole span. Empty if any run lacks them."""
        if self._per_step:
            times: list[list[float]] = self.runs
        else:
            times = [[max(m.span_ns or 0 for m in ranks)] for ranks in self._by_run.values()]
        return list(map(Spread.of, times)) if all(map(sum, times)) else []

    @cached_property
    def ranks_by_run(self) -> list[set[int | None]]:
        return [{m.rank for m in ranks} for ranks in self._by_run.values()]

    def count(self, metric: str) -> list[Spread]:
        """For each run, over its ranks' steps; of memory, the most. Empty if a file lacks it."""
        if not all(metric in m.per_step for m in self._measures):
            return []
        runs = [[n for m in ranks for n in m.per_step[metric]] for ranks in self._by_run.values()]
        return [Spread.of([max(run)] if metric == "memory" else run) for run in runs]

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
