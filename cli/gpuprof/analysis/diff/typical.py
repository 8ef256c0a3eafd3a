"""The typical step: the mean without pauses, over whole cycles where steps take turns.

A median would not do: where fast and slow steps alternate, it jumps from one to the other. It
explains a result, and never decides one.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from gpuprof.analysis.diff.noise import Runs
from gpuprof.protocol.timed_run import Spread

Times = NDArray[np.float64]

_LONGEST_CYCLE, _FEWEST_CYCLES = 16, 3
_LEAST_CONTRAST, _LEAST_PAUSE = np.log(1.15), np.log(1.25)  # as ratios between steps
_DEVIATIONS = 4
_MOST_PAUSES = 1 / 3  # of the steps; any more are what the steps are like
_DEVIATION_PER_MAD = 1.4826


def estimate_typical(
    before: Sequence[Sequence[float]], after: Sequence[Sequence[float]]
) -> tuple[Runs, Runs]:
    """Both sides decide together what a cycle and a pause are, so that they mean the same."""
    times = [[np.maximum(run, 1.0) for run in runs if run] for runs in (before, after)]
    length = _find_cycle([run for side in times for run in side])
    sides = [[_split(run, length) for run in side] for side in times]
    turns = [turn for side in sides for run in side for turn in run]
    longest = np.exp(max(_LEAST_PAUSE, _DEVIATIONS * _measure_noise(turns)))

    def drop_pauses(turn: Times) -> Times:
        return np.compress(turn <= longest * np.quantile(turn, 0.25), turn)

    if sum(len(drop_pauses(turn)) for turn in turns) >= (1 - _MOST_PAUSES) * sum(map(len, turns)):
        sides = [[list(map(drop_pauses, run)) for run in side] for side in sides]
    return list(map(_join_turns, sides[0])), list(map(_join_turns, sides[1]))


def _find_cycle(runs: Sequence[Times]) -> int:
    """The length that every run shows. A turn is slow only if even its fastest step is."""
    best, contrast = 1, 0.0
    for length in range(2, min(min(map(len, runs)) // _FEWEST_CYCLES, _LONGEST_CYCLE) + 1):
        cycles = [_split(run, length) for run in runs]
        own = min(float(np.ptp(np.log([turn.min() for turn in turns]))) for turns in cycles)
        if own > contrast + _LEAST_CONTRAST:
            best, contrast = length, own
    return best


def _split(run: Times, length: int) -> list[Times]:
    return [run[first::length] for first in range(length)]


def _measure_noise(turns: Sequence[Times]) -> float:
    """A robust standard deviation, relative to the steps' length."""
    deviations = np.concatenate([np.log(turn / np.median(turn)) for turn in turns])
    return _DEVIATION_PER_MAD * float(np.median(np.abs(deviations)))


def _join_turns(turns: Sequence[Times]) -> Spread:
    """Each turn counts alike, and varies only around its own mean."""
    mean = fmean(float(turn.mean()) for turn in turns)
    return Spread.of(np.concatenate([turn * mean / turn.mean() for turn in turns]).tolist())
