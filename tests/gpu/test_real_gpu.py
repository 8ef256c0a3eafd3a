"""What only a GPU can show. Each test runs under every profiler that this machine has."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from gpuprof.system.gpus import visible_gpus
from gpuprof.system.tools import find_tool
from support import GPUPROF, TWO_RANKS, as_json, calls, spawn, started, tables, wait_until
from user_scripts import HEAD, long_job, script

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"),
]
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="one GPU")

WORKLOAD = ["resnet", "--depth", "18", "--batch-size", "8", "--steps", "2"]
TRAINING = """
model, x = net.to(device), torch.ones(4, 8, device=device, requires_grad=True)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
def step():
    model(x).sum().backward()
    optimizer.step()
"""


@pytest.fixture(params=["torch", "nsys", "nvprof"])
def profiler(request):
    name = request.param
    if name != "torch" and not find_tool(name):
        pytest.skip(f"no {name}")
    if name != "torch" and "trial captured" not in request.getfixturevalue("checks")[name]["found"]:
        pytest.skip(f"{name} does not work here")  # which the test of doctor looks into
    return name


@pytest.fixture(scope="session")
def checks():
    return {check["subject"]: check for check in as_json("doctor")["checks"]}


def profile(profiler, text, device="cuda"):
    command = script(f"{HEAD}device = {device!r}{TRAINING}{text}")
    return spawn("run", "--backend", profiler, "--mode", "kCUDA", "-o", "p", "--", *command)


def count_kernels(*source):
    rows = tables(*source, "--strict")["gpu"].values()
    return sum(row["calls"] for row in rows if row["kind"] == "kernel")


def test_doctor_sees_the_gpu_and_proves_what_auto_picks(checks):
    assert torch.cuda.get_device_name().split(" MIG")[0] in checks["GPUs"]["found"]
    assert len(visible_gpus()) == torch.cuda.device_count()
    picked = checks["Back end"]["found"].removeprefix("auto picks ").partition(":")[0]
    assert all("kernel" in checks[name]["found"] for name in (picked, "torch.profiler"))
    assert not [check for check in checks.values() if "trial capture failed" in check["found"]]


def test_the_readmes_first_command():
    spawn("run", "resnet", "--mode", "kAll")
    assert count_kernels("resnet.timeline.json") > 1000


def test_a_workload_in_mixed_precision(profiler):
    spawn("run", *WORKLOAD, "--backend", profiler, "--mode", "kCUDA", "--shapes", "--amp")
    assert count_kernels(".") > 100
    ranges = calls(".", "ranges")
    assert (ranges["ProfilerStep"], ranges["Optimizer.step#SGD.step"]) == (2, 2)
    assert calls(".", "ops")["aten::cudnn_convolution"] == 40
    precision = json.loads(Path("resnet.run.json").read_text())["workload"]["precision"]
    assert precision == ("bfloat16" if torch.cuda.get_device_capability() >= (8, 0) else "float16")


def test_ranges_phases_and_checkpointing(profiler):
    text = """
from torch.utils.checkpoint import checkpoint
net.forward = lambda x: net.head(checkpoint(net.body, x, use_reentrant=True))
for _ in range(9):
    with torch.profiler.record_function("mine"):
        optimizer.step(lambda: model(x).sum().backward())
"""
    assert "ASSERT" not in profile(profiler, text).stderr
    found = tables(".")
    assert "mine" not in found["ops"]
    for name in ("mine", "recompute", "optimizer"):
        assert found["ranges"][name]["gpu_ns"] > 0
    assert found["modules"]["body.0"]["calls"] == 5


def test_steps_outside_the_window_are_timed_on_the_gpu(profiler):
    text = """
big = torch.ones(4096, 4096, device=device)
for index in range(40):
    if index == 20:
        torch.cuda.synchronize()
        started = time.perf_counter()
    big @ big @ big
    step()
torch.cuda.synchronize()
print((time.perf_counter() - started) / 20, file=open("step", "w"))
"""
    profile(profiler, text)
    (source,) = set(json.loads(Path("p.run.json").read_text())["files"]) - {"p.conf"}
    real_ns = as_json("analyze", source)["step_time"]["unprofiled_ns"]
    assert real_ns == pytest.approx(float(Path("step").read_text()) * 1e9, rel=0.3)


def test_replays_of_a_graph_are_steps_with_kernels(profiler):
    text = """
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(3):
        step()
torch.cuda.current_stream().wait_stream(side)
optimizer.zero_grad()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    step()
for _ in range(20):
    graph.replay()
"""
    assert "Captured 5 steps, ended by replays" in profile(profiler, text).stderr
    assert count_kernels(".", "--range", "graph replay") >= 4 * 5


def test_an_evaluation_and_an_optimizer_that_steps_for_each_group(profiler):
    text = """
optimizer = torch.optim.SGD([{"params": part.parameters()} for part in net.children()], lr=0.1)
groups = optimizer.param_groups
for _ in range(9):
    model(x).sum().backward()
    for group in groups:
        optimizer.param_groups = [group]
        optimizer.step()
    with torch.no_grad():
        model.eval()(x)
    model.train()
"""
    profile(profiler, text)
    ranges = tables(".")["ranges"]
    assert (ranges["ProfilerStep"]["calls"], ranges["backward"]["calls"]) == (5, 5)
    assert ranges["evaluation"]["gpu_ns"] > 0


def test_forked_workers_are_captured_or_the_fork_is_named(profiler):
    """CUDA fails in a forked child if the agent has started it in the parent."""
    text = f"""
import multiprocessing
def train():
    device = "cuda"{textwrap.indent(TRAINING, "    ")}
    for _ in range(9):
        step()
    print("trained", flush=True)
worker = multiprocessing.get_context("fork").Process(target=train)
worker.start()
worker.join()
"""
    run = ["run", "--backend", profiler, "--mode", "kCUDA", "-o", "p", "--", *script(HEAD + text)]
    result = subprocess.run([*GPUPROF, *run], capture_output=True, text=True, timeout=300)
    assert "trained" in result.stdout, result.stderr
    if profiler == "torch" or result.returncode == 0:
        assert count_kernels(".") >= 5 * 5
    else:
        assert "fork" in result.stderr.partition("Error:")[2]


def test_a_flood_of_kernels_is_whole_or_its_loss_is_warned_of(profiler, monkeypatch):
    """Kineto is given too little room for them. The others have no such setting."""
    Path("small.conf").write_text("ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB=1\n")
    monkeypatch.setenv("KINETO_CONFIG", str(Path("small.conf").resolve()))
    text = """
flooded = torch.ones(4, device=device)
for _ in range(9):
    for _ in range(20_000):
        flooded.cos_()
    step()
"""
    profile(profiler, text)
    found = as_json("summary", ".", "--table", "gpu")
    recorded = sum(row["calls"] for row in found["tables"]["gpu"] if "cos" in row["name"])
    assert recorded == 5 * 20_000 or any("lost records" in said for said in found["warnings"])


@two_gpus
def test_a_model_on_the_second_gpu_makes_no_context_on_the_first(profiler):
    text = "for _ in range(9):\n    step()\nprint(torch._C._cuda_hasPrimaryContext(0))"
    assert profile(profiler, text, "cuda:1").stdout.startswith("False")
    assert tables(".")["ops"]["aten::addmm"]["gpu_ns"] > 0


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=two_gpus)])
def test_two_triggers(profiler, ranks):
    if profiler == "nvprof":
        pytest.skip("nvprof cannot capture on demand")
    command = [*TWO_RANKS, long_job()[1]] if ranks > 1 else long_job()
    environment = os.environ | {"DEVICE": "cuda:{LOCAL_RANK}" if ranks > 1 else "cuda"}
    with started(
        "run", "--on-demand", "--backend", profiler, "--", *command, env=environment
    ) as job:
        wait_until(Path("stepping").exists)
        for number in (1, 2):
            spawn("trigger", job.pid, "--steps", 3)
            timeline = f"train.{number}.timeline.json"
            assert calls(timeline, "ranges")["ProfilerStep"] == 3 * ranks
            assert count_kernels(timeline) >= 3 * 5 * ranks
        Path("stop").touch()
        assert job.wait(120) == 0


@pytest.fixture
def counters(checks):
    if "trial captured" not in checks["ncu"]["found"]:
        pytest.skip(f"ncu: {checks['ncu']['found']}")


def test_ncu_replays_the_hottest_kernels_of_a_trace(counters):
    spawn("run", *WORKLOAD, "--shapes", "-o", "first.json")
    assert 0 < as_json("roofline", "first.json", "--peak-flops", 1e4)["mfu"] < 1
    spawn("run", *WORKLOAD, "--hottest-of", "first.json", "--launches", 3, "-o", "hot.ncu-rep")
    found = as_json("roofline", "first.json", "hot.ncu-rep")
    assert len(found["launches"]) == 3
    assert all(0 < launch["sm_percent"] <= 100 for launch in found["launches"])
    assert found["kernels"]


def test_ncu_counts_only_inside_the_window_of_an_unedited_script(counters):
    loop = "torch.ones(9, device=device).cos()\nfor _ in range(9): step()"
    Path("train.py").write_text(f"{HEAD}\ndevice = 'cuda'\n{TRAINING}\n{loop}")
    spawn("run", "-o", "p.ncu-rep", "--config", "counters", "--", sys.executable, "train.py")
    found = tables("p.ncu-rep")
    assert not any("cos" in name for name in found["gpu"])
    assert found["counters"]["sm__cycles_active.sum"]["mean"] > 0
