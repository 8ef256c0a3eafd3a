"""The answer to "what if": the new step time, its critical path, and how far to trust it."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
import polars as pl

from gpuprof.errors import GpuprofError
from gpuprof.measure.pace import Pace
from gpuprof.protocol.choices import REMOVABLE
from gpuprof.replay import path as paths
from gpuprof.replay.changes import Certainty, Changes, Speedup
from gpuprof.replay.doubts import doubt, is_host_bound
from gpuprof.replay.graph import Kind
from gpuprof.replay.program import Program
from gpuprof.replay.replayer import Replayed, Replayer
from gpuprof.replay.sample import Sample
from gpuprof.trace.arrays import np
from gpuprof.trace.classify import KERNEL_LAUNCH
from gpuprof.wording import spell

MOST_EVENTS = 150_000  # calls and GPU work that are replayed, of a trace that has steps

TWICE_AS_FAST = Changes(faster=(Speedup(re.compile("."), 2),))
_USUAL_WORKERS = 4


class PathPart(msgspec.Struct, frozen=True):
    name: str
    kind: paths.PartKind
    ns: int


class Share(msgspec.Struct, frozen=True):
    name: str | None  # None for what lies in no operator or module
    ns: int


class Scenario(msgspec.Struct, frozen=True):
    change: str
    predicted_ns: int
    kind: Certainty
    limit: str | None  # the largest part of its critical path
    unexplained_share: float
    checked: bool  # that kind of change has been, against a pair of real runs


class Prediction(msgspec.Struct, frozen=True):
    """The path and each of its breakdowns add up to `predicted_ns`."""

    per: Literal["step", "run"]
    change: str
    baseline_ns: int
    predicted_ns: int
    kind: Certainty
    limit: str | None
    unexplained_share: float
    unchecked: list[str]  # the changes of a kind that no pair of real runs has checked
    steps: int  # that the baseline is the mean of
    replayed_steps: int
    critical_path: list[PathPart]
    by_operator: list[Share]
    by_module: list[Share]
    by_line: list[Share]
    scenarios: list[Scenario]


def predict(
    samples: Sequence[Sample], pace: Pace, changes: Changes
) -> tuple[Prediction, list[str]]:
    """The prediction, and warnings about it."""
    if not samples:
        raise GpuprofError(
            "There are no calls, GPU work or ranges to replay. Profile again with `gpuprof run`."
        )
    _check_patterns(samples, changes)
    job = Replayer(samples, pace)
    outcome = job.replay(changes)
    if job.has_steps and job.unlinked_share == 1 and is_host_bound(outcome):
        raise GpuprofError(
            "No GPU work has a launch on record, so a replay cannot tell what its steps waited "
            "for. "
            "Profile the API calls too."
        )
    pieces = _list_pieces(outcome, *paths.BREAKDOWNS)
    parts = _list_parts(pieces)
    prediction = Prediction(
        per="step" if job.has_steps else "run",
        change=str(changes),
        baseline_ns=job.baseline_ns,
        predicted_ns=outcome.predicted_ns,
        kind=outcome.certainty,
        limit=_name_limit(outcome, parts),
        unexplained_share=outcome.unexplained_share,
        unchecked=changes.unchecked,
        steps=len(pace.steps),
        replayed_steps=len(job.programs[outcome.pace].index.steps),
        critical_path=parts,
        scenarios=[] if changes else _rank_scenarios(job),
        **{
            f"by_{key}": [Share(*row) for row in _add_up(pieces, [key])] for key in paths.BREAKDOWNS
        },
    )
    return prediction, list(doubt(outcome))


def _check_patterns(samples: Sequence[Sample], changes: Changes) -> None:
    names = {name for sample in samples for name in sample.kernels}
    for pattern in (speedup.pattern for speedup in changes.faster):
        if not any(map(pattern.search, names)):
            listed = f"{spell('summary')} lists them; (?i) in front ignores case."
            fix = listed if names else "The profile has no kernels at all, so leave it out."
            raise GpuprofError(
                f"No kernel matches {pattern.pattern!r} of {spell('--faster')}. {fix}"
            )


def _list_pieces(outcome: Replayed, *breakdowns: str) -> pl.DataFrame:
    """Times are per step. What the step takes beyond its path is waiting for data."""
    pieces = paths.name_pieces(outcome.job, outcome.path, *breakdowns)
    missed = outcome.calibration.missed_loading_ns * outcome.calibration.scale
    missed = missed if missed > 0 and not outcome.changes.frees_data else 0.0
    unseen = outcome.calibration.unseen_ns
    scale = (outcome.path_ns - missed - unseen) / max(int(outcome.path.ns.sum()), 1)
    waited = missed + outcome.predicted_ns - outcome.path_ns
    rows = [(*paths.DATA_LOADING, waited), ("not in the captured steps", "unexplained", unseen)]
    rest = pl.DataFrame(
        rows, {"name": pl.String, "kind": pl.String, "ns": pl.Float64}, orient="row"
    )
    return pl.concat([pieces.with_columns(pl.col("ns") * scale), rest], how="diagonal")


def _list_parts(pieces: pl.DataFrame) -> list[PathPart]:
    return [PathPart(*row) for row in _add_up(pieces, ["name", "kind"])]


def _add_up(pieces: pl.DataFrame, keys: list[str]) -> list[tuple[Any, ...]]:
    """The largest first, in whole nanoseconds with the same sum."""
    sums = pieces.group_by(keys).agg(pl.col("ns").sum())
    sums = sums.sort(pl.col("ns").round(3), *keys, descending=True)
    reached = np.rint(np.cumsum(sums["ns"].to_numpy())).astype(np.int64)
    return sums.with_columns(ns=np.diff(reached, prepend=0)).filter(pl.col("ns") > 0).rows()


def _name_limit(outcome: Replayed, parts: list[PathPart]) -> str | None:
    if outcome.loader_ns > outcome.path_ns:
        return paths.DATA_LOADING[0]
    by_kind = Counter[str]()
    for part in parts:
        by_kind[part.kind] += part.ns
    return max(parts, key=lambda part: (by_kind[part.kind], part.ns)).name if parts else None


def _rank_scenarios(job: Replayer) -> list[Scenario]:
    usual = [Changes.removing(part) for part in REMOVABLE if job.can_remove(part)]
    loaders = [program.loading for program in job.programs]
    if job.has(Kind.DATA) and not any(own.has_workers or own.is_guess for own in loaders):
        usual.append(Changes(workers=_USUAL_WORKERS))
    if job.has(Kind.KERNEL):
        usual.append(TWICE_AS_FAST)
    if job.can_capture(Changes()) and not all(_runs_graphs(program) for program in job.programs):
        usual.append(Changes(graphs=True))
    scenarios = [
        Scenario(
            str(outcome.changes),
            outcome.predicted_ns,
            outcome.certainty,
            _name_limit(outcome, _list_parts(_list_pieces(outcome))),
            outcome.unexplained_share,
            checked=not outcome.changes.unchecked,
        )
        for outcome in map(job.replay, usual)
    ]
    return sorted(scenarios, key=lambda scenario: scenario.predicted_ns)


def _runs_graphs(program: Program) -> bool:
    calls = program.index.calls
    return bool(calls[calls.matches(KERNEL_LAUNCH)].matches("GraphLaunch").all())
