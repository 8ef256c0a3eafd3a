"""A whole run from the agent's journal: its start-up, its ordinary steps and its rare slow ones."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from math import inf, log2

import msgspec

from gpuprof.measure.slow_causes import Key, Samples, add_samples
from gpuprof.protocol.journal import FIRST_STEPS, PLAIN, PREFILL, PROFILED, Cell, Journal
from gpuprof.protocol.timed_run import Spread
from gpuprof.trace.arrays import Ints, np
from gpuprof.trace.lines import Source, locate_stack

START_UP, ORDINARY, PAUSE, SLOW, PROFILER, ENDING = (
    *("start-up", "ordinary steps", "pause", "other slow steps"),
    *("under the profiler", "after the last step"),
)
SHORT_OF_CPU = "short of CPU"
STARVED_SHARE = 0.2  # of a step without a core, from which its other times mislead
UNLIKE = 0.2  # between two mean steps, beyond what a machine varies by
NOTICEABLE = 0.1

_FEWEST_STEPS, _FEWEST_FOR_DRIFT = 3, 10
_CONTENDED = 0.25  # of the glances at the program
# A slow step takes half as long again as four in five do. What comes more often is ordinary.
_COMMON, _SLOW = 0.8, 1.5


class Part(msgspec.Struct, frozen=True):
    """A slow step counts here only for what it took beyond an ordinary one."""

    name: str
    ns: int
    steps: int = 0
    cause: str | None = None  # of a pause
    source: Source | None = None


class Rival(msgspec.Struct, frozen=True):
    """Another thread, which kept the GIL from the one that steps."""

    name: str
    ns: float  # of an ordinary step
    source: Source | None


class WholeRun(msgspec.Struct, frozen=True):
    """The parts add up to `total_ns`. The other times are those of one ordinary step."""

    rank: int | None
    total_ns: int
    parts: list[Part]
    timed_steps: int
    step_ns: float
    typical_ns: float  # without pauses that are frequent enough to be ordinary
    host_ns: float | None  # that the host needs for one, if it runs ahead of a GPU
    slow_ns: float  # beyond which a step is not ordinary
    first_ns: float | None  # in the first third of them, and in the last
    last_ns: float | None
    before_ns: float | None  # before the capture, and after it
    after_ns: float | None
    cpu_ns: float  # of the thread that steps
    starved_ns: float  # for which that was in the run queue, or throttled
    throttled_ns: float
    loading_ns: float
    loading_source: Source | None
    rival: Rival | None
    paid: Spread  # the times of all the steps after set-up, with their pauses

    @property
    def stepping_ns(self) -> int:
        """From the first step on, and without the profiler."""
        return sum(part.ns for part in self.parts if part.name not in (START_UP, PROFILER, ENDING))

    @property
    def steps(self) -> int:
        return sum(part.steps for part in self.parts if part.name == ORDINARY)

    @property
    def ordinary_share(self) -> float:
        return self.steps * self.step_ns / self.stepping_ns

    @property
    def pauses(self) -> list[Part]:
        return [part for part in self.parts if part.name == PAUSE]

    @property
    def drift(self) -> float:
        change = self.last_ns / self.first_ns - 1 if self.last_ns and self.first_ns else 0
        return change if abs(change) > UNLIKE else 0


class _Steps:
    """Some of a journal's cells."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self.cells = sorted(cells, key=lambda cell: cell.first)
        self.count, self.ns = self.add("steps"), self.add("ns")

    def add(self, field: str) -> int:
        return sum(getattr(cell, field) for cell in self.cells)

    def keep(self, test: Callable[[Cell], object]) -> "_Steps":
        return _Steps(filter(test, self.cells))

    def keep_between(self, least_ns: float, most_ns: float) -> "_Steps":
        return self.keep(lambda cell: least_ns < cell.ns / cell.steps <= most_ns)

    def find_quantile(self, share: float) -> float:
        means = [cell.ns / cell.steps for cell in self.cells]
        order = np.argsort(means)
        reached = np.cumsum([self.cells[n].steps for n in order])
        return means[int(order[np.searchsorted(reached, share * self.count)])]

    def find_mean(self, fewest: int = _FEWEST_STEPS) -> float | None:
        return self.ns / self.count if self.count >= fewest else None

    @property
    def spread(self) -> Spread:
        return Spread.of([c.ns / c.steps for c in self.cells], [c.steps for c in self.cells])

    def weigh(self, samples: Samples) -> Ints:
        return samples.weigh(add_samples([cell.samples for cell in self.cells]))


def read_run(journal: Journal, rank: int | None) -> WholeRun | None:
    """None if too few steps ran without the profiler."""
    every = _Steps(cell for cell in journal.cells if cell.steps > 0 and cell.ns > 0)
    plain = every.keep(lambda cell: cell.kind == PLAIN and cell.first)
    if plain.count < _FEWEST_STEPS:
        return None
    set_up = _find_set_up(every, (1 + NOTICEABLE) * plain.find_quantile(0.5))
    plain = plain.keep(lambda cell: cell not in set_up.cells)
    slow_ns = _SLOW * plain.find_quantile(_COMMON)
    ordinary = plain.keep_between(0, slow_ns)
    if not (step := ordinary.find_mean()):
        return None

    samples = Samples(
        list(add_samples([journal.start_up, journal.ending, *(c.samples for c in every.cells)]))
    )
    seen = ordinary.weigh(samples)
    opening, ending = (
        samples.blame(samples.weigh(own)) for own in (journal.start_up, journal.ending)
    )
    prefill, profiled = (
        _Steps(c for c in every.cells if c.kind == kind) for kind in (PREFILL, PROFILED)
    )
    parts = [
        Part(START_UP, journal.start_up_ns + set_up.ns, set_up.count, source=opening),
        Part(ORDINARY, round(step * plain.count), plain.count),
        *_explain_slow(plain.keep_between(slow_ns, inf), step, seen // ordinary.count, samples),
        Part(PREFILL, prefill.ns, prefill.count),
        Part(PROFILER, profiled.ns + journal.switching_ns, profiled.count),
    ]
    # Steps are timed on the GPU's clock, so they can add up to a little more than the host's.
    total = max(journal.total_ns, counted := sum(part.ns for part in parts))
    parts.append(Part(ENDING, total - counted, source=ending))

    median, last = ordinary.find_quantile(0.5), ordinary.cells[-1].first
    typical = ordinary.keep_between(median / _SLOW, median * _SLOW)
    capture = min((cell.first for cell in profiled.cells), default=0)
    step_share, loading = step / (total - journal.start_up_ns), samples.keep_loading(seen)
    cpu, throttled = ordinary.add("cpu_ns") / ordinary.count, journal.throttled_ns * step_share
    starved = max(ordinary.add("queue_ns") / ordinary.count, min(throttled, step - cpu))
    return WholeRun(
        rank=rank,
        total_ns=total,
        parts=[part for part in parts if part.ns],
        timed_steps=ordinary.count,
        step_ns=step,
        typical_ns=min(typical.ns / typical.count, step),
        host_ns=float(np.median(quickest)) if (quickest := journal.quickest_host_ns) else None,
        slow_ns=slow_ns,
        first_ns=ordinary.keep(lambda c: 3 * c.first < last).find_mean(_FEWEST_FOR_DRIFT),
        last_ns=ordinary.keep(lambda c: 3 * c.first > 2 * last).find_mean(_FEWEST_FOR_DRIFT),
        before_ns=ordinary.keep(lambda cell: cell.first < capture).find_mean(),
        after_ns=ordinary.keep(lambda cell: cell.first > capture).find_mean(),
        cpu_ns=cpu,
        starved_ns=starved,
        throttled_ns=throttled,
        loading_ns=step * int(loading.sum()) / max(int(seen.sum()), 1),
        loading_source=samples.blame(loading),
        paid=_Steps([*plain.cells, *(cell for cell in prefill.cells if cell.first)]).spread,
        rival=_find_rival(journal, step_share, step - cpu - starved),
    )


def _find_set_up(steps: _Steps, usual_ns: float) -> _Steps:
    """The first step, and those that follow it as long as they are slow. A prompt is neither."""
    first = [cell for cell in steps.cells if cell.first < FIRST_STEPS and cell.kind != PROFILED]
    is_slow = [not c.first or (c.first == n and c.ns > usual_ns) for n, c in enumerate(first)]
    return _Steps(cell for cell in first[: [*is_slow, False].index(False)] if cell.kind == PLAIN)


def _explain_slow(steps: _Steps, step_ns: float, usual: Ints, samples: Samples) -> Iterator[Part]:
    """Steps of about one length share their samples, since a short one may have none."""
    found: defaultdict[Key | str, list[tuple[int, int, Ints]]] = defaultdict(list)
    for size in {round(log2(cell.ns / cell.steps)) for cell in steps.cells}:
        pool = steps.keep_between(2 ** (size - 0.5), 2 ** (size + 0.5))
        extra, seen = pool.ns - round(step_ns * pool.count), pool.weigh(samples)
        is_starved = 2 * pool.add("queue_ns") > extra
        causes = {} if is_starved else samples.share_out(seen, usual * pool.count)
        if not causes:
            found[SHORT_OF_CPU * is_starved].append((extra, pool.count, seen))
        whole = sum(int(weights.sum()) for weights in causes.values())
        for key, weights in causes.items():
            texts = samples.list_texts(weights)
            count = sum(c.steps for c in pool.cells if len(causes) == 1 or texts & c.samples.keys())
            found[key].append((extra * int(weights.sum()) // whole, count, weights))
    for cause, rows in sorted(found.items(), key=lambda item: -sum(row[0] for row in item[1])):
        ns, count = sum(row[0] for row in rows), sum(row[1] for row in rows)
        if isinstance(cause, str):
            yield Part(SLOW, ns, count, cause or None)
        else:
            source = samples.locate(cause, np.sum([row[2] for row in rows], axis=0))
            yield Part(PAUSE, ns, count, cause[0] or None, source)


def _find_rival(journal: Journal, step_share: float, blocked_ns: float) -> Rival | None:
    """A thread that is busy outside Python, as one that pins memory is, holds nobody up."""
    if not (thread := journal.busy_thread) or journal.contended_share < _CONTENDED:
        return None
    source = locate_stack(thread.stack)
    return Rival(thread.name, min(thread.cpu_ns * step_share, blocked_ns), source)
