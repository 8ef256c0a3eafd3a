"""The critical path as it ran, for drawing beside a trace's events."""

import polars as pl

from gpuprof.measure.pace import Pace
from gpuprof.replay.changes import Changes
from gpuprof.replay.path import name_pieces
from gpuprof.replay.predict import MOST_EVENTS
from gpuprof.replay.replayer import Replayer
from gpuprof.replay.sample import Sample, take_samples
from gpuprof.trace.arrays import np
from gpuprof.trace.index import Index

_SLICES = {"start": pl.Int64, "end": pl.Int64, "name": pl.String, "kind": pl.String}


def trace_critical_paths(index: Index, *, around: int | None = None) -> dict[int, pl.DataFrame]:
    """By process id, slices that do not overlap. A long trace gives some of its steps, or those
    `around` one, and nothing if it has no steps."""
    if not index.trace.has_start_times:
        return {}
    steps = index.steps
    steps = steps if around is None else steps[np.abs(steps.column("index") - around) <= 1]
    samples = take_samples(index, steps, MOST_EVENTS)
    return {s.pid: _trace(s) for s in samples if s.steps or _is_worth_tracing(s)}


def _is_worth_tracing(run: Sample) -> bool:
    """Without steps or a GPU, the path is merely the main thread."""
    return bool(run.trace.activities.height) and run.events <= MOST_EVENTS


def _trace(sample: Sample) -> pl.DataFrame:
    job = Replayer([sample], Pace([]))
    outcome, program = job.replay(Changes()), job.programs[0]
    last, steps = program.whole.lasts[-1:], program.index.steps
    since = steps.start.min() if len(steps) else program.time.min()
    pieces = name_pieces(job, outcome.trace_path(last, program.time[last] - since))
    end, name = pl.col("end"), pl.col("name")
    if pieces.is_empty():
        return pl.Schema(_SLICES).to_frame()
    # A slice for each microsecond between two kernels would double the track, and show nothing.
    is_latency = pl.col("kind") == "latency"
    named = pl.when(~is_latency).then(pl.col("name", "kind")).forward_fill()
    first = max(int(since), int(np.min(pieces["end"].to_numpy() - pieces["ns"].to_numpy())))
    return (
        pieces.with_columns(named, end.cum_max())
        .with_columns(name.fill_null("latency"), pl.col("kind").fill_null("latency"))
        .filter(name.ne_missing(name.shift(-1)))
        .with_columns(start=end.shift(fill_value=first))
        .filter(pl.col("start") < end)
        .select(list(_SLICES))
    )
