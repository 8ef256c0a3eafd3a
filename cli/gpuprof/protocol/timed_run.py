"""What a comparison needs of one run's steps. A baseline of `gpuprof bench` is a list of these."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

BASELINE_KEY = "gpuprofBaseline"  # with the format's version


@dataclass(frozen=True)
class Spread:
    """One figure for each of `count` steps, such as its time."""

    count: int
    mean: float
    deviation: float
    least: float
    most: float

    @classmethod
    def of(cls, values: Sequence[float], counts: Sequence[int] | None = None) -> Spread:
        """`counts` says how many steps had each value."""
        pairs = list(zip(values, counts or [1] * len(values)))
        count = sum(n for _, n in pairs)
        mean = math.fsum(value * n for value, n in pairs) / count
        squares = math.fsum((value - mean) ** 2 * n for value, n in pairs)
        return cls(count, mean, math.sqrt(squares / max(count - 1, 1)), min(values), max(values))


@dataclass(frozen=True)
class TimedRun:
    """A run without a profiler."""

    steps: Spread
    peak_bytes: int | None = None  # on its GPU, or else on the host
