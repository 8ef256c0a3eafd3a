"""Which ranges of a trace mark its steps."""

import re
from collections import defaultdict

import polars as pl

from gpuprof.errors import GpuprofError
from gpuprof.trace import classify, intervals
from gpuprof.trace.arrays import Ints, Mask, np, split_by
from gpuprof.trace.classify import stem
from gpuprof.trace.events import Events, drop_unclosed
from gpuprof.trace.families import OPTIMIZER_KERNELS
from gpuprof.trace.index import Index
from gpuprof.trace.repeats import LONGEST_TURN, find_repeats
from gpuprof.trace.tracks import Layer, Moments
from gpuprof.wording import spell

_LEAST_SHARE = 0.25  # of the work, for a range to be a step, unless it is named like one
_WHOLE_SHARE = 0.8  # of the launches from its first start to its last end; less is a part of a step
_UNLIKE = 1.5  # the ratio between the updates' times of optimizers that take turns
_ROUNDING_NS = 2000
_STEP_WORD = re.compile("step|iter|batch|frame|request", re.IGNORECASE)


def find_markers(index: Index, marker: str | None = None, *, may_guess: bool = True) -> Events:
    """The steps' ranges, by process and start. `marker` names the range that is a step.

    A guess is a choice of range that depends on how much GPU work each launched.
    """
    spans = drop_unclosed(_find_named(index, marker) if marker else _find_any(index, may_guess))
    spans = spans[spans.on_threads.find_unnested()]
    return spans[np.lexsort((spans.start, spans.column("pid")))]


def trim_ends(spans: Events) -> Ints:
    """Ends that are a moment early, since rounding can make neighbours overlap."""
    return spans.end - measure_rounding(spans.length)


def measure_rounding(length: Ints) -> Ints:
    return np.minimum(length // 100, _ROUNDING_NS)


def match_name(spans: Events, name: str) -> Mask:
    """Which spans have this name: exactly, or else without their domain or trailing numbers.

    A `*` stands for a number, as in the names of folded modules.
    """
    if name in spans.names:
        return spans.has_name(name.__eq__)
    if "*" in name:
        return spans.has_name(re.compile(re.escape(name).replace(r"\*", r"\d{1,9}")).fullmatch)
    return spans.has_name(
        lambda text: name in (stem(text), text.partition(":")[2], stem(text).partition(":")[2])
    )


def _find_named(index: Index, marker: str) -> Events:
    found = index.all_spans[match_name(index.all_spans, marker)]
    if not len(found):
        raise GpuprofError(
            f"{index.trace.source} has no range called {marker!r} to take for a step. "
            f"{spell('summary --table ranges')} lists those that it has."
        )
    return found


def _find_any(index: Index, may_guess: bool) -> Events:
    declared, ranges = index.spans("step"), index.spans("range")
    of_engine = ranges[ranges.matches(classify.ENGINE_STEP)]
    of_engine = of_engine[of_engine.on_threads.find_unnested()]
    if len(declared) or len(of_engine):
        return max(declared, of_engine, key=len)
    updates = drop_unclosed(ranges[ranges.matches(classify.OPTIMIZER_STEP)]).keep_outermost()
    if len(updates) > len(np.unique(updates.process)):
        found, _ = _find_repeating(index, updates, may_guess)
        return found if len(found) else _mark_by_updates(index, updates)
    found, is_sure = _find_repeating(index, None, may_guess)
    return found if is_sure or not may_guess else _check_by_launches(index, found)


def _check_by_launches(index: Index, ranges: Events) -> Events:
    """A range that repeats may be only a part of a step, or a layer of one."""
    repeats, work = find_repeats(index), index.work
    if not len(ranges) or not work.is_launched.any():
        return ranges if len(ranges) else repeats
    positions, threads = index.lend_to_home(work.thread, work.launch_start)
    held = np.unique(positions[ranges.on_threads.covers(threads, work.launch_start[positions])])
    among = (work.launch_start >= ranges.start.min()) & (work.launch_start < ranges.end.max())
    is_part = len(held) < _WHOLE_SHARE * among.sum()
    updates = work[work.matches(OPTIMIZER_KERNELS)]
    updating = Moments(updates.process, updates.launch_start)
    has_update = updating.count_within(ranges.process, ranges.start, ranges.end) > 0
    is_layer = len(ranges) >= 3 * len(repeats) and not has_update.all()
    return repeats if len(repeats) and (is_part or is_layer) else ranges


def _find_repeating(index: Index, updates: Events | None, may_guess: bool) -> tuple[Events, bool]:
    """The outermost range that repeats, and whether it is named like a step. Between equals, a
    numbered one wins, and then the busier."""
    ranges = index.spans("range")
    is_other = ranges.matches(classify.LIBRARY_RANGE) | ranges.matches(classify.OPTIMIZER_RANGE)
    ranges = ranges[~is_other & ~ranges.has_name(classify.is_data_loading)]
    depths = np.zeros(len(index.all_spans), dtype=np.int32)
    trimmed = trim_ends(ranges)
    depths[ranges.rows] = Layer(ranges.thread, ranges.start, trimmed).compute(intervals.depths)
    ranges = drop_unclosed(ranges)
    stems: defaultdict[str, int] = defaultdict(lambda: len(stems))
    candidates = []
    for number, own in split_by(ranges.map_names(lambda name: stems[stem(name)])):
        if len(own) > 1:
            group = _keep_shallowest(ranges[own], depths)
            processes = len(np.unique(group.process))
            is_numbered = len(np.unique(group.name)) * processes >= len(group)
            if len(group) > processes and (not updates or _fits(group, updates, is_numbered)):
                candidates.append((int(depths[group.rows].min()), not is_numbered, number, group))
    names = list(stems)
    for order in sorted({candidate[:2] for candidate in candidates}):
        equals = [(names[c[2]], c[3]) for c in candidates if c[:2] == order]
        weights = [_weigh(index, group) for _, group in equals]
        best = min(range(len(equals)), key=lambda i: (-weights[i], equals[i][0]))
        # Numbers start again in each epoch, so they need not all differ.
        is_sure = len(equals[best][1].used_names) > 1 and _STEP_WORD.search(equals[best][0])
        if not may_guess and (equals[1:] or not is_sure):
            break
        if weights[best] > (0 if is_sure else _LEAST_SHARE):
            return equals[best][1], bool(is_sure)
    return ranges[np.zeros(0, dtype=np.int32)], False


def _fits(ranges: Events, updates: Events, is_numbered: bool) -> bool:
    """Whether it is a training step: neither an epoch, nor just one phase."""
    if len(ranges) < len(updates) / 4:
        return False
    inside = updates[updates.start_inside(ranges)]
    holds_more = inside.length.sum() < 0.8 * ranges.length.sum()
    return is_numbered or bool(len(inside) >= len(updates) / 2 and holds_more)


def _mark_by_updates(index: Index, updates: Events) -> Events:
    """Ranges that are not in the trace, each from the end of one update to the end of the next."""
    host = [index.spans("op"), index.calls]
    work = Moments(*(np.concatenate([e.column(c) for e in host]) for c in ("process", "start")))
    frames = []
    for process, rows in split_by(updates.process):
        own = updates[rows[np.argsort(updates.start[rows])]]
        own = own[own.name == own.name[-1]]  # of several optimizers, the one that comes last
        # An optimizer may step once for each parameter group, with nothing in between.
        is_last = np.append(work.count_within(own.process[1:], own.end[:-1], own.start[1:]), 1) > 0
        own = own[is_last] if is_last[:-1].any() else own
        turns = _count_turns(index, own)
        own = own[np.arange((len(own) - 1) % turns, len(own), turns)]
        starts = (e.start[e.process == process] for e in (index.all_spans, index.calls))
        start = np.append(np.concatenate(list(starts)).min(), own.end[:-1])
        # The capture may have begun in the middle of the first, or long before it.
        counts = work.count_within(own.process, start, own.end)
        usual = np.median(counts[1:]) if len(own) > 1 else 0
        first = int(not usual / 2 <= counts[0] <= 2 * usual)
        frames.append(index.trace.spans[own.rows].with_columns(start=start)[first:])
    return index.wrap(pl.concat(frames))


def _count_turns(index: Index, updates: Events) -> int:
    """How many optimizers of one class take turns. Their updates differ in size, again and
    again."""
    launched = updates.sum_within(index.launches)
    later = updates[np.arange(1, len(updates))]  # the first also makes the optimizer's state
    sizes = (
        (launched if launched.any() else updates.length)[1:],
        later.count_starts_of(index.spans("op")),
    )
    for turns in range(2, min(LONGEST_TURN, len(later) // 2) + 1):
        for size, ratio in zip(sizes, (_UNLIKE, 1), strict=True):
            each = [size[first::turns] for first in range(turns)]
            if max(turn.min() for turn in each) > ratio * min(turn.max() for turn in each):
                return turns
    return 1


def _keep_shallowest(ranges: Events, depths: Ints) -> Events:
    depth, process = depths[ranges.rows], ranges.process
    least = np.full(process.max() + 1, depth.max())
    np.minimum.at(least, process, depth)
    return ranges[depth == least[process]]


def _weigh(index: Index, ranges: Events) -> float:
    """The ranges' share of the GPU's work, or without any launches, of the time."""
    if index.work.is_launched.any():
        return int(ranges.sum_within(index.launches_in_ranges).sum()) / max(
            int(index.work.length.sum()), 1
        )
    first, last = index.trace.extent or (0, 0)
    return int(ranges.length.sum()) / max(last - first, 1)
