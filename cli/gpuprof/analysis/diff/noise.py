"""How sure a change in step time is."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

Runs = Sequence[Sequence[float]]  # each run's step times

_STUDENTS_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306)  # from 1 degree of freedom


class Estimate(NamedTuple):
    ns: float
    variance: float
    freedom: int


def estimate_mean(runs: Runs) -> Estimate:
    """With several runs, both they and the steps within them are taken for samples."""
    arrays = [np.array(run, dtype=np.float64) for run in runs if run]
    every = np.concatenate(arrays)
    mean = fmean(every)
    if len(arrays) == 1:
        return Estimate(mean, float(every.var(ddof=1)) / len(every), len(every) - 1)
    squares = sum((run - mean).sum() ** 2 + len(run) * run.var() for run in arrays)
    freedom = len(arrays) - 1
    return Estimate(mean, float(squares) / len(every) ** 2 * len(arrays) / freedom, freedom)


def find_margin(before: Estimate, after: Estimate) -> float:
    """Half of the 95% interval for the change, by Welch's t."""
    variance = before.variance + after.variance
    if not variance:
        return 0.0
    freedom = variance**2 / sum(side.variance**2 / side.freedom for side in (before, after))
    return _students_t(freedom) * float(np.sqrt(variance))


def _students_t(freedom: float) -> float:
    if freedom > len(_STUDENTS_T):
        return 1.96 + 2.372 / freedom + 3.2 / freedom**2  # within 0.1%
    return float(np.interp(freedom, range(1, len(_STUDENTS_T) + 1), _STUDENTS_T))
