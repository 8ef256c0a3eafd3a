"""Which of a process's first steps are set-up, and say nothing about the later ones."""

from gpuprof.protocol.labels import CHECKPOINT, EVALUATION
from gpuprof.trace import classify
from gpuprof.trace.arrays import NONE, Ints, Mask, np
from gpuprof.trace.events import Events, drop_unclosed
from gpuprof.trace.index import Index
from gpuprof.trace.model import GRID
from gpuprof.trace.tracks import Moments

_SLOW = 0.1  # of the usual step, beyond it
_UNLIKE_LATER = 0.75  # a later step that is this much as slow shows a pause that recurs
NOTICEABLE = 0.05  # of a step


def count_set_up_steps(index: Index, markers: Events, start: Ints, end: Ints) -> int:
    """Leading steps are set-up if they are slow for no reason that recurs, and no later step is
    nearly as slow. One that loads code is set-up if it is slow at all."""
    durations = end - start
    if len(durations) < 3:
        return 0
    rest = durations - _measure_recurring(index, markers, start, end)
    excess = np.minimum(durations - _find_usual(durations), rest - _find_usual(rest))
    least = np.minimum.accumulate(excess)[:-1]
    most_later = np.maximum.accumulate(excess[::-1])[::-1][1:]
    allowed = np.where(_loads_code(index, markers), 0, _SLOW * _find_usual(durations))[:-1]
    stands_out = (least > allowed) & (most_later < _UNLIKE_LATER * least)
    count = int(np.flatnonzero(stands_out[: (len(durations) - 1) // 2]).max(initial=NONE)) + 1
    # Where loading lies between the markers, the first step lacks it.
    is_partial = (markers.start - start)[1:].clip(0).mean() > NOTICEABLE * durations[1:].mean()
    return max(count, int(is_partial))


def _find_usual(values: Ints) -> float:
    return float(np.median(values[len(values) // 2 :]))


def _measure_recurring(index: Index, markers: Events, start: Ints, end: Ints) -> Ints:
    """Each step's time in what any step may do: its usual kernels, however long a batch makes
    them, loading, saving and evaluating."""

    def measure(spans: Events) -> Ints:
        spans = spans[np.isin(spans.thread, markers.thread) & (spans.length < (end - start).max())]
        return spans.unite().within(start, end)

    work = index.work[index.work.has_kind("kernel")]
    blocks = np.prod([work.column(axis).clip(1) for axis in GRID], axis=0)
    bounds = markers.process, start, end
    counts, ns = Moments(work.process, work.start, work.length).measure_within(*bounds)
    sizes = Moments(work.process, work.start, blocks).sum_within(*bounds)
    # More kernels than usual are a search for the best one, or make an optimizer's state. The same
    # grids have the same work, and are slower only while caches and clocks warm up.
    is_own = (counts <= counts[len(counts) // 2 :].max()) & (
        (sizes != sizes[-1]) | (sizes == counts)
    )
    kernels = np.where(is_own, ns, _find_usual(ns))
    spans = drop_unclosed(index.spans("range", "pause"))
    loading = measure(spans[spans.has_name(classify.is_data_loading)])
    for times in (kernels, loading):  # the rest is a prompt, cold caches or workers starting
        times[0] = min(times[0], times[1:].max() + np.ptp(times[1:]))
    pauses = measure(
        spans[spans.matches(rf"^{EVALUATION}$|^{CHECKPOINT}|save_?(checkpoint|model)")]
    )
    return np.asarray(kernels + loading + pauses)


def _loads_code(index: Index, markers: Events) -> Mask:
    """Which steps load kernels onto the GPU, unless the last does too."""
    calls, overheads = index.calls, index.spans("overhead")
    loads = (
        calls[calls.matches(classify.CALL_KINDS["start-up"])],
        overheads[overheads.matches(classify.LOADING_CODE)],
    )
    bounds = markers.process, markers.start, markers.end
    counts = np.sum(
        [Moments(own.process, own.start).count_within(*bounds) for own in loads], axis=0
    )
    return np.asarray((counts > 0) & (counts[-1] == 0))
