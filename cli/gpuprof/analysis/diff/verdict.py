"""Whether steps got slower or faster."""

import math
from typing import Literal, NamedTuple

import msgspec

from gpuprof.analysis.diff.noise import RUN_NOISE, Runs, bound_ratio, find_mean

Verdict = Literal["faster", "slower", "unchanged", "inconclusive", "unknown"]

_HEADROOM = 1.4  # so that four in five repeats would show it


class TimeChange(msgspec.Struct, frozen=True):
    before_ns: float | None
    after_ns: float | None
    change_ns: float | None
    change_percent: float | None


class JudgedChange(TimeChange, frozen=True):
    """With a 95% interval."""

    interval_ns: list[float] | None = None
    interval_percent: list[float] | None = None
    real: bool | None = None


class Judgement(NamedTuple):
    mean: JudgedChange
    verdict: Verdict = "unknown"
    runs_needed: int | None = None  # on each side, to settle one that is inconclusive


def subtract(
    before: float | None, after: float | None
) -> tuple[float | None, float | None, float | None, float | None]:
    change = None if before is None or after is None else after - before
    return before, after, change, 100 * change / before if change is not None and before else None


def judge(
    before: Runs, after: Runs, tolerance_percent: float, *, are_paired: bool = False
) -> Judgement:
    mean = measure_change(before, after, are_paired=are_paired)
    (low, high), percent = mean.interval_percent or (0, 0), mean.change_percent or 0
    if mean.real:
        return Judgement(mean, "slower" if percent > 0 else "faster")
    if max(-low, high) <= tolerance_percent:
        return Judgement(mean, "unchanged")
    # The margin must come well under the change, or else under what is left of the tolerance.
    change, margin = abs(math.log1p(percent / 100)), math.log((100 + high) / (100 + low)) / 2
    wanted = max(change / _HEADROOM, math.log1p(tolerance_percent / 100) - change, 0.005)
    runs = min(len(before), len(after))
    return Judgement(mean, "inconclusive", max(math.ceil(runs * (margin / wanted) ** 2), runs + 1))


def measure_change(
    before: Runs, after: Runs, *, noise: float = RUN_NOISE, are_paired: bool = False
) -> JudgedChange:
    old, (low, high) = (
        find_mean(before),
        bound_ratio(before, after, noise=noise, are_paired=are_paired),
    )
    return JudgedChange(
        *subtract(old, find_mean(after)),
        [old * (low - 1), old * (high - 1)],
        [100 * (low - 1), 100 * (high - 1)],
        not low <= 1 <= high,
    )
