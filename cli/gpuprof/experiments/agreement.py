"""Whether a job still loads and computes the same, judged against how two plain runs differ."""

import json
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import numpy as np

from gpuprof.analysis.experiments import Agreement
from gpuprof.experiments.trials import Trial
from gpuprof.protocol.results import DRAWS, Results
from gpuprof.protocol.settings import Settings

# Relative to a figure's usual size, in the first step. Training lets it grow with each further one.
_ROUNDING, _COARSE_ROUNDING = 2e-4, 5e-3
_PLAIN_RUNS_MARGIN, _TOO_UNSTEADY = 3, 0.05
WORST_FIRST: list[Agreement] = [
    "failed",
    "different",
    "unchecked",
    "equivalent",
    "rounding",
    "identical",
]


class Verdict(NamedTuple):
    agreement: Agreement
    reason: str


@dataclass(frozen=True)
class Record:
    """The results of each rank of one run."""

    ranks: list[Results]
    draws: set[str]  # what drew random numbers

    @classmethod
    def of(cls, trial: Trial) -> "Record":
        files = (process.file(trial.folder, "results") for process in trial.processes)
        # json, since NaN is not for msgspec.
        ranks = [msgspec.convert(json.loads(file.read_text()), Results) for file in files]
        return cls(ranks, {path.stem for path in trial.folder.glob(f"*.{DRAWS}")})


def choose_tolerance(job: Settings, *, changes_precision: bool) -> float:
    """cuDNN's convolutions use TF32 unless they are told not to."""
    has_tf32 = job.allows_tf32 or (job.convolutions and job.peak_bytes is not None)
    return _COARSE_ROUNDING if job.autocast or has_tf32 or changes_precision else _ROUNDING


def measure_unsteadiness(first: Record, second: Record) -> float:
    return max(map(_measure_gap, first.ranks, second.ranks))


def compare(
    before: Record, after: Record, tolerance: float, unsteadiness: float, *, has_same_batches: bool
) -> Verdict:
    """Without `has_same_batches`, they are meant to be split otherwise, and only results count."""
    if len(before.ranks) != len(after.ranks):
        return Verdict("different", "The number of ranks changed.")
    verdicts = [
        (has_same_batches and _compare_batches(old, new, unsteadiness))
        or _compare_values(old, new, tolerance, unsteadiness)
        for old, new in zip(before.ranks, after.ranks, strict=True)
    ]
    return min(verdicts, key=lambda verdict: WORST_FIRST.index(verdict.agreement))


def _compare_batches(before: Results, after: Results, unsteadiness: float) -> Verdict | None:
    """None if they are the same, so that the results must be too."""
    count = min(len(before.samples), len(after.samples))
    old, new = before.samples[:count], after.samples[:count]
    if old == new:
        return None
    if len(set(new)) < 0.9 * len(set(old)):
        return Verdict(
            "different",
            f"It repeats samples: {len(set(new))} distinct ones among the first {count}, where "
            f"there were {len(set(old))}. Each worker needs its own part of the dataset.",
        )
    # An index, or a random change, makes each sample distinct while a part of it repeats.
    batches = min(len(before.parts), len(after.parts))
    columns = (zip(*own.parts[:batches], strict=False) for own in (before, after))
    pairs = list(zip(*columns, strict=False))
    if any(len(set(was)) == batches and len(set(now)) < 0.7 * batches for was, now in pairs):
        return Verdict(
            "different",
            "It repeats samples: a part of each batch recurs. Each worker needs its own part of "
            "the dataset.",
        )
    if set(old[: count // 2]) <= set(after.samples):
        return Verdict("equivalent", "It loads the same samples in another order.")
    # Labels, say, show which samples they are. A part that never changes shows nothing.
    if any(len(set(was)) > 1 and all(map(str.__eq__, was, now)) for was, now in pairs):
        return Verdict("equivalent", "It loads the same samples, with other random changes.")
    if unsteadiness > _TOO_UNSTEADY:
        return Verdict("unchecked", "Two plain runs load different samples too. Seed the job.")
    return Verdict("different", "It loads other samples, and may skip some.")


def _compare_values(
    before: Results, after: Results, tolerance: float, unsteadiness: float
) -> Verdict:
    values = _tabulate(before)
    what = "Losses and gradients" if before.has_losses else "Outputs"
    if len(values) < 3 or not np.nan_to_num(values, posinf=0, neginf=0).any():
        return Verdict(
            "unchecked", f"{what} could not be compared: they are missing, 0 or not finite."
        )
    if unsteadiness > _TOO_UNSTEADY:
        return Verdict("unchecked", f"{what} differ between two plain runs. Seed the job.")
    gap = _measure_gap(before, after)
    if not gap:
        return Verdict("identical", f"{what} are identical.")
    if gap <= max(tolerance, _PLAIN_RUNS_MARGIN * unsteadiness):
        return Verdict("rounding", f"{what} are equal but for rounding.")
    return Verdict("different", f"{what} differ by more than rounding, or two plain runs do.")


def _tabulate(results: Results) -> "np.typing.NDArray[np.float64]":
    return np.array(
        [step or [np.nan, np.nan] for step in results.values], dtype=np.float64
    ).reshape(-1, 2)


def _measure_gap(before: Results, after: Results) -> float:
    """A loss scaler overflows in its first steps, which is no difference if both runs do."""
    old, new = _tabulate(before), _tabulate(after)
    old, new = old[: len(new)], new[: len(old)]
    if (np.isfinite(old) != np.isfinite(new)).any():
        return float("inf")
    old, new = (np.nan_to_num(values, posinf=0, neginf=0) for values in (old, new))
    usual = np.sqrt((old**2).sum(axis=0) / max(len(old), 1)) * np.arange(1, len(old) + 1)[:, None]
    return float((np.abs(new - old) / np.where(usual, usual, 1)).max(initial=0))
