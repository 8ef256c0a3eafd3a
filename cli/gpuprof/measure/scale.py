"""Figures in words: per step where there are steps, and in all where there are none."""

from dataclasses import dataclass

from gpuprof import units
from gpuprof.trace.arrays import np
from gpuprof.trace.events import Events
from gpuprof.wording import counted

THRESHOLD = 0.03  # of the analysed time, for a cost to be a finding
LARGE_SHARE = 0.1  # the same, for a cost of which every program has a little


@dataclass(frozen=True)
class Scale:
    steps: int

    @classmethod
    def of(cls, steps: Events) -> "Scale":
        """For the process that has the most."""
        return cls(int(np.bincount(steps.process).max(initial=0)))

    @property
    def unit(self) -> str:
        return " per step" if self.steps else ""

    def divide(self, amount: float) -> float:
        return amount / (self.steps or 1)

    def bare_time(self, ns: float) -> str:
        """For a sentence that has said "per step" already."""
        return units.duration(self.divide(ns))

    def time(self, ns: float) -> str:
        return self.bare_time(ns) + self.unit

    def count(self, count: int, noun: str, plural: str = "") -> str:
        """Likewise bare, unless most steps have none."""
        if count < self.steps:
            return f"{counted(count, noun, plural)} in all"
        return counted(round(self.divide(count)), noun, plural)
