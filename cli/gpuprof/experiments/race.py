"""Timing commands in turns, until the difference between them is clear."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from gpuprof import units
from gpuprof.analysis.diff.verdict import Judgement, judge
from gpuprof.experiments.trials import FEWEST_STEPS, Command, Lab, OutOfTimeError, Trial, TrialError
from gpuprof.protocol.timed_run import Spread, TimedRun

_UNSTEADY = 1.5  # between the runs of one command
_ALIKE = 3  # steps within this ratio of each other are timed for as many on both sides


@dataclass
class Entrant:
    """A command and its runs so far, or only the runs of a saved baseline."""

    name: str
    command: Command | None
    runs: list[TimedRun] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)
    steps: int = FEWEST_STEPS
    patience_s: float = math.inf

    @property
    def spreads(self) -> list[Spread]:
        return [run.steps for run in self.runs]

    @property
    def step_ns(self) -> float:
        return sum(run.steps.mean for run in self.runs) / len(self.runs)

    @property
    def warnings(self) -> list[str]:
        least, most = (pick(run.steps.mean for run in self.runs) for pick in (min, max))
        said = [text for trial in self.trials[:1] for text in trial.processes[0].warnings]
        if most < _UNSTEADY * least:
            return said
        return [
            *said,
            f"The same command took from {units.duration(least)} to {units.duration(most)} a step "
            "in different runs, so these figures are rough. Is the machine busy?",
        ]

    def run_once(self, lab: Lab) -> None:
        assert self.command
        trial = lab.time(self.command, self.steps, self.patience_s)
        self.runs.append(trial.timed)
        self.trials.append(trial)


def compare(before: Entrant, after: Entrant, tolerance_percent: float) -> Judgement:
    are_paired = bool(before.command and after.command) and len(before.runs) == len(after.runs)
    return judge(before.spreads, after.spreads, tolerance_percent, are_paired=are_paired)


def race(lab: Lab, entrants: list[Entrant], is_settled: Callable[[int], bool]) -> bool:
    """`is_settled` is asked after each round, with their number. False if the budget ends first."""
    running = [entrant for entrant in entrants if entrant.command]
    rounds = 0
    while True:
        # Each goes first in turn, so that a drifting machine favours neither.
        for entrant in running[:: -1 if rounds % 2 else 1]:
            try:
                entrant.run_once(lab)
            except TrialError as error:
                if rounds and isinstance(error, OutOfTimeError):
                    for own in running:
                        del own.runs[rounds:]
                    return False
                raise type(error)(f"{entrant.name}: {error}", log=error.log) from error
        rounds += 1
        times = (f"{e.name} {units.duration(e.runs[-1].steps.mean)}" for e in running)
        lab.say(f"  Round {rounds}: {', '.join(times)}")
        if is_settled(rounds):
            return True
        if lab.left_s < sum(entrant.trials[-1].seconds for entrant in running):
            return False
        _match_steps(running)


def _match_steps(entrants: list[Entrant]) -> None:
    """So that both meet the same pauses."""
    counts = [entrant.trials[0].processes[0].steps_seen for entrant in entrants]
    for entrant, count in zip(entrants, counts, strict=True):
        entrant.steps = max(counts) if max(counts) <= _ALIKE * count else count
