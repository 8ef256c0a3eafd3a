"""The phases of a step: the outermost ranges on each home thread, within the steps if any."""

from gpuprof.protocol.labels import BACKWARD, FORWARD, PAUSES
from gpuprof.trace import classify
from gpuprof.trace.arrays import Ints, Mask, np, split_by
from gpuprof.trace.events import Events, drop_unclosed
from gpuprof.trace.index import Index
from gpuprof.trace.markers import measure_rounding
from gpuprof.trace.tracks import Moments


def find_phases(index: Index) -> Events:
    ranges = drop_unclosed(index.spans("range"))
    is_on_step_thread = np.isin(ranges.thread, index.steps.thread)
    ranges = ranges[is_on_step_thread | (ranges.thread == index.find_home(ranges.thread))]
    # An optimizer that is given a closure runs the other phases inside its own range.
    passes = ranges[ranges.has_name((FORWARD, BACKWARD).__contains__)]
    ranges = ranges[
        ~(ranges.matches(classify.OPTIMIZER_STEP) & (ranges.count_starts_of(passes) > 0))
    ]
    if len(index.steps):
        ranges = ranges[_is_during_steps(ranges, index.steps) & ~holds_a_step(ranges, index.steps)]

    def is_in_code(time: Ints) -> Mask:
        ops, modules = index.spans("op").on_threads, index.spans("module").on_threads
        return ops.covers(ranges.thread, time) | modules.covers(ranges.thread, time)

    return ranges[~(is_in_code(ranges.start - 1) & is_in_code(ranges.start))].keep_outermost()


def find_loading(index: Index) -> Events:
    """The ranges in which a thread loads data, or waits for it."""
    ranges = drop_unclosed(index.spans("range"))
    ranges = ranges[ranges.has_name(classify.is_data_loading)]
    return ranges[~holds_a_step(ranges, index.steps)]


def find_pauses(index: Index) -> Events:
    """A collection during a compilation or a checkpoint is a part of that."""
    pauses = index.spans("pause")
    return pauses[pauses.has_name(lambda name: name.partition(": ")[0] in PAUSES)].keep_outermost()


def holds_a_step(ranges: Events, steps: Events) -> Mask:
    """A step's own marker, or an epoch, says nothing about where in a step the host is."""
    start, end = steps.column("host_start"), steps.column("host_end")
    last_moments = end - 1 - measure_rounding(end - start)
    has_start, has_end = (
        Moments(steps.thread, time).count_within(ranges.thread, ranges.start, ranges.end) > 0
        for time in (start, last_moments)
    )
    # A range that only lies across a border has one step's end and the next one's start.
    shortest = (last_moments - start).min(initial=np.iinfo(np.int64).max)
    return np.asarray(has_start & has_end & (ranges.length >= shortest))


def _is_during_steps(ranges: Events, steps: Events) -> Mask:
    starts, ends = steps.column("host_start"), steps.column("host_end")
    is_during = np.zeros(len(ranges), dtype=bool)
    for process, own in split_by(steps.process):
        is_within = (ranges.start >= starts[own].min()) & (ranges.start < ends[own].max())
        is_during |= (ranges.process == process) & is_within
    return is_during
