import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import harness
from builders import nvprof_file
from gpuprof.system.gpus import visible_gpus
from resnet import ResNet
from se_resnext import SEResNeXt
from support import ROOT, TORCH_FIRST, calls, error, executable, files, spawn, tables
from user_scripts import script

SMALL = ["--image-size", "32", "--batch-size", "2", "--warmup", "1", "--steps", "2"]
TINY = ["resnet", "--depth", "18", *SMALL]


@pytest.mark.parametrize(
    ("family", "depth", "count"),
    [
        (ResNet, 18, 11_689_512),
        (ResNet, 34, 21_797_672),
        (ResNet, 50, 25_557_032),
        (ResNet, 101, 44_549_160),
        (ResNet, 152, 60_192_808),
        (SEResNeXt, 50, 27_559_896),
        (SEResNeXt, 101, 48_955_416),
    ],
)
def test_parameter_counts(family, depth, count):
    with torch.device("meta"):
        assert sum(weights.numel() for weights in family(depth).parameters()) == count


def test_the_deepest_se_resnext_has_64_groups_and_a_three_layer_stem():
    with torch.device("meta"):
        model = SEResNeXt(152)
    assert [m.kernel_size for m in model.stem if isinstance(m, torch.nn.Conv2d)] == [(3, 3)] * 3
    assert [len(getattr(model, f"layer{n}")) for n in (1, 2, 3, 4)] == [3, 8, 36, 3]
    assert model.layer1[0].conv2.groups == 64


def test_a_run_captures_only_the_measured_steps_and_then_refuses_to_repeat(backend):
    result = spawn("run", *TINY, "--backend", backend)
    profile = {"torch": ["resnet.json"], "nsys": ["resnet.sqlite"]}[backend]
    assert files() == sorted([*profile, "resnet.conf", "resnet.run.json", "resnet.timeline.json"])
    found = tables(profile[0], "--strict")
    for name in ("ProfilerStep", "data", "forward", "backward", "optimizer"):
        assert found["ranges"][name]["calls"] == 2
    assert found["modules"]["layer3.1.conv1"]["calls"] == 2
    assert result.stdout.count("images/s") == 1
    assert not any(noise in result.stdout + result.stderr for noise in ("Generat", "USDT"))
    assert json.loads(Path("resnet.run.json").read_text())["images_per_s"] > 0
    assert "--force" in error("run", *TINY, "--backend", backend)


def test_inference_on_the_host_alone_with_json_for_a_program():
    flags = ["--infer", "--amp", "--channels-last", "--mode", "kCPU", "--format", "json"]
    result = spawn("run", "se-resnext", *SMALL, *flags, "-o", "a.json.gz")
    assert files() == ["a.conf", "a.json.gz", "a.run.json"]
    ranges = {row["name"] for row in json.loads(result.stdout)["tables"]["ranges"]}
    assert ranges == {"ProfilerStep", "data", "forward"}


@TORCH_FIRST
def test_data_parallel_ranks_are_each_whole(backend, no_gpu):
    spawn("run", *TINY, "--nproc", 2, "--backend", backend)
    assert tables(".", "--strict")["ranges"]["ProfilerStep"]["calls"] == 4
    assert all(f"rank {rank}: " in Path("resnet.timeline.json").read_text() for rank in (0, 1))


def test_a_workload_runs_by_itself_and_marks_steps_for_nsys_started_by_hand(nsys):
    workload = [sys.executable, ROOT / "profiles/resnet.py", *TINY[1:]]
    command = [nsys, "profile", "--trace=nvtx", "--sample=none", "-o", "own", *workload]
    assert "images/s" in subprocess.run(command, capture_output=True, text=True).stdout
    assert tables("own.nsys-rep")["ranges"]["ProfilerStep"]["calls"] == 2


def test_a_failed_forced_run_leaves_the_old_files():
    Path("resnet.json").write_text("old")
    spawn("run", *TINY, "--batch-size", 1, "--force", "-o", "resnet.json", status=2)
    assert (files(), Path("resnet.json").read_text()) == (["resnet.json"], "old")


@pytest.mark.parametrize("presets", [["default", "memory"], ["counters"]])
def test_real_nvprof_accepts_our_flags_and_its_silence_is_a_failure(nvprof, presets):
    if visible_gpus():
        pytest.skip("nvprof has a driver here")
    configs = [word for preset in presets for word in ("--config", preset)]
    result = spawn("run", "--backend", "nvprof", *configs, "--", "true", status=1)
    assert "nvprof recorded nothing" in result.stderr
    assert "no CUDA driver" in result.stderr
    assert files() == []


def test_nvprofs_success_path_with_a_stand_in(monkeypatch, no_gpu):
    text = f"""#!/bin/sh
[ "$1" = --version ] && exit
while [ "$1" != -o ]; do shift; done
cp '{nvprof_file("sample").absolute()}' "$2"; shift 4; exec "$@"
"""
    monkeypatch.setenv("GPUPROF_NVPROF", str(executable("stand-in-nvprof", text)))
    assert "scale(float*, int)" in spawn("run", *TINY, "-o", "out.nvvp").stdout
    assert {"out.nvvp", "out.timeline.json", "out.conf", "out.run.json"} <= set(files())


def test_nsys_that_records_nothing_is_a_failure(nsys):
    result = spawn("run", "--backend", "nsys", "--", "true", status=1)
    assert "nsys recorded nothing" in result.stderr
    assert files() == []


@pytest.mark.parametrize(
    ("device", "capability", "precision"),
    [
        ("cuda", (7, 5), torch.float16),
        ("cuda", (8, 0), torch.bfloat16),
        ("cpu", None, torch.bfloat16),
    ],
)
def test_mixed_precision_on_a_stand_in_gpu(monkeypatch, device, capability, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert harness.choose_precision(torch.device(device)) == precision


def test_no_step_that_a_loss_scaler_skips_is_captured():
    """float16 on the CPU stands in for a GPU without bfloat16."""
    text = f"""
import sys, torch
sys.path.insert(0, {str(ROOT / "profiles")!r})
import harness
harness.choose_precision = lambda device: torch.float16

class Steep(torch.nn.Linear):
    def forward(self, images):
        return super().forward(images.mean((2, 3))) * 64

harness.main("Steep", lambda depth: Steep(3, 1000), [50])
"""
    command = [*script(text), *SMALL, "--amp"]
    spawn("run", "--warmup", 1, "--steps", 2, "-o", "p.json", "--", *command)
    assert calls("p.json", "ranges")["Optimizer.step#SGD.step"] == 2
