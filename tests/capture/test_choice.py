"""Against stand-in GPUs, and stand-in profilers wherever a real one is not asked for."""

import os
import shlex
from pathlib import Path

import pytest

from gpuprof.capture import choice, doctor
from gpuprof.capture.backends.base import Needs
from gpuprof.capture.output_names import node_tag
from gpuprof.capture.program import users_own
from gpuprof.system import nsys as nsys_tool
from gpuprof.system import tools as tool_finder
from gpuprof.system.gpus import Gpu
from gpuprof.system.tools import find_tool
from support import as_json, error, executable, files, invoke

V100, T4, A100, B200 = (
    Gpu(*facts) for facts in [("V100", (7, 0)), ("T4", (7, 5)), ("A100", (8, 0)), ("B200", (10, 0))]
)
STUB = '#!/bin/sh\necho "Nsight Systems 2023.1.2 hasn\'t been installed with CUDA" >&2; exit 1'


def stand_in(path, version="2025.1", flags=()):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    text = "".join(f"\t{flag}=\n" for flag in flags)
    return executable(path, f"#!/bin/sh\necho 'version {version}\n{text}'")


@pytest.fixture
def with_gpus(monkeypatch):
    return lambda *gpus: monkeypatch.setattr("gpuprof.system.gpus.visible_gpus", lambda: gpus)


@pytest.fixture
def machine(monkeypatch, with_gpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bin")
    monkeypatch.setattr(tool_finder, "_USUAL_PLACES", [f"{folder}/later"])
    monkeypatch.setattr(os, "get_exec_path", lambda env=None: [str(folder)])
    monkeypatch.setattr(nsys_tool, "run_trial", lambda tool: "")
    for name in ("GPUPROF_NSYS", "GPUPROF_NVPROF", "GPUPROF_NCU"):
        monkeypatch.delenv(name, raising=False)

    def pretend(gpus=(), tools=("nsys", "nvprof")):
        with_gpus(*gpus)
        for name in tools:
            stand_in(folder / name)
        return folder

    return pretend


def dry_run(*arguments):
    return shlex.split(invoke("run", "--dry-run", *arguments).stdout)


@pytest.mark.parametrize(
    ("gpus", "tools", "output", "chosen"),
    [
        ([], ["nsys", "nvprof"], None, "torch"),
        ([T4], ["nsys", "nvprof"], None, "nsys"),
        ([T4], ["nvprof"], None, "nvprof"),
        ([A100], ["nvprof"], None, "torch"),
        ([T4], ["nsys", "nvprof"], Path("a.nvvp"), "nvprof"),
        ([T4], ["nsys"], Path("a.json.gz"), "torch"),
        ([], ["nsys"], Path("a.nsys-rep"), "nsys"),
    ],
)
def test_auto(machine, gpus, tools, output, chosen):
    machine(gpus, tools)
    assert choice.choose("auto", output, Needs(gpus)).backend.name == chosen


@pytest.mark.parametrize(
    ("gpus", "tools", "flags", "fix"),
    [
        ([A100], ["nvprof"], "--backend nvprof", "Use --backend nsys"),
        ([T4], ["nvprof"], "--backend nvprof --mode CPU", "always traces the GPU"),
        ([T4], ["nvprof"], "--backend nvprof --config counters", "collects no counters on T4"),
        ([], ["nsys"], "--mode kCUDA --backend nsys", "needs a GPU"),
        ([], [], "--backend nsys", "GPUPROF_NSYS"),
    ],
)
def test_refusals_before_launch(machine, gpus, tools, flags, fix):
    machine(gpus, tools)
    assert fix in error("run", "resnet", *flags.split())
    assert files() == []


@pytest.mark.parametrize(
    "arguments",
    [
        *("", "resnt", "resnet --depth 42", "se-resnext --depth 18", "resnet --mode fast"),
        *(
            "resnet --backend nsys -o a.nvvp",
            "--infer -- true",
            "resnet -o a.json --backend-arg=-x",
        ),
    ],
)
def test_usage_errors(arguments):
    assert "Error" in invoke("run", *arguments.split(), status=2).stderr


def test_a_dry_run_prints_the_command_and_writes_nothing(machine):
    machine([V100])
    words = dry_run("resnet", "-o", "100%.nvvp", "--config", "default", "--config", "counters")
    assert " ".join(words[2:10]) == (
        "--profile-from-start off --concurrent-kernels on --aggregate-mode on "
        "--events active_warps,active_cycles,inst_executed"
    )
    assert words[words.index("-o") + 1] == "100%%.nvvp"
    assert files() == []


def test_enableonstart_decides_whether_nsys_waits(machine):
    machine([A100])
    assert "--capture-range=nvtx" in dry_run("resnet")
    assert "--capture-range=nvtx" not in dry_run("resnet", "--option", "enableonstart 1")


def test_a_backend_argument_replaces_gpuprofs_own(machine):
    machine([A100])
    words = dry_run("resnet", "--backend-arg=--trace=cuda,mpi")
    assert [word for word in words if word.startswith("--trace")] == ["--trace=cuda,mpi"]


def test_a_program_without_torch_is_captured_from_its_start():
    executable("wrapper.sh", "#!/bin/sh\npython train.py\n")
    assert users_own(["./wrapper.sh"]).may_use_torch()
    assert not users_own(["true"]).may_use_torch()
    assert not users_own(["env", "python", "-c", "import cupy"]).may_use_torch()


def test_nodes_that_share_a_folder_get_names_of_their_own(monkeypatch):
    assert node_tag(["torchrun", "--nnodes=1", "t.py"]) == ""
    assert node_tag(["torchrun", "--nnodes", "2", "--node-rank", "1", "t.py"]) == "node1"
    assert node_tag(["torchrun", "--nnodes=2", "t.py"]) != ""
    monkeypatch.setenv("SLURM_PROCID", "3")
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    assert node_tag(["python", "t.py"]) == "task3"


def test_tools_are_found_by_variable_then_path_then_cuda_home(monkeypatch):
    for folder in ("chosen", "on_path", "cuda/bin"):
        stand_in(f"{folder}/nsys")
    monkeypatch.setenv("CUDA_HOME", "cuda")
    monkeypatch.setenv("PATH", "on_path")
    monkeypatch.setenv("GPUPROF_NSYS", "chosen")
    assert find_tool("nsys").parent.name == "chosen"
    monkeypatch.delenv("GPUPROF_NSYS")
    assert find_tool("nsys").parent.name == "on_path"
    monkeypatch.setenv("PATH", "")
    assert find_tool("nsys").parent.name == "bin"


def test_the_toolkits_stub_is_passed_over(machine):
    folder = machine([A100], [])
    executable(folder / "nsys", STUB)
    assert f"({folder}/nsys does not run" in invoke("run", "--dry-run", "resnet").stderr
    working = stand_in(folder / "later/nsys")
    assert str(working) in dry_run("resnet")


@pytest.mark.parametrize(
    ("gpu", "version", "chosen"),
    [(V100, "2025.5", "nvprof"), (V100, "2025.3", "nsys"), (B200, "2023.4", "torch.profiler")],
)
def test_auto_knows_which_gpus_an_nsys_supports(machine, gpu, version, chosen):
    stand_in(machine([gpu]) / "nsys", version)
    said = invoke("run", "--dry-run", "resnet").stderr
    assert f"with {chosen} (" in said
    assert (f"does not support {gpu.name}" in said) == (chosen != "nsys")
    asked = invoke("run", "--dry-run", "resnet", "--backend", "nsys").stderr
    assert ("does not support" in asked) == (chosen != "nsys")


def test_only_flags_that_this_nsys_has_are_passed(machine):
    flags = ["-t, --trace", "-c, --capture-range", "-p, --nvtx-capture", "--kill"]
    stand_in(machine([T4]) / "nsys", "2020.4", flags)
    result = invoke("run", "--dry-run", "resnet", "--stacks")
    passed = [word.partition("=")[0] for word in shlex.split(result.stdout) if "=" in word][1:]
    assert passed[1:] == ["--trace", "--capture-range", "--nvtx-capture", "--kill", "--output"]
    assert "no --python-sampling" in result.stderr


def test_real_nsys_passes_its_trial_and_sees_into_graphs_in_a_window(nsys, with_gpus):
    with_gpus(A100)
    assert "--cuda-graph-trace=node" in dry_run("resnet")
    assert "--cuda-graph-trace=node" not in dry_run("resnet", "--whole")


def examine():
    return {check["subject"]: check for check in as_json("doctor")["checks"]}


def test_doctor_gives_a_fix_for_what_is_missing(machine):
    machine([Gpu("A100", (8, 0), is_mig=True)], [])
    found = examine()
    assert "a MIG instance of A100 (compute capability 8.0)" in found["GPUs"]["found"]
    assert "Install Nsight Systems" in found["nsys"]["fix"]
    assert found["nvprof"]["fix"] == ""
    assert found["torch"]["found"].startswith("2.")
    assert found["torch.profiler"]["found"].startswith("a trial captured")
    assert found["Back end"]["found"] == "auto picks torch.profiler: nsys was not found"


@pytest.mark.sweep
def test_doctor_proves_real_nsys(nsys):
    assert "a trial captured" in examine()["nsys"]["found"]


@pytest.fixture
def stand_in_torch(monkeypatch):
    def pretend(*, cuda=None, hip=None, gpu, kernels):
        facts = {"version": "2.9", "cuda": cuda, "hip": hip, "gpus": [gpu], "has_nvtx": False}
        monkeypatch.setattr(doctor, "_TORCH_PROBE", f"import json; print(json.dumps({facts}))")
        monkeypatch.setattr(doctor, "_capture_trial", lambda backend: (kernels, ""))

    return pretend


def test_doctor_finds_nothing_wrong_with_rocm(machine, stand_in_torch):
    machine([], [])
    stand_in_torch(hip="6.4", gpu="MI300X", kernels=4)
    found = examine()
    assert found["GPUs"]["found"] == "0: MI300X"
    assert [check for check in found.values() if check["fix"]] == []


def test_auto_follows_doctors_trial_on_the_gpu(machine, stand_in_torch):
    machine([A100])
    for kernels, chosen in ((0, "torch.profiler"), (4, "nsys")):
        stand_in_torch(cuda="13.0", gpu="A100", kernels=kernels)
        assert examine()["Back end"]["found"].startswith(f"auto picks {chosen}")
        assert f"with {chosen}" in invoke("run", "--dry-run", "resnet").stderr
