"""Which of two commands takes the shorter step, or how long that of one takes."""

from collections.abc import Mapping
from statistics import fmean

from gpuprof.analysis.diff import gate
from gpuprof.analysis.diff.verdict import JudgedChange, measure_change
from gpuprof.analysis.experiments import Benchmark, CommandTime
from gpuprof.experiments.race import Entrant, compare, race
from gpuprof.experiments.trials import Lab
from gpuprof.protocol.choices import TOLERANCE_PERCENT
from gpuprof.protocol.timed_run import Spread
from gpuprof.wording import spell

METRICS = ("step", "memory")  # the others take a profiler
_FEWEST_ROUNDS, _ROUNDS_ALONE, _MOST_ROUNDS = 3, 5, 30
_MEMORY_NOISE = 0.01


def bench(
    lab: Lab,
    entrants: list[Entrant],
    titles: list[str],
    runs: int | None,
    limits: Mapping[str, float],
) -> tuple[Benchmark, list[str]]:
    """The result, and warnings about it. With `runs`, each command runs just that often."""
    limit = limits.get("step")
    tolerance = limit or TOLERANCE_PERCENT

    def is_settled(rounds: int) -> bool:
        if runs or len(entrants) == 1:
            return rounds >= (runs or _ROUNDS_ALONE)
        judged = compare(entrants[0], entrants[1], tolerance)
        (low, high), change = (
            judged.mean.interval_percent or (0, 0),
            judged.mean.change_percent or 0,
        )
        is_clear = judged.verdict != "inconclusive"
        if limit is not None:
            is_clear = high <= tolerance or (low > limit / 2 and change > limit)
        return (is_clear and rounds >= _FEWEST_ROUNDS) or rounds >= _MOST_ROUNDS

    warnings = []
    if not race(lab, entrants, is_settled):
        warnings.append(
            f"The budget ended before the runs did. For more of them, raise {spell('--budget')}."
        )
    warnings += [text for entrant in entrants for text in entrant.warnings]
    commands = list(map(_sum_up, entrants, titles))
    if len(entrants) == 1:
        return Benchmark(commands, None, None, None, gate.PASSED, []), warnings
    if not all(entrant.command for entrant in entrants):
        warnings.append(
            "The baseline did not take turns with these runs, so a busier machine counts as a "
            "change."
        )
    judged = compare(entrants[0], entrants[1], tolerance)
    changes = {"step": judged.mean, "memory": _compare_memory(entrants)}
    gates = [
        gate.apply_limit(metric, percent, changes[metric]) for metric, percent in limits.items()
    ]
    figures = judged.mean.change_percent, judged.mean.interval_percent, judged.verdict
    return Benchmark(commands, *figures, gate.find_status(gates), gates), warnings


def _sum_up(entrant: Entrant, title: str) -> CommandTime:
    spreads = entrant.spreads
    return CommandTime(
        command=title,
        runs=len(spreads),
        steps=sum(spread.count for spread in spreads),
        step_ns=round(entrant.step_ns),
        run_ns=[round(spread.mean) for spread in spreads],
        deviation_ns=round(fmean(spread.deviation for spread in spreads)),
        peak_bytes=max(run.peak_bytes or 0 for run in entrant.runs) or None,
    )


def _compare_memory(entrants: list[Entrant]) -> JudgedChange | str:
    sides = [
        [Spread.of([run.peak_bytes]) for run in own.runs if run.peak_bytes] for own in entrants
    ]
    return (
        measure_change(*sides, noise=_MEMORY_NOISE)
        if all(sides)
        else "A side has no record of its memory."
    )
