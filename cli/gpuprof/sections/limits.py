"""How near the work is to the GPU's limits: the roofline's longest rows, and its FLOPs by pass."""

from collections.abc import Iterator
from functools import partial

import msgspec
import polars as pl
from msgspec.structs import replace

from gpuprof.measure.rank import Rank
from gpuprof.protocol.labels import BACKWARD, FORWARD, RECOMPUTE
from gpuprof.roofline import result
from gpuprof.roofline.calls import MATRIX_OPERATORS, find_calls, select_with_shapes
from gpuprof.roofline.peaks import Given
from gpuprof.sections.base import TOP_ROWS, Conclusions, Section, add_up, derive
from gpuprof.trace.arrays import np
from gpuprof.trace.backward import find_gradient_functions, find_recomputation

_MOST_ROWS = 3 * TOP_ROWS  # enough for a chart


class Flops(msgspec.Struct, frozen=True):
    operation: str
    direction: str
    flops: float
    time_ns: int
    calls: int
    uncounted_calls: int
    covered_ns: int  # of the matrix kernels that the counted calls launched
    flops_per_s: float | None = None
    coverage: float | None = None  # the roofline's `matrix_coverage`


_add_up = partial(add_up, keys=("operation", "direction"), by="flops")


def _cut_roofline(rows: list[result.Observation], _job: Conclusions) -> result.Roofline:
    """`gpuprof roofline` has all the rows and launches."""
    whole = result.conclude(rows)
    least = min(sorted((row.time_ns for row in whole.rows), reverse=True)[:_MOST_ROWS], default=0)
    longest = [row for row in whole.rows if row.time_ns >= least][:_MOST_ROWS]
    return replace(
        whole, rows=longest, kernels=whole.kernels[:TOP_ROWS], launches=whole.launches[:TOP_ROWS]
    )


def _observe_flops(rank: Rank) -> Iterator[Flops]:
    """The roofline's matrix calls, and those that it could not count."""
    ops = select_with_shapes(rank.index.spans("op"))
    if not len(outermost := ops[ops.are_named(*MATRIX_OPERATORS)].keep_outermost()):
        return
    calls, gradients = rank.index.once(find_calls), find_gradient_functions(rank.index)[0]
    frame = calls.frame.filter(is_matrix := calls.frame["flops"] > 0)
    counted = calls.spans[is_matrix.to_numpy()]
    missed = outermost[outermost.count_starts_of(counted) == 0]
    for spans, figures in ((counted, frame), (missed, frame.clear(len(missed)))):
        is_backward = spans.start_inside(gradients) | spans.matches("_backward")
        is_again = spans.start_inside(rank.index.once(find_recomputation))
        direction = np.select([is_again, is_backward], [RECOMPUTE, BACKWARD], FORWARD)
        groups = figures.with_columns(
            spans.series("name"), direction=pl.Series(direction, dtype=pl.String)
        ).group_by("name", "direction")
        count = pl.col("flops").count()
        sums = groups.agg(
            pl.col("flops", "time_ns").sum(), n=count, un=pl.len() - count, ns=pl.sum("matrix_ns")
        )
        for name, *row in sums.rows():
            yield Flops(MATRIX_OPERATORS[name], *row)


def _conclude_flops(rows: list[Flops], job: Conclusions) -> list[Flops]:
    rows = [replace(row, coverage=job[ROOFLINE].matrix_coverage) for row in _add_up(rows)]
    return [replace(r, flops_per_s=r.flops * 1e9 / r.time_ns) if r.time_ns else r for r in rows]


ROOFLINE = Section(
    "roofline",
    lambda rank: [result.observe(rank, Given())],
    _cut_roofline,
    lambda rows: [result.merge(rows)] if rows else [],
    is_slow=True,
)
MFU = derive("mfu", lambda job: job[ROOFLINE].mfu)
FLOPS = Section("flops", _observe_flops, _conclude_flops, _add_up, is_slow=True)
