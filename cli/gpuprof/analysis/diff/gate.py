"""Limits on a change, and the exit status that says whether it kept to them."""

from collections.abc import Iterable, Mapping

import msgspec

from gpuprof.analysis.diff.noise import Runs, bound_mean, find_mean
from gpuprof.analysis.diff.verdict import JudgedChange, subtract
from gpuprof.errors import GpuprofError
from gpuprof.protocol.choices import METRICS

PASSED, INCOMPARABLE, ABOVE, ABOVE_IN_NOISE = 0, 1, 3, 4
Limits = float | Mapping[str, float] | None  # in percent. A number by itself is for the step


class Gate(msgspec.Struct, frozen=True):
    metric: str
    limit_percent: float
    status: int
    before: float | None = None  # in nanoseconds, bytes or calls, for each step
    after: float | None = None
    change_percent: float | None = None  # null too if there was none before
    reason: str | None = None  # why the sides cannot be compared


def check_limits(limits: Limits) -> dict[str, float]:
    given = (
        {} if limits is None else dict(limits) if isinstance(limits, Mapping) else {"step": limits}
    )
    for metric, percent in given.items():
        if metric not in METRICS or not (isinstance(percent, int | float) and 0 <= percent < 1e9):
            raise GpuprofError(
                f"A limit is a percentage of 0 or more, for one of {', '.join(METRICS)}.", status=2
            )
    return given


def apply_limit(metric: str, limit: float, change: JudgedChange | str) -> Gate:
    """In place of a change, text says why there is none."""
    if isinstance(change, str):
        return Gate(metric, limit, INCOMPARABLE, reason=change)
    before, after = change.before_ns or 0, change.after_ns or 0
    is_above = after > before * (1 + limit / 100) * (1 + 1e-12)
    status = (ABOVE if change.real else ABOVE_IN_NOISE) if is_above else PASSED
    return Gate(metric, limit, status, before, after, change.change_percent)


def compare_counts(before: Runs, after: Runs) -> JudgedChange:
    """For figures that are the same in every run, and may be 0."""
    is_real = bound_mean(after)[0] > bound_mean(before)[1]
    return JudgedChange(*subtract(find_mean(before), find_mean(after)), real=is_real)


def find_status(gates: Iterable[Gate]) -> int:
    statuses = {gate.status for gate in gates}
    return next((s for s in (ABOVE, INCOMPARABLE, ABOVE_IN_NOISE) if s in statuses), PASSED)
