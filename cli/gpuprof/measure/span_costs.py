"""Each operator's, module's and range's self time, and the GPU work that it launched."""

from gpuprof.measure.folding import fold_names
from gpuprof.trace import intervals
from gpuprof.trace.arrays import NONE, Ints, np, split_by, sum_by
from gpuprof.trace.backward import BackwardCosts
from gpuprof.trace.events import Events, drop_unclosed
from gpuprof.trace.index import Index
from gpuprof.trace.names import renamed
from gpuprof.trace.tracks import Moments

Costs = dict[str, Ints]  # a value for each span. What a trace cannot say is left out

_WRAPPERS = ("DistributedDataParallel", "DataParallel")


def measure_operators(index: Index, *, by_shape: bool = False) -> tuple[Events, Costs]:
    ops = drop_unclosed(index.spans("op"))
    kinds = ops.name
    if by_shape:
        kinds = (
            kinds.astype(np.int64) << 32
            | ops.column("shapes") + ops.series("shapes").is_not_null().to_numpy()
        )
    costs = _measure_work(index.launches, ops.thread, _skip_repeats(index, ops, kinds), ops.end)
    own = sum_by(index.launching_operators, index.work.length, len(index.all_spans))
    costs["self_gpu_ns"] = own[ops.rows]
    return ops, {"self_ns": ops.on_threads.compute(intervals.self_times), **costs}


def measure_ranges(index: Index) -> tuple[Events, Costs]:
    """A step owns the work of its whole process."""
    ranges, work = drop_unclosed(index.spans("range", "step")), index.work
    is_step = ranges.has_kind("step")
    start, end = _skip_repeats(index, ranges, np.where(is_step, NONE, ranges.name)), ranges.end
    costs = _measure_work(index.launches_in_ranges, ranges.thread, start, end)
    if is_step.any():
        launches = Moments(work.process, work.launch_start, work.length)
        in_steps = _measure_work(launches, ranges.process[is_step], start[is_step], end[is_step])
        for column, values in in_steps.items():
            costs[column][is_step] = values
    return ranges, {"self_ns": ranges.on_threads.compute(intervals.self_times), **costs}


def measure_modules(
    index: Index, *, depth: int | None = None, fold: bool = False
) -> tuple[Events, Costs]:
    """A recomputation is a part of the backward pass, and not another call."""
    modules, work = drop_unclosed(index.spans("module")), index.work
    modules = modules[~index.is_recomputed(modules)]
    if depth is not None:
        keep = modules.has_name(_WRAPPERS.__contains__)
        keep[~keep] = modules[~keep].on_threads.compute(intervals.depths) <= depth
        modules = modules[keep]
    modules = _fold(index, modules) if fold else modules
    bounds = modules.thread, _skip_repeats(index, modules, modules.name), modules.end
    costs = _measure_work(index.launches, *bounds)
    costs |= {"self_ns": modules.on_threads.compute(intervals.self_times)}
    costs |= {"forward_gpu_ns": costs["gpu_ns"]}
    costs["self_gpu_ns"] = _give_to_innermost(modules, work.thread, work.launch_start, work.length)
    if len(modules) and len((backward := BackwardCosts(index)).time):
        host_ns, gpu_calls, gpu_ns = (
            Moments(backward.thread, backward.time, weight).sum_within(*bounds)
            for weight in (backward.host_ns, backward.gpu_calls, backward.gpu_ns)
        )
        costs["self_gpu_ns"] += _give_to_innermost(
            modules, backward.thread, backward.time, backward.gpu_ns
        )
        costs |= {"backward_ns": host_ns, "backward_gpu_ns": gpu_ns}
        costs |= {"gpu_calls": costs["gpu_calls"] + gpu_calls, "gpu_ns": costs["gpu_ns"] + gpu_ns}
    return modules, costs


def _fold(index: Index, modules: Events) -> Events:
    frame = index.trace.spans[modules.rows]
    names = fold_names(dict(frame.select("name", "module_class").unique("name").rows()))
    return index.wrap(frame.with_columns(name=renamed(frame["name"], names.get)))


def _give_to_innermost(spans: Events, thread: Ints, time: Ints, ns: Ints) -> Ints:
    return sum_by(spans.on_threads.find_innermost(thread, time), ns, len(spans))


def _measure_work(launches: Moments, track: Ints, start: Ints, end: Ints) -> Costs:
    count, total = launches.measure_within(track, start, end)
    return {"gpu_calls": count, "gpu_ns": total}


def _skip_repeats(index: Index, spans: Events, kinds: Ints) -> Ints:
    """Starts such that a span inside another of its own kind does not count the same work again."""
    start = spans.start.copy()
    for track in spans.on_threads.tracks.values() if len(index.work) else ():
        for block in track.split():
            for _, own in split_by(kinds[block.positions]):
                if len(own) > 1:
                    alike = block[own]
                    start[alike.positions] = intervals.fresh_starts(alike.start, alike.end)
    return start
