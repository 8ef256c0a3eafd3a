"""`bench` and `tune` on real jobs, whose waits are too long for a busy machine to matter."""

import json
import shlex
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from gpuprof.experiments import trials, tune
from gpuprof.experiments.catalogue import FIXES
from gpuprof.experiments.checker import Checker
from gpuprof.experiments.trials import Command, open_lab
from gpuprof.protocol.settings import Settings
from support import as_json, contents, error, invoke, logged, spawn, started, wait_until
from user_scripts import HEAD, script

JOB = """
class Files(torch.utils.data.{kind}):
    def __len__(self):
        return 200

    def __getitem__(self, index):
        time.sleep(float(sys.argv[1]))
        return torch.full((8,), index / 200), index % 2

    def __iter__(self):
        return map(self.__getitem__, range(200))

optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
try:
    for x, y in torch.utils.data.DataLoader(Files(), 2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        print("stepping", file=open("train.log", "a"), flush=True)
finally:
    torch.save(net.state_dict(), "last.pt")
"""


@pytest.fixture(autouse=True)
def _short_trials(monkeypatch):
    for module in (trials, tune):
        monkeypatch.setattr(module, "SHORTEST_S", 0.1)


def job(wait_s=0.03, kind="Dataset"):
    return [*script(HEAD + JOB.format(kind=kind)), str(wait_s)]


def test_bench_saves_a_baseline_against_which_a_slower_job_fails():
    quick, slow = (shlex.join(job(wait_s)) for wait_s in (0.005, 0.06))
    Path("last.pt").write_text("mine")
    before = contents()
    (timed,) = as_json("bench", quick, "--runs", 1, "-o", "base.json", "--yes")["commands"]
    assert timed["runs"] == 1
    assert timed["step_ns"] >= 10e6
    assert {name: text for name, text in contents().items() if name != "base.json"} == before
    arguments = ("--runs", 1, "--fail-above", 5, "-o", "new.json", "--yes")
    assert "slower" in invoke("bench", "base.json", slow, *arguments, status=3).stdout
    invoke("diff", "base.json", "new.json", "--fail-above", 5, status=3)
    invoke("diff", "new.json", "base.json", "--fail-above", 5)


@pytest.mark.parametrize(
    ("command", "message"),
    [("echo oh >&2; exit 7", "exit status 7: oh"), ("true", "no steps"), ("sleep 60", "budget")],
)
def test_bench_says_why_it_cannot_time_a_command(command, message):
    assert message in error("bench", command, "--budget", 1, "--yes")


def test_an_interrupt_leaves_no_process():
    def find_sleepers():
        return [
            p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "98.7"]
        ]

    with started("bench", "--yes", "setsid sleep 98.7 & sleep 98.7") as process:
        wait_until(lambda: len(find_sleepers()) == 2)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130, logged()
        assert not find_sleepers()


def test_tune_adds_workers_and_hands_over_the_patch(monkeypatch):
    monkeypatch.setitem(FIXES, "workers", replace(FIXES["workers"], numbers=lambda _: [3]))
    command = job()
    before = contents()
    options = ("--only", "workers", "--yes", "--format", "json")
    found = json.loads(invoke("tune", *options, "--", *command).stdout)
    (trial,) = found["trials"]
    assert (trial["fix"], trial["kept"], trial["results"]) == ("workers", True, "identical")
    assert found["is_confirmed"]
    assert {name: text for name, text in contents().items() if name != found["patch"]} == before
    subprocess.run(["git", "apply", found["patch"]], check=True)
    assert "DataLoader(Files(), 2, num_workers=3)" in Path("train.py").read_text()


def test_workers_that_repeat_a_stream_are_found_out():
    plain = Command(tuple(job(0, "IterableDataset")), {})
    with open_lab(200, print, lambda _: True) as lab:
        fixed = replace(plain, fixes={"workers": 2})
        verdict = Checker(lab, plain).check(FIXES["workers"], plain, fixed, Settings(), 0, 200)
    assert verdict.agreement == "different"
    assert "repeats samples" in verdict.reason


def test_a_trial_breaks_no_graph_that_makes_a_module():
    command = script("""
import torch
layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
optimizer = torch.optim.SGD(layers.parameters(), 0.1)
forward = torch.compile(lambda x: layers[:1](x), backend="eager", fullgraph=True)
for _ in range(20):
    forward(torch.ones(4)).sum().backward()
    optimizer.step()
""")
    with open_lab(200, print, lambda _: True) as lab:
        assert lab.time(Command(tuple(command), {})).processes[0].steps_seen == 20


def test_a_job_too_short_to_time_is_told_so():
    command = script(HEAD + JOB.format(kind="Dataset").replace("return 200", "return 2"))
    assert "too short to time" in error("tune", "--yes", "--", *command, "0")


def test_run_profiles_with_a_fix_applied():
    spawn("run", "--backend", "torch", "--stop-after", "--fix", "workers", "--", *job(0.001))
    (journal,) = json.loads(Path("train.run.json").read_text())["journals"]
    assert journal["settings"]["loader"]["workers"] == 4


def test_an_evaluation_before_the_optimizer_is_made_is_not_the_step():
    evaluation = "for _ in range(60):\n    time.sleep(0.005), model(torch.ones(2, 8))\n"
    command = script(HEAD + evaluation + JOB.format(kind="Dataset"))
    (timed,) = as_json("bench", shlex.join([*command, "0.04"]), "--runs", 1, "--yes")["commands"]
    assert timed["step_ns"] >= 80e6
