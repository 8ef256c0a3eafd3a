"""When a process waited for data, and what a batch costs its loader."""

from dataclasses import dataclass, replace

from gpuprof.trace import phases
from gpuprof.trace.arrays import Ints, np
from gpuprof.trace.events import Events, drop_unclosed
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union

_REGULAR = 0.7  # of the long waits come equally far apart, if workers set the pace


@dataclass(frozen=True)
class Loading:
    during: Union
    is_guess: bool  # no range names it
    has_workers: bool
    waits: Ints  # for each batch

    def count_workers(self) -> int:
        """No trace says. Workers that cannot keep up deliver together, so the host waits long for
        one batch in so many. It is 0 if they keep up, and too low if they deliver in turn."""
        waits = self.waits[1:]
        late = np.flatnonzero(waits > waits.mean() / 2) if len(waits) else waits
        if len(late) < (2 if self.has_workers else 4):
            return 0
        spacings = np.bincount(np.diff(late))
        is_regular = spacings.max() >= _REGULAR * spacings.sum()
        return int(spacings.argmax()) if is_regular else int(2 * len(late) >= len(waits))


def measure_per_step(during: Union, steps: Events, *, skips_first: bool = False) -> float:
    """The host can be steps ahead of the GPU, so its time goes by the steps' markers."""
    ends = steps.column("host_end")
    since = np.minimum(steps.start, steps.column("host_start")).min(keepdims=True)
    ns = during.within(ends[:1] if skips_first else since, ends.max(keepdims=True))
    return int(ns[0]) / (len(steps) - skips_first)


def find_loading(index: Index, home: int) -> Loading:
    data = phases.find_loading(index)
    if not len(data := data[data.thread == home]):
        between = _find_between_steps(index, home)
        return Loading(between, True, False, between.end - between.start)
    batches = data[data.matches("_MultiProcessingDataLoaderIter")]
    during = data.unite()
    if len(batches) or data.matches("_SingleProcessDataLoaderIter").any():
        return Loading(during, False, bool(len(batches)), batches.length[np.argsort(batches.start)])
    # The range does not say how it loads, but only workers deliver in bursts.
    unknown = Loading(during, False, False, during.end - during.start)
    return replace(unknown, has_workers=unknown.count_workers() > 1)


def _find_between_steps(index: Index, home: int) -> Union:
    """Some programs load between their step ranges, in no range at all.

    Threads that take steps in turn spend that time waiting for each other, and steps that were
    found from the launches have no time between them.
    """
    steps, named = index.steps, drop_unclosed(index.spans("range", "op", "module"))
    if len(np.unique(steps.thread)) != 1:
        return steps[steps.rows[:0]].unite()
    named = named[named.thread == home]
    named = named[~(phases.holds_a_step(named, steps) & named.has_kind("range"))]
    start = np.concatenate([steps.start[:1], steps.column("host_start"), named.start])
    known = Union(start, np.concatenate([steps.start[:1], steps.column("host_end"), named.end]))
    return Union(known.end[:-1], known.start[1:])
