"""Findings and advice that depend on what the job does, and on its GPU."""

import json

import pytest

from builders import call, kernel, launched, make_trace, span
from gpuprof.api.profiles import Profile
from gpuprof.findings import advice
from gpuprof.protocol.journal import Journal
from gpuprof.protocol.settings import LIGHTNING, TRAINER, Loader, Settings
from gpuprof.trace.model import Device

US, MS = 1000, 1_000_000
T4, A100 = Device("Tesla T4", (7, 5)), Device("A100-SXM4-80GB", (8, 0))
GRADIENT = "autograd::engine::evaluate_function: MmBackward0"


def find(step, job=None, gpu=A100, length=10 * MS):
    """The findings of five steps, by id. `step` gives the events of one, from its start."""
    events = []
    for n in range(5):
        events += [
            span(n * length, (n + 1) * length, f"ProfilerStep#{n}", "step"),
            *step(n * length),
        ]
        events.append(span(n * length, n * length + 1, "aten::empty", "op"))
    trace = make_trace(*events, devices={0: gpu}, journals=[Journal(1, settings=job)])
    return {finding.id: finding for finding in Profile([trace]).analyze().findings}


def launch_small(start, end):
    return [
        e
        for t in range(start, end, 100 * US)
        for e in launched(t + 90 * US, t + 90 * US, t + 100 * US)
    ]


def run_one(name):
    return lambda t: launched(t, t, t + 10 * MS, name)


def accumulate(t):
    events = launch_small(t, t + 10 * MS)
    for n in range(4):
        start = t + n * 2500 * US
        events.append(span(start + MS, start + 2500 * US, GRADIENT, "op", sequence=start))
    return events


def test_small_micro_batches_are_found_from_autograds_numbers_alone():
    found = find(accumulate)
    assert list(found)[:2] == ["micro-batches", "launch-bound"]
    assert found["micro-batches"].per_step_ns == pytest.approx(0.75 * 9 * MS, rel=0.01)
    assert found["micro-batches"].predicted_step_ns == pytest.approx(2.5 * MS, rel=0.05)
    assert "memory to spare" in found["micro-batches"].advice


@pytest.mark.parametrize(
    ("free", "framework", "words"),
    [
        (100, TRAINER, "`per_device_train_batch_size=16, gradient_accumulation_steps=1`"),
        (20, TRAINER, "`per_device_train_batch_size=8, gradient_accumulation_steps=2`"),
        (100, LIGHTNING, "`accumulate_grad_batches=1` in Lightning's Trainer"),
        (100, "", "Use a batch of 16, and no accumulation."),
        (5, "", None),
    ],
)
def test_only_as_many_micro_batches_are_merged_as_fit(free, framework, words):
    job = Settings(
        framework, Loader(batch_size=4), micro_batches=4, free_bytes=free, activation_bytes=10
    )
    found = find(accumulate, job).get("micro-batches")
    assert words in found.advice if words else found is None


def recompute(t):
    return [
        *launched(t, t, t + 3 * MS),
        span(t + 10, t + 90, GRADIENT, "op", sequence=t),
        span(t + 20, t + 30, "aten::linear", "op", sequence=7),
        *launched(t + 25, t + 3 * MS, t + 6 * MS),
        span(t + 40, t + 50, "aten::mm", "op"),
        *launched(t + 45, t + 6 * MS, t + 10 * MS),
    ]


def test_recomputation_is_a_finding_only_where_memory_may_be_to_spare():
    found = find(recompute, length=10 * MS)["recomputation"]
    assert (found.per_step_ns, found.fix) == (3 * MS, "no-checkpointing")
    full = Settings(recomputes=True, recomputed_bytes=10, free_bytes=11)
    assert "recomputation" not in find(recompute, full)


@pytest.mark.parametrize(("growing", "is_found"), [("aten::mm", True), ("aten::bmm", False)])
def test_products_that_grow_by_a_row_lack_a_cache(growing, is_found):
    def decode(t):
        rows = 500 + t // (10 * MS)
        shapes = [[rows, 4096], [4096, 4096]] if is_found else [[1, rows, 64], [1, 64, 64]]
        inputs = {"shapes": json.dumps(shapes), "dtypes": '["c10::Half","c10::Half"]'}
        return [
            span(t + 2, t + 9, growing, "op", **inputs),
            *launched(t + 5, t + 5, t + 10 * MS, "gemm"),
        ]

    found = find(decode).get("no-kv-cache")
    assert ("about 502 tokens" in found.evidence and found.gain_ns > 0) if is_found else not found


@pytest.mark.parametrize(
    ("job", "id_", "words"),
    [
        (Settings(), "launch-bound", "`model.compile()`"),
        (Settings(TRAINER), "launch-bound", "`torch_compile=True` in TrainingArguments"),
        (Settings(is_compiled=True), "launch-bound", "reduce-overhead"),
        (Settings(is_compiled=True, recomputes=True), "launch-bound", "a larger batch"),
        (
            Settings(cache="dynamic", uses_generate=True),
            "dynamic-cache",
            'cache_implementation="static"',
        ),
    ],
)
def test_cuda_graphs_are_advised_only_where_they_can_work(job, id_, words):
    (found,) = find(lambda t: launch_small(t, t + 10 * MS), job).values()
    assert found.id == id_
    assert words in found.advice


def test_launches_that_wait_for_their_kernels_are_found():
    def block(t):
        for start in range(t, t + 10 * MS, MS):
            yield call(start + 300 * US, start + MS, correlation=start + 1)
            yield kernel(start + 305 * US, start + 995 * US, correlation=start + 1)

    (found,) = find(block).values()
    assert found.id == "launch-blocking"
    assert found.predicted_step_ns == pytest.approx(7 * MS, rel=0.05)


def test_memory_that_is_given_back_at_every_step_is_found():
    def empty(t):
        return [call(t + 9, t + 2 * MS, "cudaFree"), *launched(t + 2 * MS, t + 2 * MS, t + 10 * MS)]

    assert list(find(empty)) == ["empty-cache"]


@pytest.mark.parametrize(
    ("gpu", "name", "id_", "words"),
    [
        (T4, "turing_fp16_s1688gemm_fp16_256x128_ldg8_f2f_tn", None, None),
        (T4, "volta_sgemm_128x64_nn", "no-tensor-cores", "torch.float16"),
        (T4, "fmha_cutlassF_f32_aligned_64x64_rf_sm75", "no-tensor-cores", "torch.float16"),
        (A100, "fmha_cutlassF_f32_aligned_64x64_rf_sm80", "tf32", "torch.bfloat16"),
    ],
)
def test_precision_advice_is_for_types_that_the_gpu_has(gpu, name, id_, words):
    found = find(run_one(name), gpu=gpu)
    assert list(found) == ([id_] if id_ else [])
    assert not id_ or words in found[id_].advice


def test_autocast_is_not_advised_twice():
    found = find(run_one("ampere_sgemm_128x64_nn"), Settings(autocast="bfloat16"))[
        "no-tensor-cores"
    ]
    assert (found.advice.startswith("Autocast is on"), found.fix) == (True, None)


@pytest.mark.parametrize(("direction", "is_safe"), [("DtoH", False), ("HtoD", True)])
def test_only_uploads_are_told_not_to_block(direction, is_safe):
    def wait(t):
        memory = {"kind": "memcpy", "direction": direction, "correlation": t + 3}
        return [
            *launched(t + 3 * MS, t + 3 * MS, t + 9 * MS),
            call(t + 4 * MS, t + 10 * MS, "cudaMemcpy", correlation=t + 3),
            kernel(t + 9 * MS, t + 9 * MS + 10, "copy", **memory),
        ]

    text = find(wait, Settings(loader=Loader(is_pinned=False)))["host-sync"].advice
    assert ("non_blocking=True" in text) == is_safe
    assert ".pin_memory()" not in text


@pytest.mark.parametrize(
    ("dimensions", "words", "fix"),
    [
        ([2], "torch.channels_last)", "channels-last"),
        ([3], "torch.channels_last_3d)", None),
        ([1], "no channels-last form", None),
        ([2, 3], "each Conv2d", None),
    ],
)
def test_the_layout_suits_the_convolutions(dimensions, words, fix):
    found = advice.advise_channels_last(Settings(convolutions=dimensions))
    assert (words in found.text, found.fix) == (True, fix)


@pytest.mark.parametrize(
    ("job", "words"),
    [
        (Settings(loader=Loader(0, is_stream=False), free_cores=7), "`num_workers=7`"),
        (Settings(TRAINER, Loader(0, is_stream=False), free_cores=1), "`dataloader_num_workers=4`"),
        (Settings(loader=Loader(0, is_stream=True)), "Split it by"),
        (Settings(loader=Loader(8, is_stream=False), free_cores=0.2), "no core is free"),
    ],
)
def test_loading_advice_suits_the_loader_and_the_cores(job, words):
    def load(t):
        return [span(t + 2, t + 5 * MS, "data"), *launched(t + 5 * MS, t + 5 * MS, t + 10 * MS)]

    assert words in find(load, job)["data-loading"].advice
