"""Finding steps in a trace that does not mark them, from what repeats in its launches.

A launch becomes a coarse token, since decoding changes its kernels a little with each word. An
anchor is a short run of tokens that recurs at even distances. The longest such distance is a step,
unless what recurs sooner is complete in itself.

    set-up . . . embed layer layer layer head embed layer layer layer head embed ...
                 ^ anchor                     ^                            ^
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from gpuprof.trace import families
from gpuprof.trace.arrays import NONE, Ints, Mask, np, split_by, sum_by
from gpuprof.trace.events import Events, Work, drop_unclosed, number_rows
from gpuprof.trace.index import Index
from gpuprof.trace.model import SPANS, from_rows
from gpuprof.trace.names import REPEAT
from gpuprof.trace.set_up import NOTICEABLE
from gpuprof.trace.spelling import base_name

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Tokens. Those from _KERNEL up are a family, or the name of a kernel that has none.
_BOUNDARY, _OPTIMIZER, _GRAPH, _KERNEL = range(4)  # a boundary is a wait, or a copy over the bus
_FEWEST = 3
LONGEST_TURN = 4  # of optimizers that take turns
_ANCHOR_LENGTHS = (1, 2, 4, 8, 16, 32)
_ODD_NUMBER = 0x9E3779B97F4A7C15  # for hashing
_SEARCHED_TOKENS = 1 << 18
_LONGEST_LAYER = 128  # launches
_DRIFT = 0.1  # between the lengths of two steps
_NEARLY_ALL = 0.9
_LEAST_SHARE = 0.25  # of the kernels' time


@dataclass(frozen=True)
class _Launches:
    """What one process asked of its busiest GPU, in order."""

    token: Ints
    start: Ints  # on the host, if the trace has calls
    end: Ints
    thread: Ints
    kernel_ns: Ints


def find_repeats(index: Index) -> Events:
    """A made-up range for each step."""
    rows = []
    for _, positions in split_by(index.work.process) if index.trace.has_start_times else ():
        launches = _list_launches(index, work := index.work[positions])
        borders = _find_borders(launches)
        if borders is None or _are_layers(launches.token, borders):
            continue
        # A step begins when the one before has been launched, so that its loading belongs to it.
        end = np.maximum.accumulate(np.maximum(launches.end, launches.start + 1))
        lead = int(np.median(launches.start[borders[1:-1]] - end[borders[1:-1] - 1]))
        earliest = end[borders[0] - 1] if borders[0] else (index.trace.extent or (0, 0))[0]
        wanted = int(launches.start[borders[0]]) - lead
        times = [max(wanted, int(earliest)), *_close_spans(index, launches, borders[1:], end)]
        if times[0] - wanted > NOTICEABLE * (times[-1] - times[-2]) and len(times) > _FEWEST:
            del times[0]  # it lacks what the others do before their first launch
        threads = {number: ids for ids, number in index.threads.ids.items()}
        home = int(index.find_home(launches.thread[:1])[0])
        place = {"pid": work.series("pid")[0], "tid": threads[home][1] if home != NONE else None}
        rows += [
            {"start": first, "end": last, "name": REPEAT, "kind": "step", **place}
            for first, last in pairwise(times)
        ]
    return index.wrap(from_rows(SPANS, rows))


def _close_spans(index: Index, launches: _Launches, borders: Ints, end: Ints) -> Ints:
    """A step ends with the operators and ranges around its last launch that launch no more."""
    spans, times = drop_unclosed(index.spans("op", "module", "range")), end[borders - 1]
    spans = spans[np.isin(spans.thread, launches.thread)]
    step = np.searchsorted(times, spans.end) - 1
    kernels = np.flatnonzero(launches.token != _BOUNDARY)  # such a span may still wait for them
    following = np.append(launches.start[kernels], np.iinfo(np.int64).max)
    following = following[np.searchsorted(kernels, borders)]
    # Nothing follows the last step, so it gets as long as the others have.
    following[-1] = min(following[-1], times[-1] + (following - times)[:-1].max(initial=0))
    closes = (step != NONE) & (spans.start < times[step]) & (spans.end <= following[step])
    np.maximum.at(times, step[closes], spans.end[closes])
    return times


def _list_launches(index: Index, work: Work) -> _Launches:
    """The launches of the threads that feed the busiest stream, and not of a loader's."""
    is_compute = work.has_kind("kernel", "graph")
    is_compute &= ~index.has_family(work, families.COMMUNICATION, families.COPY)
    lane = number_rows(work.table.frame.select("device", "stream")[work.rows], ["device", "stream"])
    is_main = lane == np.bincount(lane, work.length * is_compute).argmax()
    team = np.unique(work.thread[is_main & work.is_launched])
    is_copy = work.has_text("direction", "HtoD", "DtoH")
    is_kept = (is_compute | is_copy) & ~work.matches("splitKreduce")  # only some sizes need it
    is_kept &= work.column("device") == work.column("device")[is_main.argmax()]
    is_kept &= np.isin(work.thread, team) if len(team) else is_main | is_copy
    work, token = work[is_kept], np.where(is_copy, _BOUNDARY, _name_tokens(index, work))[is_kept]
    kernel_ns = work.length * (token != _BOUNDARY)
    if not len(team):
        order = np.argsort(work.start, kind="stable")
        return _Launches(*(c[order] for c in (token, work.start, work.end, work.thread, kernel_ns)))

    calls = index.calls
    tokens = np.where(index.blocks & np.isin(calls.thread, team), _BOUNDARY, NONE)
    tokens[work.launch] = np.where(calls.matches("GraphLaunch")[work.launch], _GRAPH, token)
    times = np.bincount(work.launch, kernel_ns, len(calls)).astype(np.int64)
    rows = np.flatnonzero(tokens != NONE)
    rows = rows[np.argsort(calls.start[rows], kind="stable")]
    return _Launches(*(c[rows] for c in (tokens, calls.start, calls.end, calls.thread, times)))


def _name_tokens(index: Index, work: Work) -> Ints:
    family = index.families[work.rows].astype(np.int64)
    is_other = family == families.FAMILIES.index(families.OTHER)
    bases: dict[str, int] = {}
    named = work[is_other].map_names(lambda name: bases.setdefault(base_name(name), len(bases)))
    family[is_other] += named
    special = [work.has_kind("graph"), work.matches(families.OPTIMIZER_KERNELS)]
    return np.select(special, [_GRAPH, _OPTIMIZER], family + _KERNEL)


def _find_borders(launches: _Launches) -> Ints | None:
    """The first launch of each step, and the one after the last."""
    tokens, chosen = launches.token, None
    for anchors in _list_anchors(launches):
        if chosen is None or _are_whole(tokens, anchors, chosen):
            chosen = anchors
    if chosen is None:
        return None

    borders = _align(launches, _skip_warm_up(chosen))
    if is_training := _OPTIMIZER in tokens[borders[0] : borders[-1]]:
        borders = _end_at_updates(tokens, borders)
    if len(borders) <= _FEWEST:
        return None
    counts = _count_tokens(tokens, borders[-9:])
    drift = np.median(np.abs(np.diff(counts, axis=0)).sum(axis=1))
    if drift > 2 * _DRIFT * counts[-1].sum() and not (
        is_training and not np.ptp(counts[:, _OPTIMIZER])
    ):
        return None
    running = np.append(0, np.cumsum(launches.kernel_ns))
    inside, later = running[borders[-1]] - running[borders[0]], running[-1] - running[borders[-1]]
    covers = inside >= _LEAST_SHARE * running[-1] and (is_training or later <= inside / 2)
    is_one_kernel = counts[-1].sum() == 1 and not counts[-1, _GRAPH]
    return borders if covers and not is_one_kernel else None


def _end_at_updates(tokens: Ints, borders: Ints) -> Ints:
    """In training, a repeat without an update is a micro-batch or evaluation, and ends no step.

    One with several is that many steps if their number varies, or if it is an epoch: one with too
    many for optimizers that take turns, and with a wait or an upload for each.
    """
    updates = np.flatnonzero(tokens == _OPTIMIZER)
    borders = borders[np.append(True, np.diff(np.searchsorted(updates, borders)) > 0)]
    passes = np.cumsum(_has_family(tokens, *families.MATRIX_WORK))[updates]
    lasts = updates[np.diff(passes, append=NONE) != 0]
    done = np.searchsorted(lasts, borders)
    counts, has_inputs = np.diff(done), np.diff(np.cumsum(tokens == _BOUNDARY)[lasts]).all()
    if not counts.all() or not (
        counts.min() == 1 < counts.max() or (counts.min() > LONGEST_TURN and has_inputs)
    ):
        return np.asarray(borders)
    ends = (lasts + (borders[1:] - lasts[done[1:] - 1]).min()).clip(None, len(tokens))
    return ends if done[0] else np.append(borders[0], ends)


def _skip_warm_up(anchors: Ints) -> Ints:
    """If most repeats have exactly one length, those before the first of them did other work."""
    lengths = np.diff(anchors)
    is_usual = lengths == lengths[-1]
    is_settled = (
        is_usual.sum() > max(len(lengths) / 2, _FEWEST) and is_usual[is_usual.argmax() :].all()
    )
    return anchors[is_usual.argmax() :] if is_settled else anchors


def _align(launches: _Launches, anchors: Ints) -> Ints:
    """Borders such that the last step is whole, as it is when a program ends."""
    tokens, period = launches.token, int(anchors[-1] - anchors[-2])
    whole, rest = divmod(_count_alike(tokens[anchors[-1] :], tokens[anchors[-2] :]), period)
    anchors = np.append(anchors, anchors[-1] + period * np.arange(1, whole + 1))
    # A few launches after the last step may match by chance. The host pauses at the true border.
    shifts = rest - np.arange(min(period // 8, 4) + 1)
    last = tokens[anchors[-1] + rest - period : anchors[-1] + rest]
    if len(updates := np.flatnonzero(last == _OPTIMIZER)):
        # Evaluation begins as a step does, so what matches may go on past the last update.
        since = last[updates[-1] + 1 :]
        if (is_matrix := _has_family(since, *families.MATRIX_WORK)).any():
            shifts = rest - len(since) + np.arange(is_matrix.argmax() + 1)
            is_own = np.cumprod(np.append(True, since[: is_matrix.argmax()] == _BOUNDARY)) > 0
            shifts = shifts[is_own] if is_own[1:].any() else shifts
    pauses = np.append(launches.start[1:] - launches.end[:-1], 0)
    usual, final = (
        np.median(pauses[anchors[1:-1, None] + shifts - 1], axis=0),
        pauses[anchors[-1] + shifts - 1],
    )
    is_after_loop = final > launches.start[anchors[-2]] - launches.start[anchors[-3]]
    borders = anchors + shifts[(usual + final * is_after_loop).argmax()]
    borders = borders[borders >= 0]
    first = np.array([max(borders[0] - period, 0), *borders[:2]])
    is_step = np.abs(np.diff(_count_tokens(tokens, first), axis=0)).sum() <= _DRIFT * period
    return np.append(first[0], borders) if is_step else borders


def _count_tokens(tokens: Ints, borders: Ints) -> Ints:
    """A row for each stretch between two borders, and a column for each token."""
    parts = np.split(tokens, borders)[1:-1]
    return np.array([np.bincount(part, minlength=tokens.max() + _KERNEL) for part in parts])


def _list_anchors(launches: _Launches) -> Iterator[Ints]:
    """The places of each anchor whose repeats hold the most work, the furthest apart first."""
    count = len(launches.token)
    first = max((count - _SEARCHED_TOKENS) // 2, 0)
    searched = slice(first, first + _SEARCHED_TOKENS)
    worked = np.cumsum(launches.kernel_ns[searched])
    runs = {1: launches.token.astype(np.uint64) + np.uint64(1)}
    for length in (length for length in _ANCHOR_LENGTHS[1:] if length * _FEWEST <= count):
        half = runs[length // 2]
        mixed = half[: -length // 2] * np.uint64(_ODD_NUMBER)
        runs[length] = (mixed ^ mixed >> np.uint64(29)) + half[length // 2 :]
    found = {length: _rate_anchors(own[searched], worked) for length, own in runs.items()}
    least = _NEARLY_ALL * max(ns.max(initial=0) for *_, ns in found.values())
    best: dict[float, tuple[int, ...]] = {}
    for length, (*columns, ns) in found.items():
        for period, uneven, even, at in zip(
            *(own[ns >= least].tolist() for own in columns), strict=True
        ):
            rank = uneven, -even, length, at
            best[period] = min(best.get(period, rank), rank)
    for period, (*_, length, at) in sorted(best.items(), reverse=True):
        places = np.flatnonzero(runs[length] == runs[length][first + at])
        even = np.flatnonzero(np.abs(np.diff(places) - period) <= _DRIFT * period)
        if len(even) * period > (places[even[-1] + 1] - places[even[0]]) / 2:
            yield places[even[0] : even[-1] + 2]


def _rate_anchors(runs: "NDArray[np.uint64]", worked: Ints) -> "tuple[NDArray[Any], ...]":
    """For each run that mostly recurs at even distances: that distance, how many are not even and
    how many are, its first place, and the work in its even repeats."""
    order = np.argsort(runs, kind="stable")
    is_again = runs[order[1:]] == runs[order[:-1]]
    earlier, later = order[:-1][is_again], order[1:][is_again]
    _, firsts, group, counts = np.unique(np.cumsum(~is_again)[is_again], True, True, True)

    def find_medians(values: Ints) -> "NDArray[np.float64]":
        ordered = values[np.lexsort((values, group))]
        return np.asarray((ordered[firsts + (counts - 1) // 2] + ordered[firsts + counts // 2]) / 2)

    gap, ns = later - earlier, worked[later] - worked[earlier]
    period = find_medians(gap)
    is_even = np.abs(gap - period[group]) <= _DRIFT * period[group]
    even = np.bincount(group[is_even], minlength=len(counts))
    held = np.minimum(
        sum_by(group, ns * is_even, len(counts)) + find_medians(ns), worked[-1:].sum()
    )
    is_kept = (even >= _FEWEST - 1) & (even > counts / 2) & (held > 0)
    return tuple(own[is_kept] for own in (period, counts - even, even, earlier[firsts], held))


def _are_whole(tokens: Ints, anchors: Ints, outer: Ints) -> bool:
    """Whether what recurs within the `outer` repeats is the step, and they add only a few launches,
    as logging does. Beside layers or micro-batches, they add a head or an optimizer."""
    anchors = anchors[anchors >= outer[-3]]
    anchors = anchors[: np.searchsorted(anchors, outer[-2]) + 1][:256]
    if len(anchors) < 3 or (anchors[-1] < outer[-2] and len(anchors) < 256):
        return False
    counts = _count_tokens(tokens, anchors)
    usual = np.median(counts, axis=0)
    allowed = _DRIFT if counts[:, _BOUNDARY].all() else _DRIFT / 5
    is_alike = np.abs(counts - usual).sum(axis=1).max() <= allowed * usual.sum()
    return bool(is_alike and not np.ptp(counts[:, _OPTIMIZER]))


def _are_layers(tokens: Ints, borders: Ints) -> bool:
    """The layers of one pass are short, and have no wait or optimizer among them. They lie between
    other parts of the model, such as an embedding and a head, where steps would follow set-up."""
    step, before = tokens[borders[-2] : borders[-1]], tokens[: borders[0]][-_LONGEST_LAYER:]
    is_plain = len(step) <= _LONGEST_LAYER and (step >= _GRAPH).all()
    is_in_model = _has_family(before, *families.MATRIX_WORK, "embedding", "indexing").any()
    is_in_model &= (tokens[borders[-1] :] != _BOUNDARY).any()
    is_in_model |= _GRAPH in step and len(step) > 2  # a graph for each layer, around attention
    return bool(is_plain and _has_family(step, *families.MATRIX_WORK).any() and is_in_model)


def _has_family(tokens: Ints, *names: str) -> Mask:
    return np.isin(tokens - _KERNEL, list(map(families.FAMILIES.index, names)))


def _count_alike(some: Ints, others: Ints) -> int:
    """The length of their common beginning."""
    count = min(len(some), len(others))
    return int(np.append(some[:count] != others[:count], True).argmax())
