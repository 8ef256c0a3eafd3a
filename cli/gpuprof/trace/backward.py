"""Tracing the backward pass to the forward operators, and so the modules, that it belongs to."""

import polars as pl

from gpuprof.protocol.labels import RECOMPUTE
from gpuprof.trace import classify, intervals
from gpuprof.trace.arrays import NONE, UNKNOWN, Ints, look_up, np, sum_by
from gpuprof.trace.events import Events
from gpuprof.trace.index import Index
from gpuprof.trace.model import SPANS, conform


def find_gradient_functions(index: Index) -> tuple[Events, Ints]:
    """One span for each that ran, and its sequence number or UNKNOWN."""
    return index.once(_list_gradient_functions)


def _list_gradient_functions(index: Index) -> tuple[Events, Ints]:
    ops = index.spans("op")
    backward = ops[ops.matches(classify.BACKWARD)]
    is_outer = backward.matches(classify.GRADIENT_FUNCTION)
    outer, inner = backward[is_outer], backward[~is_outer]
    # Under emit_nvtx, only the inner of the two ranges may carry the number.
    around = outer.on_threads.find_innermost(inner.thread, inner.start)
    inherited = np.full(len(outer) + 1, UNKNOWN)
    np.maximum.at(inherited, around, inner.column("sequence"))
    own, alone = outer.column("sequence"), inner[around == NONE]
    numbers = np.where(own == UNKNOWN, inherited[:-1], own)
    rows = np.concatenate([outer.rows, alone.rows])
    return index.all_spans[rows], np.concatenate([numbers, alone.column("sequence")])


class BackwardCosts:
    """Each gradient function's host time and GPU work, as a moment in its forward operator."""

    def __init__(self, index: Index) -> None:
        gradients, numbers = find_gradient_functions(index)
        modules, work = index.spans("module"), index.work
        # A block is recomputed inside its last function, but each module answers for itself.
        again = modules.rows[index.is_recomputed(modules)]
        functions = index.all_spans[np.append(gradients.rows, again)]
        forward = np.append(find_forward_operators(index, gradients, numbers), again)
        owner = functions.on_threads.find_innermost(work.thread, work.launch_start)
        # Reentrant checkpointing runs a backward pass of its own inside one function.
        host_ns = functions.on_threads.compute(intervals.self_times)
        known = np.flatnonzero(forward != NONE)
        self.functions = functions[known]
        self.host_ns = host_ns[known]
        self.gpu_calls = sum_by(owner, np.ones_like(owner), len(functions))[known]
        self.gpu_ns = sum_by(owner, work.length, len(functions))[known]
        self.thread, self.time = _move_to_first_run(index, index.all_spans[forward[known]])


def find_forward_operators(index: Index, functions: Events, numbers: Ints) -> Ints:
    """Operators that record no gradient borrow the next number, so the last to have it made it."""
    ops = index.spans("op")
    ops = ops[(ops.column("sequence") != UNKNOWN) & ~ops.matches(classify.BACKWARD)]
    ops = ops[~ops.start_inside(functions) | ops.start_inside(index.spans("module"))]
    sought = (functions.process, numbers, functions.start)
    found = _find_latest(sought, (ops.process, ops.column("sequence"), ops.start))
    return look_up(ops.rows, found)


def _move_to_first_run(index: Index, ops: Events) -> tuple[Ints, Ints]:
    """From a module's recomputation to the last instant of the call that it repeats."""
    modules = index.spans("module")
    is_again = index.is_recomputed(modules)
    if not is_again.any():
        return ops.thread, ops.start
    again, firsts = modules[is_again], modules[~is_again]
    name = look_up(again.name, again.on_threads.find_innermost(ops.thread, ops.start))
    first = _find_latest((ops.process, name, ops.start), (firsts.process, firsts.name, firsts.end))
    thread = np.where(first == NONE, ops.thread, look_up(firsts.thread, first))
    return thread, np.where(first == NONE, ops.start, look_up(firsts.end - 1, first))


def _find_latest(sought: tuple[Ints, ...], known: tuple[Ints, ...]) -> Ints:
    """Each is a process, a key and a time. The latest known one so far that has the same two."""
    left, right = (
        pl.DataFrame(list(arrays), schema=["process", "key", "time"], orient="col")
        .with_row_index("row")
        .sort("time", maintain_order=True)
        for arrays in (sought, known)
    )
    joined = left.join_asof(right, on="time", by=["process", "key"], check_sortedness=False)
    found = np.full(left.height, NONE)
    found[joined["row"].to_numpy()] = joined["row_right"].cast(pl.Int64).fill_null(NONE).to_numpy()
    return found


def find_recomputation(index: Index) -> Events:
    """The stretches of the backward pass in which checkpointing ran the forward pass again.

    Where the agent has not marked them, they show as operators that autograd numbers, as it does
    only when it records gradients, and of which one is never part of a gradient's formula.
    """
    ranges, ops = index.spans("range"), index.spans("op")
    found = [index.trace.spans[ranges[ranges.are_named(RECOMPUTE)].rows]]
    ops = ops[ops.matches("^aten::") & (ops.column("sequence") != UNKNOWN)]
    functions = find_gradient_functions(index)[0]
    owner = functions.on_threads.find_innermost(ops.thread, ops.start)
    is_again = np.isin(owner, owner[ops.matches(classify.FORWARD_ONLY)]) & (owner != NONE)
    found.append(
        index.trace.spans[ops.rows[is_again]]
        .group_by(pl.Series("owner", owner[is_again]))
        .agg(pl.col("pid", "tid").first(), pl.col("start").min(), pl.col("end").max())
        .with_columns(name=pl.lit(RECOMPUTE))
    )
    return index.wrap(conform(SPANS, found).sort("start"))
