"""`Profile.whatif`, and its result."""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Real

import msgspec

from gpuprof.api.shown import Shown, check_choice
from gpuprof.errors import GpuprofError
from gpuprof.inputs import Inputs, join_lists
from gpuprof.inputs.per_file import Task
from gpuprof.measure.pace import Pace, Timing, measure_timing
from gpuprof.measure.rank import Rank, visit_ranks
from gpuprof.protocol.choices import REMOVABLE
from gpuprof.render import whatif as render_whatif
from gpuprof.replay import predict
from gpuprof.replay.changes import Changes, Speedup
from gpuprof.replay.sample import Sample, sample_rank
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part

Pattern = str | re.Pattern[str]
Factors = Mapping[str, float] | Iterable[tuple[Pattern, float]]


class Prediction(predict.Prediction, Shown, frozen=True):
    """The critical path, and what a change would gain. Its fields are the JSON's keys."""

    warnings: list[str]

    def render(
        self, form: str = "table", *, width: int | None = None, top: int | None = None
    ) -> str:
        return self._lay_out(render_whatif.render, form, width, top=top)


def check_changes(
    faster: Factors, without: str | Iterable[str], workers: int | None, *, graphs: bool
) -> Changes:
    try:
        pairs = faster.items() if isinstance(faster, Mapping) else faster
        speedups = tuple(_check_speedup(pattern, factor) for pattern, factor in pairs)
        parts = [without] if isinstance(without, str) else list(without)
    except (TypeError, ValueError) as error:
        raise GpuprofError(
            'Give changes as in whatif(faster={"gemm": 2}, without=["data"]).'
        ) from error
    for part in parts:
        check_choice("without", part, REMOVABLE)
    return Changes(speedups, frozenset(parts), workers, bool(graphs))


def _check_speedup(pattern: Pattern, factor: object) -> Speedup:
    try:
        regex = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise GpuprofError(f"{pattern!r} is not a regular expression ({error}).") from error
    regex.search("")  # one for bytes fails only now
    if not isinstance(factor, Real) or not 0 < float(factor) < math.inf:
        raise GpuprofError(
            f"The factor for {regex.pattern!r} is {factor!r}. Give a number above 0: "
            "2 halves a kernel's time, and 0.5 doubles it."
        )
    return Speedup(regex, float(factor))


def ask(inputs: Inputs, changes: Changes) -> Prediction:
    task = Task(_sample, join_lists, Part.EVENTS, finds_steps=True, events_for="a replay")
    found = inputs.gather(task)
    samples, timings = zip(*found.result, strict=True)
    prediction, doubts = predict.predict(join_lists(samples), Pace(timings), changes)
    warnings = [*found.warnings, *found.no_gpu_work, *doubts]
    return Prediction(**msgspec.structs.asdict(prediction), warnings=warnings)


def _sample(index: Index, position: int, count: int) -> list[tuple[list[Sample], Timing]]:
    index.trace.require_start_times("a replay")
    ranks = count * (len(set(index.trace.process_ranks.values())) or 1)

    def visit(rank: Rank) -> tuple[list[Sample], Timing]:
        room = predict.MOST_EVENTS // ranks
        return sample_rank(rank, room, is_alone=ranks == 1), measure_timing(rank)

    return visit_ranks(index, position, visit)
