"""Real ncu where it can run without a GPU, and otherwise a stand-in that runs the program."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from builders import chrome_file, event
from gpuprof.capture import choice, kernel_choice
from gpuprof.capture.backends.base import Needs
from gpuprof.capture.config import ncu_metrics
from gpuprof.errors import GpuprofError
from gpuprof.system.gpus import Gpu, visible_gpus
from ncu_files import launch, report_file
from support import error, executable, files, invoke, spawn

STAND_IN = f"""#!{sys.executable}
import os, shutil, subprocess, sys
words = sys.argv[1:]
if "--export" not in words:
    sys.exit(print("Version 2026.1.0.0"))
last = words.index("--log-file") + 1
status = subprocess.call(words[last + 1 :])
log = os.environ.get("SAY", "")
if not log:
    shutil.copy(os.environ["REPORT"], words[words.index("--export") + 1])
if status:
    log += f"==ERROR== The application returned an error code ({{status}})."
open(words[last], "w").write(log)
sys.exit(bool(status) or "ERROR" in log)
"""
ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int)"
without_gpu = pytest.mark.skipif(bool(visible_gpus()), reason="there is a GPU")


@pytest.fixture
def stand_in(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ncu")
    monkeypatch.setenv("GPUPROF_NCU", str(executable(folder / "ncu", STAND_IN)))
    monkeypatch.setenv("REPORT", str(report_file(launch(), launch(), path=folder / "made")))


def dry_run(*arguments):
    words = shlex.split(invoke("run", "--dry-run", *arguments).stdout)
    return words[next(n for n, word in enumerate(words) if word.endswith("/ncu")) :]


def value_of(flag, *arguments):
    words = dry_run(*arguments)
    assert words.count(flag) == 1
    return words[words.index(flag) + 1]


def earlier_profile():
    names = ["ncclDevKernel_AllReduce", *["small"] * 70, ADD, "small"]
    times = [9000, *[1] * 70, 500, 1]
    return chrome_file(
        [event(name, 10_000 * n, times[n], "kernel") for n, name in enumerate(names)]
    )


def test_a_run_publishes_the_report_says_what_it_took_and_overwrites_nothing(stand_in):
    result = spawn("run", "-o", "a.ncu-rep", "--launches", 2, "--", "true")
    assert files() == ["a.conf", "a.ncu-rep", "a.run.json"]
    assert "scale" in result.stdout
    assert "replayed 2 launches of 1 kernel" in result.stderr
    assert "That is the bound" in result.stderr
    assert "--force" in error("run", "-o", "a.ncu-rep", "--", "true")
    again = ["--hottest-of", "a.ncu-rep", "-o", "a.ncu-rep", "--force", "--", "true"]
    assert "input" in error("run", *again)


def test_an_unedited_script_has_its_window_and_keeps_its_status(stand_in):
    Path("train.py").write_text(
        "import torch\nnet = torch.nn.Linear(2, 2)\nfor _ in range(9): net(torch.ones(2))\nexit(5)"
    )
    result = spawn(
        "run", "--backend", "ncu", "--steps", 3, "--", sys.executable, "train.py", status=5
    )
    assert "Captured 3 steps" in result.stderr
    assert "train.ncu-rep" in files()


@pytest.mark.parametrize(
    ("said", "causes"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - no", ["NVreg_RestrictProfilingToAdminUsers=0", "SYS_ADMIN"]),
        ("==WARNING== No kernels were profiled.", ["kernels that match gemm"]),
    ],
)
def test_failures_are_explained(stand_in, monkeypatch, said, causes):
    monkeypatch.setenv("SAY", said)
    message = spawn("run", "--kernel", "gemm", "--", "true", status=1).stderr.partition("Error:")[2]
    assert all(cause in message for cause in causes)
    assert not files()


def test_the_window_the_bound_and_the_users_own_flags(stand_in):
    ncu = ["--backend", "ncu"]
    assert value_of("--profile-from-start", *ncu, "resnet") == "off"
    assert value_of("--profile-from-start", *ncu, "--whole", "resnet") == "on"
    assert value_of("--launch-count", *ncu, "resnet") == "50"
    assert (
        value_of("--set", *ncu, "--backend-arg=--set", "--backend-arg=basic", "resnet") == "basic"
    )
    pattern = value_of("--kernel-name", *ncu, "resnet").removeprefix("regex:")
    assert [bool(re.search(pattern, n)) for n in ("ncclDevKernel", "small_reduce")] == [False, True]


def test_the_hottest_kernels_are_matched_in_ncus_spelling_and_reached(stand_in):
    arguments = ["--hottest-of", earlier_profile(), "resnet"]
    pattern = value_of("--kernel-name", *arguments).removeprefix("regex:")
    assert re.search(
        pattern, "void vectorized_elementwise_kernel<(int)4, CUDAFunctor_add<float>>(T1)"
    )
    assert not re.search(pattern, ADD.replace("_add", "_mul"))
    assert not re.search(pattern, "ncclDevKernel_AllReduce")
    assert value_of("--launch-count", *arguments) == "71"
    assert "scale" in value_of("--kernel-name", "--hottest-of", report_file(launch()), "resnet")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--kernel", "("], "not a regular expression"),
        (["--kernel", ""], "is empty"),
        (["--kernel", "a", "--hottest-of", "b"], "not both"),
        (["--kernel", "a", "--backend", "torch"], "are for ncu"),
        (["--kernel", "a", "-o", "a.json"], "cannot write a.json"),
    ],
)
def test_refusals(stand_in, arguments, cause):
    assert cause in invoke("run", *arguments, "resnet", status=2).stderr


def test_a_profile_without_kernels_has_no_hottest():
    with pytest.raises(GpuprofError, match="no kernels"):
        kernel_choice.choose_hottest(None, [], Path("cpu.json"))


def test_nvprofs_counters_are_translated_once_each(stand_in):
    lines = [
        "flop_count_sp",
        "flop_count_sp_fma",
        "active_warps",
        "sm__warps_active.sum",
        "cf_issued",
    ]
    arguments = ["--backend", "ncu", *(f"--option={line}" for line in lines), "resnet"]
    floats = [
        f"smsp__sass_thread_inst_executed_op_f{op}_pred_on.sum" for op in ("add", "mul", "fma")
    ]
    assert value_of("--metrics", *arguments).split(",") == [*floats, "sm__warps_active.sum"]
    assert "`cf_issued` has no counterpart" in invoke("run", "--dry-run", *arguments).stderr


@pytest.mark.parametrize(
    ("capability", "has_counters"),
    [((7, 5), True), ((9, 0), True), ((9, 0), False), ((6, 0), True)],
)
def test_auto_picks_ncu_for_counters_that_nvprof_cannot_count(stand_in, capability, has_counters):
    chosen = choice.choose("auto", None, Needs([Gpu("GPU", capability)], has_counters=has_counters))
    assert (chosen.backend.name == "ncu") == (has_counters and capability >= (7, 5))


def test_real_ncu_knows_every_metric_and_not_volta(ncu):
    command = [ncu, "--query-metrics", "--chips", "ga100"]
    listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    known = {line.partition(" ")[0] for line in listed.splitlines()}
    wanted = " ".join([*ncu_metrics.METRICS.values(), *ncu_metrics.EVENTS.values()]).split()
    assert {name.partition(".")[0] for name in wanted} - known == set()
    with pytest.raises(GpuprofError, match="too new"):
        choice.choose("ncu", None, Needs([Gpu("V100", (7, 0))]))


@without_gpu
@pytest.mark.parametrize(
    "arguments",
    [
        ["-o", "100%.ncu-repz", "--whole", "--launches", 3],
        ["--backend", "ncu", "--config", "counters", "--option", "gld_efficiency"],
        ["--kernel", "gemm|conv.*<float"],
        ["--hottest-of", "trace.json"],
    ],
)
def test_real_ncu_accepts_our_flags_and_lacks_only_a_driver(ncu, arguments):
    earlier_profile()
    result = spawn("run", *arguments, "--steps", 1, "--", "touch", "ran", status=1)
    assert "failed to connect to the CUDA driver" in result.stderr
    assert "found no CUDA driver, so the program never ran" in result.stderr
    assert files() == ["trace.json"]


def test_real_ncu_refuses_a_bad_flag_and_we_say_so(ncu):
    result = spawn("run", "--backend", "ncu", "--backend-arg=--bogus", "--", "true", status=1)
    assert "did not accept its flags" in result.stderr


@pytest.mark.parametrize(
    ("name", "is_replayed"),
    [
        ("ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096>)", False),
        ("void deep_ep::intranode::dispatch<8, 768>(int4 *)", False),
        ("void userbuffers_fp16_sum_inplace_gpu_rr_rs<8>(int)", False),
        ("void <unnamed>::multimem_all_gather_kernel<16>(char *)", False),
        ("void <unnamed>::one_shot_all_reduce_kernel<float, 16>(float **)", False),
        ("c10d::symmetric_memory::barrier_kernel(unsigned int **, int)", False),
        ("void vllm::cross_device_reduce_1stage<__half, 2>(int)", False),
        ("void cutlass::Kernel<Gemm<cutlass::arch::barrier>>(int)", True),
        ("small_reduce_kernel", True),
        (ADD, True),
    ],
)
def test_by_default_no_communication_is_replayed(name, is_replayed):
    assert bool(re.search(kernel_choice.match_all_but_collectives(), name)) == is_replayed


def test_ncu_itself_understands_that_pattern(ncu, corpus):
    pattern = value_of("--kernel-name", "--backend", "ncu", "--", "true")
    report = corpus / "ncu/2025.1-gh200-triton-silu.ncu-rep"

    def count_kernels(pattern):
        flags = ["--kernel-name-base", "demangled", "--kernel-name", pattern]
        shown = subprocess.run([ncu, "--import", report, *flags], capture_output=True, text=True)
        return shown.stdout.count("silu_kernel")

    assert count_kernels(pattern) > 0
    assert count_kernels(pattern.replace("multimem", "SILU")) == 0
