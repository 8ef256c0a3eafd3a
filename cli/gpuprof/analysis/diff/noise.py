"""How sure a change is, as a ratio. Runs differ from each other by more than their steps show."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from gpuprof.protocol.timed_run import Spread

Runs = Sequence[Spread]
# What two runs of one program are taken to differ by, until several runs outweigh it.
RUN_NOISE, _RUNS_WORTH = 0.06, 2
_DEVIATIONS, _FOR_ESTIMATING = 2, 0.4  # more, as far as the noise is itself an estimate
_STUDENTS_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306)  # from 1 degree of freedom


def find_mean(runs: Runs) -> float:
    return fmean(run.mean for run in runs)


def bound_ratio(
    before: Runs, after: Runs, *, noise: float = RUN_NOISE, are_paired: bool = False
) -> tuple[float, float]:
    """A 95% interval for after over before. Paired runs took turns, and timed the same steps."""
    return (
        _bound_from_below(before, after, noise, are_paired),
        1 / _bound_from_below(after, before, noise, are_paired),
    )


def bound_mean(runs: Runs) -> tuple[float, float]:
    """A 95% interval by its steps alone. No mean lies beyond the least and the most of them."""
    count = sum(run.count for run in runs)
    error = math.sqrt(sum(run.deviation**2 / run.count for run in runs)) / len(runs)
    mean, margin = find_mean(runs), _find_students_t(count - len(runs)) * error
    least, most = fmean(run.least for run in runs), fmean(run.most for run in runs)
    return max(mean - margin, min(least, mean)), min(mean + margin, max(most, mean))


def _bound_from_below(before: Runs, after: Runs, noise: float, are_paired: bool) -> float:
    """One very slow run widens the interval, but must not hide that the others were slow too."""
    bound = _subtract_margin(before, after, noise, are_paired)
    if len(after) > 2:
        others = sorted(after, key=lambda run: run.mean)[:-1]
        bound = max(bound, _subtract_margin(before, others, noise, are_paired=False))
    return bound


def _subtract_margin(before: Runs, after: Runs, noise: float, are_paired: bool) -> float:
    old, new = (np.log([run.mean for run in runs]) for runs in (before, after))
    groups = [(new - old) / math.sqrt(2)] if are_paired else [old, new]
    squares = sum(float(group.var()) * len(group) for group in groups)
    freedom = sum(len(group) - 1 for group in groups)
    variance = (_RUNS_WORTH * noise**2 + squares) / (_RUNS_WORTH + freedom)
    deviations = _DEVIATIONS + _FOR_ESTIMATING * freedom / (_RUNS_WORTH + freedom)
    margins = [deviations * math.sqrt(variance * (1 / len(old) + 1 / len(new)))]
    if not are_paired:  # the pauses that one side's capture met, the other's may just have missed
        margins.append(max(math.log(bound_mean(s)[1] / find_mean(s)) for s in (before, after)))
        margins.append(math.log(find_mean(after) / max(bound_mean(after)[0], 1)))
    return find_mean(after) / find_mean(before) / math.exp(math.hypot(*margins))


def _find_students_t(freedom: int) -> float:
    if freedom > len(_STUDENTS_T):
        return 1.96 + 2.372 / freedom + 3.2 / freedom**2  # within 0.1%
    return _STUDENTS_T[max(freedom, 1) - 1]
