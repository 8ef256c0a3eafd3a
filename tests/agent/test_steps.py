"""Steps that are not one call of an optimizer, and the agent with a stand-in for CUDA."""

import re
from pathlib import Path

import pytest

from stand_in_cuda import STAND_IN_CUDA
from support import as_json, calls, spawn
from user_scripts import HEAD, script

PER_GROUP = """
groups = [{"params": [p for p in net.parameters() if p.ndim == n]} for n in (1, 2)]
optimizer = torch.optim.SGD(groups, lr=0.001)
groups = optimizer.param_groups
for x, _ in data:
    model(x).mean().backward()
    for group in groups:
        optimizer.param_groups = [group]
        optimizer.step()
    optimizer.param_groups = groups
"""
GRAPHED = """
cuda.contexts.add(0)
{set_up}
for _ in range(3):
    step()
graph = torch.cuda.CUDAGraph()
graph.capture_begin()
step()
graph.capture_end()
for _ in range(20):
    graph.replay()
"""
TRAINING_STEP = """
optimizer = torch.optim.SGD(net.parameters(), 0.1)
def step():
    model(data[0][0]).sum().backward()
    optimizer.step()
"""
ON_SECOND_GPU = """
cuda.contexts.add(1)
model = nn.Sequential(*(nn.Linear(8, 8) for _ in range({layers})))
for x, _ in data:
    model(x)
"""


def profile(text, *flags):
    return spawn("run", "-o", "p", "--force", *flags, "--", *script(HEAD + text))


def test_an_optimizer_that_steps_once_for_each_group_makes_one_step():
    assert "uneven" in profile(PER_GROUP, "--backend", "torch", "--warmup", 1).stderr
    assert "uneven" not in profile(PER_GROUP, "--backend", "torch").stderr
    for step in range(5):
        rows = as_json("summary", "p.json", "--step", step)["tables"]["ranges"]
        counts = {row["name"]: row["calls"] for row in rows}
        assert (counts["forward"], counts["optimizer"]) == (1, 2)


@pytest.mark.parametrize(
    ("set_up", "source"),
    [(TRAINING_STEP, "SGD.step"), ("step = lambda: model(data[0][0])", "Net")],
    ids=["training", "inference"],
)
def test_replays_of_a_stand_in_graph_are_steps(set_up, source):
    result = profile(STAND_IN_CUDA + GRAPHED.format(set_up=set_up), "--backend", "torch")
    assert (
        f"Captured 5 steps, ended by replays of a CUDA graph that holds {source}" in result.stderr
    )
    ranges = calls("p.json", "ranges")
    assert (ranges["forward"], ranges["graph replay"]) == (1, 4)


@pytest.mark.sweep
def test_a_second_stand_in_gpu_keeps_its_operators_and_costs_no_call_per_module(nsys):
    def count_calls(layers):
        said = profile(STAND_IN_CUDA + ON_SECOND_GPU.format(layers=layers), "--backend", "nsys")
        assert "operators on" in Path("p.timeline.json").read_text()
        assert said.stdout.startswith("operators off\ncontexts [1] ")
        return int(re.search(r"calls (\d+)", said.stdout)[1])

    assert count_calls(1) == count_calls(30)


def test_losses_that_a_stand_in_kineto_reports_are_warnings_and_its_chatter_is_not():
    text = """
torch.autograd._is_kineto_stopped = lambda: True
stop = torch.profiler.profile.stop_trace
def noisy(self):
    os.write(2, b"WARNING:2026-01-01 00:00:00 1:1 Cupti.cpp:9] Dropped 7 activity records\\n")
    os.write(2, b"the program's own\\n")
    stop(self)
torch.profiler.profile.stop_trace = noisy
for x, _ in data:
    model(x)
"""
    said = profile(text, "--backend", "torch").stderr
    assert "lost records: Dropped 7 activity records" in said
    assert "the program's own" in said
    assert not re.search(r"STAGE:|USDT:|WARNING:", said)
    assert "GPU tracing stopped early" in spawn("summary", "p.json", "--strict", status=1).stderr
