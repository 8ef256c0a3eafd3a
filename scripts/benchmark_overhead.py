"""What the agent adds to a step, outside and inside the capture window, beside torch.profiler.

    python scripts/benchmark_overhead.py [--group NAME] [--job NAME] [--rounds N] [--python PATH]

Machines drift by more than the effects measured. So each set-up runs an unedited script in its own
process, the processes take turns of 50 ms, and each turn is compared with the bare one of its
round. A second bare process shows the noise that is left.
"""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from gpuprof.system.bundled import WORKLOADS
from gpuprof.system.tools import find_tool

WARMUP = 3
SET_UP = """
import contextlib, sys, threading, time, torch
from torch import nn
sys.path.insert(0, sys.argv[1])
device = "cuda" if torch.cuda.is_available() else "cpu"
# Real jobs have threads, and libc takes shortcuts in a process that has none.
threading.Thread(target=threading.Event().wait, daemon=True).start()

def train(model, *shape):
    model, inputs = model.to(device), torch.randn(shape, device=device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, foreach=True)
    def step():
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()
    return step

def transformer(width, depth):
    layer = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
    return nn.TransformerEncoder(layer, depth)
"""
JOBS = {
    "300 tiny modules": """
step = train(nn.Sequential(*(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(150))), 2, 8)
""",
    "Small transformer": "step = train(transformer(64, 4), 2, 16, 64)",
    "Decoding": """
model, token = transformer(64, 6).to(device), torch.randn(1, 1, 64, device=device)
step = torch.no_grad()(lambda: model(token).argmax().item())
""",
    "ResNet-50": "from resnet import ResNet\nstep = train(ResNet(50), 2, 3, 224, 224)",
}
LOOP = """
with torch.profiler.profile() if sys.argv[2:] else contextlib.nullcontext():
    for _ in sys.stdin:
        step()  # which finds the caches cold, as no real step does
        started, count = time.perf_counter(), 0
        while not count or time.perf_counter() < started + 0.05:
            step()
            count += 1
        print((time.perf_counter() - started) / count, flush=True)
"""

Commands = dict[str, list[str]]  # by set-up
Steps = dict[str, list[float]]


def list_groups(script: list[str]) -> dict[str, Commands]:
    """Each set-up is compared with the first of its group. All at once would not fit in memory."""

    def under(name: str, *flags: str) -> list[str]:
        run = [script[0], "-m", "gpuprof", "run", "-o", name, "--steps", "999999"]
        return [*run, "--backend", "torch", "--warmup", "1", *flags, "--", *script]

    groups = {
        "outside": {
            "Bare": script,
            "Bare again (noise)": script,
            "Before the window": under("before", "--warmup", "999999"),
            "After the window": under("after", "--steps", "1"),
            "Waiting for a trigger": under("waiting", "--on-demand"),
        },
        "inside": {
            "Bare": script,
            "Plain torch.profiler": [*script, "own"],
            "Inside the window": under("inside"),
            "Inside, `GPUPROF_LINES=0`": ["env", "GPUPROF_LINES=0", *under("unsampled")],
        },
        "options": {
            "Bare": script,
            **{f"Inside, `--{o}`": under(o, f"--{o}") for o in ("shapes", "memory", "stacks")},
        },
    }
    if find_tool("nsys"):
        nsys = "--backend", "nsys"
        groups["outside"]["Waiting, nsys"] = under("waiting-nsys", *nsys, "--on-demand")
        groups["inside"]["Inside, nsys"] = under("nsys", *nsys)
    return groups


def step(process: subprocess.Popen[str]) -> float:
    assert process.stdin and process.stdout
    print(file=process.stdin, flush=True)
    return float(process.stdout.readline())


def measure(commands: Commands, rounds: int, folder: str) -> Steps:
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    os.environ["OMP_NUM_THREADS"] = "1"  # steadier, when several processes share the cores
    processes = {
        name: subprocess.Popen(
            command, cwd=folder, stdin=pipe, stdout=pipe, stderr=quiet, text=True
        )
        for name, command in commands.items()
    }
    times: Steps = {name: [] for name in processes}
    chance = random.Random(0)
    for _ in range(WARMUP + rounds):
        for name in chance.sample(list(processes), len(processes)):
            times[name].append(step(processes[name]))
    family = psutil.Process().children(recursive=True)
    for member in family:  # saving their captures would take longer than the measuring did
        with suppress(psutil.Error):
            member.kill()
    psutil.wait_procs(family, timeout=5)
    return {name: steps[WARMUP:] for name, steps in times.items()}


def time_job(group: str, job: str, rounds: int, python: str) -> dict[str, str]:
    """For each set-up, the median of its steps over the first one's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.py").write_text(SET_UP + JOBS[job] + LOOP)
        commands = list_groups([python, "job.py", str(WORKLOADS)])[group]
        times = measure(commands, rounds // 5 if job == "ResNet-50" else rounds, folder)
    first, *others = times
    cells = {first: f"{1000 * statistics.median(times[first]):.1f} ms"}
    for name in others:
        ratios = (own / bare for own, bare in zip(times[name], times[first], strict=True))
        cells[name] = f"{statistics.median(ratios):.2f}"
    return cells


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    known = list(list_groups([""]))
    parser.add_argument("--group", action="append", choices=known, help="by default, all")
    parser.add_argument("--job", action="append", choices=list(JOBS), help="by default, all")
    parser.add_argument("--rounds", type=int, default=60, help="ResNet-50 takes a fifth as many")
    parser.add_argument("--python", default=sys.executable, help="which runs the jobs")
    options = parser.parse_args()
    jobs = options.job or list(JOBS)
    for chosen in options.group or known:
        columns = [time_job(chosen, job, options.rounds, options.python) for job in jobs]
        print(f"\n| `{chosen}` | {' | '.join(jobs)} |\n|{'---|' * (len(jobs) + 1)}")
        for name in columns[0]:
            print(f"| {name} | {' | '.join(column[name] for column in columns)} |", flush=True)
