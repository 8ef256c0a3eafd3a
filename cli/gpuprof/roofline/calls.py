"""The calls of operators whose cost is known, each with the GPU work that it launched."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property

import polars as pl

from gpuprof.roofline import attention, products, traffic
from gpuprof.roofline.arguments import PRECISION_BYTES, Arguments, Cost, guess_precision
from gpuprof.trace import families
from gpuprof.trace.arrays import NONE, Ints, Mask, look_up, np, sum_by, to_series
from gpuprof.trace.events import Events, Work, drop_unclosed
from gpuprof.trace.index import Index
from gpuprof.trace.model import Trace

MATRIX_OPERATORS = {
    **dict.fromkeys(products.PRODUCTS, families.MATRIX_PRODUCT),
    **dict.fromkeys(products.CONVOLUTIONS, families.CONVOLUTION),
    **dict.fromkeys(attention.ATTENTIONS, families.ATTENTION),
}

_SIGNATURE = ["name", "shapes", "dtypes", "scalars"]
_COST = pl.Schema(
    {"family": pl.String, "flops": pl.Float64, "bytes": pl.Float64, "precision": pl.String}
    | {"elements": pl.Float64, "unaligned": pl.Int64}
)
_LARGEST = 1e18  # of any figure of one call
_FUSIBLE = [traffic.ELEMENTWISE, traffic.NORMALISATION, traffic.REDUCTION]


@dataclass(frozen=True)
class Calls:
    """`frame` has a row for each of `spans`, with its `Cost` and its GPU work."""

    spans: Events
    frame: pl.DataFrame
    owner: Ints  # for each piece of work, its call's position or NONE
    is_on_gpu: bool  # if not, `time_ns` is the host's
    _work: Work

    def launched(self, work: Work) -> Mask:
        """Which calls launched any of this work."""
        found = np.zeros(len(self.spans) + 1, dtype=bool)
        found[self.owner[work.rows]] = True
        return found[:-1]

    @cached_property
    def chains(self) -> Ints:
        """A number for each call, shared by fusible ones of one size that ran back to back."""
        work, frame = self._work, self.frame
        places = work.column("stream"), work.column("device"), work.process
        order = np.lexsort((work.start, *places))
        owner = self.owner[order]
        sizes = frame.select(pl.when(pl.col("family").is_in(_FUSIBLE)).then("elements")).to_series()
        size = np.append(sizes.to_numpy(), np.nan)[owner]
        # Repeats of one operator are mostly a loop over separate tensors.
        names = frame["name"].cast(pl.String).rank("dense").to_numpy()
        is_repeat = (np.diff(np.append(names, 0)[owner]) == 0) & (np.diff(owner) != 0)
        is_joined = (size[1:] == size[:-1]) & ~is_repeat
        for place in places:
            is_joined &= np.diff(place[order]) == 0
        chains = np.zeros(frame.height + 1, dtype=np.int64)
        chains[owner] = np.cumsum(np.append(True, ~is_joined))[: len(owner)]
        return chains[:-1]


@cache
def _list_no_calls() -> pl.DataFrame:
    return find_calls(Index(Trace())).frame


def find_calls(index: Index) -> Calls:
    """Matrix work goes to the innermost operator that has a count, with all that it launched."""
    ops, work = select_with_shapes(index.spans("op")), index.work
    if not len(ops) and len(work):
        return Calls(ops, _list_no_calls(), np.full(len(work), NONE, dtype=np.int32), True, work)
    spans, costs = _price(ops)
    is_matrix = costs["family"].is_in(families.MATRIX_WORK).to_numpy()
    matrix = np.flatnonzero(is_matrix)
    matrix = np.setdiff1d(matrix, look_up(matrix, spans[matrix].on_threads.find_parents()))
    # While a CUDA graph is being recorded, operators call CUDA and yet run no kernel.
    is_on_gpu = bool(len(work) or spans[matrix].count_starts_of(index.calls).any())
    if is_on_gpu:
        owner = _find_owners(index, spans, matrix, np.flatnonzero(~is_matrix))
        frame = _add_work(costs, index, owner)
    else:
        owner, others = np.zeros(0, dtype=np.int32), np.flatnonzero(~is_matrix)
        others = others[~spans[others].start_inside(spans[matrix])]
        is_chosen = np.zeros(len(spans), dtype=bool)
        is_chosen[matrix] = is_chosen[others[spans[others].on_threads.find_outermost()]] = True
        frame = _add_work(costs, index, owner).with_columns(time_ns=spans.length * is_chosen)
    frame = _settle_precision(frame)
    is_counted = (pl.col("time_ns") > 0) & (pl.col("flops") + pl.col("bytes").fill_null(0) > 0)
    kept = np.flatnonzero(frame.select(is_counted).to_series().to_numpy())
    positions = np.full(len(spans), NONE, dtype=np.int32)
    positions[kept] = np.arange(len(kept))
    return Calls(spans[kept], frame[kept], look_up(positions, owner), is_on_gpu, work)


def count_images(index: Index) -> tuple[int, int] | None:
    """The batch size and the images in all, if the first convolution takes pictures."""
    ops = index.spans("op")
    calls = select_with_shapes(ops[ops.are_named(*products.FORWARD)]).keep_outermost()
    inputs = []
    for text, count in Counter(calls[calls.start.argsort(kind="stable")].series("shapes")).items():
        with suppress(ValueError, TypeError, LookupError):
            inputs.append((Arguments(text).shape(0), Arguments(text).shape(1), count))
    if not inputs or len(first := inputs[0][0]) != 4 or first[1] > 4:
        return None
    same = (first[1:], inputs[0][1])
    return first[0], sum(s[0] * count for s, weight, count in inputs if (s[1:], weight) == same)


def select_with_shapes(ops: Events) -> Events:
    if ops.table.frame["shapes"].null_count() == ops.table.frame.height:
        return ops[ops.rows[:0]]
    return drop_unclosed(ops[ops.series("shapes").is_not_null().to_numpy()])


def _price(ops: Events) -> tuple[Events, pl.DataFrame]:
    """The operators that have a cost, and their costs. Each distinct call is worked out once."""
    ops = ops[ops.has_name(lambda name: name in MATRIX_OPERATORS or traffic.find_rule(name))]
    inputs, is_gradient = ops.rows.copy(), ops.has_name(products.OLD_GRADIENTS.__contains__)
    if is_gradient.any():
        outer, own = ops[ops.has_name(products.OLD_BACKWARD.__eq__)], ops[is_gradient]
        around = outer.on_threads.find_innermost(own.thread, own.start)
        inputs[is_gradient] = np.where(around == NONE, own.rows, look_up(outer.rows, around))
    calls = ops.table.frame.select(_SIGNATURE)[inputs].with_columns(ops.series("name"))
    distinct = calls.unique()
    parsed = [(name, Arguments(*inputs)) for name, *inputs in distinct.rows()]
    layers = products.list_layers(parsed)
    unknown = (None,) * len(_COST)
    rows = [tuple(_count(name, given, layers) or unknown) for name, given in parsed]
    distinct = distinct.hstack(pl.DataFrame(rows, schema=_COST, orient="row"))
    calls = calls.join(distinct, on=_SIGNATURE, how="left", nulls_equal=True, maintain_order="left")
    is_known = calls["family"].is_not_null()
    return ops[is_known.to_numpy()], calls.filter(is_known).drop("dtypes", "scalars")


def _count(name: str, given: Arguments, layers: products.Layers) -> Cost | None:
    try:
        if name in products.PRODUCTS:
            cost = products.count_product(name, given)
        elif name in products.CONVOLUTIONS:
            cost = products.count_convolution(name, given, layers)
        elif rule := traffic.find_rule(name):
            cost = rule(given)
        else:
            cost = attention.count_attention(name, given)
        figures = cost.flops, cost.bytes, cost.elements, cost.unaligned or 0
        return cost if all(0 <= figure < _LARGEST for figure in figures) else None
    except (ValueError, TypeError, LookupError, ArithmeticError):
        return None


def _find_owners(index: Index, spans: Events, matrix: Ints, others: Ints) -> Ints:
    work = index.work
    if not len(spans):
        return np.full(len(work), NONE, dtype=np.int32)
    moments = work.thread, work.launch_start
    by_row = np.full(len(index.all_spans), NONE, dtype=np.int32)
    by_row[spans.rows[others]] = others
    owner = look_up(matrix, spans[matrix].on_threads.find_innermost(*moments))
    owner = np.where(owner == NONE, look_up(by_row, index.launching_operators), owner)
    # These go at the pace of a link, not of the GPU's memory.
    is_remote = ~work.has_text("direction", "DtoD") & work.has_kind("memcpy")
    return np.where(is_remote | index.has_family(work, families.COMMUNICATION), NONE, owner)


def _add_work(costs: pl.DataFrame, index: Index, owner: Ints) -> pl.DataFrame:
    """Adds GPU times, and each call's longest kernel, which for matrix work is the longest that
    does any."""
    work, count = index.work, costs.height
    is_matrix = index.has_family(work, *families.MATRIX_WORK) if count else work.length < 0
    owned = np.flatnonzero(owner != NONE)
    owned = owned[np.lexsort((work.length[owned], is_matrix[owned]))]
    longest = np.full(count, NONE, dtype=np.int32)
    longest[owner[owned]] = owned  # the last of each stays
    gpu_ns = sum_by(owner, work.length, count)
    return costs.with_columns(
        gpu_ns=gpu_ns,
        time_ns=gpu_ns,
        matrix_ns=sum_by(owner, work.length * is_matrix, count),
        kernel=index.trace.activities["name"].gather(to_series(longest)),
        device=look_up(work.column("device"), longest),
    )


def _settle_precision(frame: pl.DataFrame) -> pl.DataFrame:
    """The kernel says whether float32 ran as TF32, and gives the type if the trace does not.
    The shapes of fp4 count pairs of numbers."""
    kernel, precision = pl.col("kernel").cast(pl.String), pl.col("precision")
    untyped = frame.filter(precision.is_null())["kernel"].unique().drop_nulls()
    guessed = kernel.replace_strict(
        {name: guess_precision(name) for name in untyped}, default=None, return_dtype=pl.String
    )
    width = guessed.replace_strict(PRECISION_BYTES, default=None, return_dtype=pl.Float64)
    frame = frame.with_columns(
        bytes=pl.col("bytes") * pl.when(precision.is_null()).then(width).otherwise(1),
        precision=pl.coalesce(precision, guessed),
    )
    frame = frame.with_columns(pl.col("flops") * pl.when(precision == "fp4").then(2).otherwise(1))
    is_float32 = (precision == "fp32") & (pl.col("flops") > 0)
    fast = list(filter(_is_tf32, frame.filter(is_float32)["kernel"].unique().drop_nulls()))
    return frame.with_columns(
        precision=pl.when(is_float32 & kernel.is_in(fast)).then(pl.lit("tf32")).otherwise(precision)
    )


def _is_tf32(kernel: str) -> bool:
    """AMD's matrix cores also do true float32."""
    if kernel.startswith(("Cijk_", "igemm_")) or "xdl" in kernel.lower() or "mfma" in kernel:
        return "xf32" in kernel.lower() or "_S_MX_" in kernel
    return families.tensor_cores(kernel) == "yes"
