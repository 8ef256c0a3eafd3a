"""How often `bench` and `tune` are right about jobs whose answer is known.

    python scripts/benchmark_verdicts.py [--tries N] [slower|unchanged|no-gain|forced]...

A step is a small model's, and then a wait of random length that stands for a GPU's work.
"""

import argparse
import contextlib
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import gpuprof

JOB = """
import random, sys, time
import torch

torch.manual_seed(0)
torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 4))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
chance = random.SystemRandom()
step_s = float(sys.argv[1]) / 1000 * chance.gauss(1, 0.02)  # runs differ, as real ones do
for step in range(10_000):
    end = time.perf_counter() + step_s * chance.gauss(1, 0.03)
    optimizer.zero_grad()
    model(torch.randn(8, 32)).square().mean().backward()
    optimizer.step()
    time.sleep(max(end - time.perf_counter(), 0))
"""


def name_job(step_ms: int) -> str:
    return f"{sys.executable} job.py {step_ms}"


def bench(step_ms: int) -> str:
    return f"status {gpuprof.bench(name_job(20), name_job(step_ms), fail_above=5).status}"


def tune(*only: str) -> str:
    found = gpuprof.tune(name_job(20), force=True, only=only)
    return f"{sum(trial.kept for trial in found.trials)} kept of {len(found.trials)} tried"


CASES: dict[str, Callable[[], str]] = {
    "slower": lambda: bench(23),
    "unchanged": lambda: bench(20),
    "no-gain": tune,
    "forced": lambda: tune("gc-freeze"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=10)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("job.py").write_text(JOB)
        for case in options.cases:
            print(case, dict(Counter(CASES[case]() for _ in range(options.tries))), flush=True)


if __name__ == "__main__":
    main()
