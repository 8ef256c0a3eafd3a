"""The results of `bench` and `tune`."""

from typing import Literal

import msgspec

from gpuprof.analysis.diff.gate import Gate
from gpuprof.analysis.diff.verdict import Verdict

Agreement = Literal["identical", "rounding", "equivalent", "different", "unchecked", "failed"]


class CommandTime(msgspec.Struct, frozen=True):
    command: str
    runs: int
    steps: int  # that were timed, in all
    step_ns: int
    run_ns: list[int]  # each run's mean step
    deviation_ns: int  # between the steps of a run
    peak_bytes: int | None


class Benchmark(msgspec.Struct, frozen=True):
    commands: list[CommandTime]
    change_percent: float | None
    interval_percent: list[float] | None
    verdict: Verdict | None
    status: int
    gates: list[Gate]


class FixTrial(msgspec.Struct, frozen=True, kw_only=True):
    fix: str
    change: str  # as it would be written
    baseline_ns: int  # with the fixes that were kept before it
    predicted_ns: int | None
    step_ns: int | None = None
    kept: bool = False
    reason: str
    results: Agreement
    one_time_ns: int | None = None
    steps_to_repay: int | None = None
    memory_change_bytes: int | None = None


class Tuning(msgspec.Struct, frozen=True, kw_only=True):
    baseline_ns: int
    tuned_ns: int
    speedup: float
    interval: list[float]
    results: Agreement | None  # of all that is kept, together
    patch: str | None
    patch_folder: str | None  # in which to apply it
    by_hand: list[str]  # the changes that are kept, and are not in the patch
    flags: list[str]  # in place of a patch, for a built-in workload
    is_confirmed: bool  # by a run of the patched job itself
    was_interrupted: bool
    trials: list[FixTrial]
