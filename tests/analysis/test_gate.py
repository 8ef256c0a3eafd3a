"""The gate's error rates, in seeded simulations with 5% noise between runs and 3% between steps.

`pytest -s` prints them.
"""

import numpy as np
import pytest

from gpuprof.analysis.diff.gate import ABOVE, PASSED, apply_limit
from gpuprof.analysis.diff.verdict import judge
from gpuprof.protocol.timed_run import Spread

TRIALS, STEPS = 500, 10
# Each step's length, as a multiple of the shortest. What is by chance differs from run to run.
KINDS = {
    "even": lambda chance: np.ones(STEPS),
    "a pause": lambda chance: chance.permutation([11] + [1] * (STEPS - 1)),
    "alternating": lambda chance: np.resize(chance.permutation([1, 3]), STEPS),
    "bimodal": lambda chance: chance.permutation([1, 5] * (STEPS // 2)),
}
BY_CHANCE = {
    "pauses by chance": lambda chance: (
        1 + (chance.random(STEPS) < 0.1) * chance.uniform(2, 20, STEPS)
    ),
    "bimodal by chance": lambda chance: chance.choice([1, 5], STEPS),
}


def find_rate(status, kind, runs, slowdown):
    chance, count = np.random.default_rng(7), 0

    def simulate(factor):
        times = 5e7 * factor * chance.normal(1, 0.05) * (KINDS | BY_CHANCE)[kind](chance)
        return Spread.of((times * chance.normal(1, 0.03, STEPS)).tolist())

    for _ in range(TRIALS):
        sides = ([simulate(factor) for _ in range(runs)] for factor in (1, slowdown))
        count += apply_limit("step", 5, judge(*sides, 5).mean).status == status
    print(f"{kind}, {runs} runs, {slowdown}x: status {status} in {count / TRIALS:.1%}")
    return count / TRIALS


@pytest.mark.parametrize("kind", [*KINDS, *BY_CHANCE])
def test_an_unchanged_program_seldom_fails(kind):
    assert max(find_rate(ABOVE, kind, runs, 1) for runs in (1, 2, 3, 5)) < 0.03


@pytest.mark.parametrize("kind", KINDS)
def test_a_doubling_never_passes(kind):
    assert max(find_rate(PASSED, kind, runs, 2) for runs in (1, 5)) < 0.01


def test_three_runs_a_side_show_a_fifth_slower():
    assert find_rate(ABOVE, "even", 3, 1.2) > 0.9


def test_the_runs_that_an_inconclusive_verdict_asks_for_would_tell():
    run = Spread.of([90e6, 110e6, 95e6, 108e6, 97e6])
    found = judge([run], [run], 5)
    assert found.verdict == "inconclusive"
    assert judge(*[[run] * found.runs_needed] * 2, 5).verdict == "unchanged"
