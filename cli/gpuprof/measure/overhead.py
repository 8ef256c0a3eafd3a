"""Which of the host's time in the captured steps was the profiler's own.

A profiler takes a moment for each event that it records. That moment is made as long as it must be
for a step without them to take what the job's steps took when they were not profiled.
"""

from gpuprof.trace.arrays import NONE, Ints, np
from gpuprof.trace.events import Events
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union, innermost

_MOST_NS = 1 << 17  # for an event. Whatever takes longer is not the recording of it
_HELD_UP = 1.5  # a host that takes this much longer than at its quickest is waiting for the GPU

NEVER = Union(*np.zeros((2, 0), dtype=np.int64))


def find_overhead(index: Index, steps: Events, real_ns: float, busy: Union) -> Union:
    """Only the time counts that the GPU's `busy` time does not hide."""
    hidden = busy.within(steps.start, steps.end)
    exposed = steps.length - hidden - max(real_ns - np.median(hidden), 0)
    return _place(index, steps, (steps.start, steps.end), exposed, busy)


def find_whole_overhead(index: Index, steps: Events, host_ns: float) -> Union:
    """Hidden or not: what brings the host's part of each step down to `host_ns`."""
    start, end = steps.column("host_start"), steps.column("host_end")
    own = np.minimum(end - start, _HELD_UP * (end - start).min())
    return _place(index, steps, (start, end), own - host_ns, NEVER)


def _place(index: Index, steps: Events, bounds: tuple[Ints, Ints], ns: Ints, busy: Union) -> Union:
    team = np.append(steps.thread, index.work.thread)
    spans = index.spans("op", "module", "range", "python")
    spans, calls = (own[np.isin(own.thread, team)] for own in (spans, index.calls))
    # It works just outside a span, whose own time is true, but inside a call.
    times = np.concatenate([spans.start, spans.end, calls.start])
    step = innermost(steps.column("host_start"), steps.column("host_end"), times)
    rows = np.flatnonzero(step != NONE)
    rows = rows[np.argsort(times[rows])]
    times, step, is_before = times[rows], step[rows], rows < len(spans)

    def unite(costs: Ints) -> Union:
        own = np.flatnonzero(costs[step])
        start = times[own] - costs[step[own]] * is_before[own]
        return Union(start, start + costs[step[own]])

    hidden = busy.within(*bounds)

    def measure(costs: Ints) -> Ints:
        return (busy | unite(costs)).within(*bounds) - hidden

    wanted = np.minimum(ns, measure(np.full(len(steps), _MOST_NS)))
    costs = np.zeros(len(steps), dtype=np.int64)
    for bit in reversed(range(_MOST_NS.bit_length() - 1)):
        costs += (measure(costs + (1 << bit)) < wanted) << bit
    costs += wanted > 0
    # Without a GPU, a step that is far slower than the others may just have had more to compute.
    return unite(costs if busy.total else np.minimum(costs, 2 * int(np.median(costs))))
