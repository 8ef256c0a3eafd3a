import csv
import json
from pathlib import Path

import pytest

from builders import NVPROF_SUMMARY, chrome_file, event, steps_file, text_file
from support import as_json, invoke

STEADY = [100, 102, 98, 101, 99]


def test_a_slowdown_is_real_explained_and_fails_above_its_threshold():
    pair = steps_file(STEADY, "a.json"), steps_file(STEADY * 2, "b.json", loading=30)
    found = as_json("diff", *pair)
    assert (found["verdict"], found["time"]["change_percent"]) == ("slower", pytest.approx(30))
    assert found["cause"] == {"name": "GPU idle: data loading", "change_ns": 30_000}
    assert found["kernel_time"]["change_ns"] == 0
    assert sum(row["change_ns"] for row in found["breakdown"]) == found["time"]["change_ns"]
    assert as_json("diff", *pair) == found
    assert "because of data loading" in invoke("diff", *pair, "--fail-above", 29, status=3).stdout
    invoke("diff", *pair, "--fail-above", 31)
    invoke("diff", *reversed(pair), "--fail-above", 0)


def test_neither_a_slow_first_step_nor_an_empty_last_one_hides_a_slowdown():
    for name, usual in (("a.json", 100), ("b.json", 150)):
        events = json.loads(steps_file([2000, *[usual] * 4], name).read_text())["traceEvents"]
        chrome_file(
            [*events, event("ProfilerStep#5", 2000 + 4 * usual, 1, "user_annotation")], name
        )
    result = invoke("diff", "a.json", "b.json", "--fail-above", 49, status=3)
    assert "2 first steps as set-up" in result.stderr


def test_a_change_above_the_limit_but_within_the_noise_has_a_status_of_its_own():
    pair = steps_file([100, 300, 110, 290], "a.json"), steps_file([120, 320, 130, 310], "b.json")
    result = invoke("diff", *pair, "--fail-above", 5, status=4)
    assert "Inconclusive" in result.stdout
    assert "runs on each side would tell" in " ".join(result.stdout.split())
    assert "may be noise" in result.stderr
    rows = csv.DictReader(invoke("diff", *pair, "--format", "csv").stdout.splitlines())
    assert [row["verdict"] for row in rows if row["table"] == "result"] == ["inconclusive"]


def write_side(folder, runs):
    Path(folder).mkdir()
    for number, steps in enumerate(runs):
        steps_file(steps, f"{folder}/{number}.json")
    return folder


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ([[183, 11, 230, 8, 216]], [[80] * 5], 0),
        ([[100] * 5, [104] * 5], [[185] * 5, [215] * 5], 3),
        ([[100, 300, 100, 300, 100]], [[200, 600, 200, 600, 200]], 4),
        ([[99] * 5, [100] * 5, [101] * 5], [[119] * 5, [120] * 5, [121] * 5, [400] * 5], 3),
        ([[100] * 10], [[100, 100, 100, 100, 600] * 2], 4),
        ([[100] * 10], [[200] * 2], 3),
        ([[100] * 10], [[107] * 10], 4),
        ([[50] * 5 + [1050] + [50] * 4], [[150] * 5 + [1150] + [150] * 4], 4),
    ],
)
def test_the_gate_goes_by_the_mean_step(before, after, status):
    sides = write_side("old", before), write_side("new", after)
    found = json.loads(
        invoke("diff", *sides, "--fail-above", 5, "--format", "json", status=status).stdout
    )
    assert found["status"] == status
    assert found["time"]["interval_percent"][0] > -100


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: text[: len(text) // 2], "is incomplete"),
        (
            lambda text: text.replace('"kernel"', '"other"').replace("cudaLaunchKernel", "other"),
            "no GPU work",
        ),
        (lambda text: "", "cannot be compared"),
    ],
)
def test_a_side_that_lacks_a_part_cannot_be_compared(spoil, words):
    for folder in ("old", "new"):
        Path(folder).mkdir()
        paths = [steps_file([100 + 50 * n] * 9, f"{folder}/rank{n}.json") for n in (0, 1)]
    paths[1].write_text(spoil(paths[1].read_text()))
    assert words in invoke("diff", "old", "new", "--fail-above", 5, status=1).stderr
    assert as_json("diff", "old", "new")["verdict"] == "unknown"


def test_a_ranks_prefill_and_decode_files_are_one_run():
    Path("job").mkdir()
    for stage, us in (("EXTEND", 300), ("DECODE", 100)):
        steps_file([us] * 3, f"job/TP-0-{stage}.json")
    found = as_json("diff", "job", "job")
    assert (found["before"]["runs"], found["time"]["before_ns"]) == (1, 200_000)


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        ("kernel-time=5", 3),
        ("kernel-time=11", 0),
        ("launches=0", 0),
        ("syncs=0", 3),
        ("memory=10", 1),
    ],
)
def test_each_metric_has_its_own_limit(limit, status):
    events = json.loads(steps_file([110] * 5, "b.json").read_text())["traceEvents"]
    events += [event("cudaStreamSynchronize", 110 * n + 5, 1, "cuda_runtime") for n in range(5)]
    pair = steps_file([100] * 5, "a.json"), chrome_file(events, "b.json")
    invoke("diff", *pair, "--fail-above", "step=50", "--fail-above", limit, status=status)


def test_steps_without_the_profiler_decide_where_they_are_known():
    for name, ms in (("a", 10), ("b", 20)):
        steps_file([50_000] * 5, f"{name}.json")
        cell = {"kind": "", "steps": 1, "ns": ms * 10**6, "cpu_ns": 0, "queue_ns": 0, "samples": {}}
        journal = {"pid": 1, "total_ns": 10**10, "cells": [cell | {"first": n} for n in range(20)]}
        Path(f"{name}.run.json").write_text(json.dumps({"journals": [journal]}))
    assert "100.0% slower" in invoke("diff", "a.json", "b.json", "--fail-above", 5, status=3).stderr


def test_runs_that_differ_widen_the_interval():
    for folder, means in (("old", (100, 140)), ("new", (110, 150))):
        Path(folder).mkdir()
        for mean in means:
            steps_file([mean] * 30, f"{folder}/{mean}.json")
    one = as_json("diff", "old/100.json", "new/110.json")
    assert (one["verdict"], "With one run" in one["warnings"][0]) == ("inconclusive", True)
    several = as_json("diff", "old", "new")
    assert (several["verdict"], several["before"]["runs"], several["warnings"]) == (
        "inconclusive",
        2,
        [],
    )
    flags = ["--before", "old/100.json", "--before", "old/140.json", "--after", "new"]
    assert as_json("diff", *flags)["time"] == several["time"]


def test_the_ranks_of_a_job_are_one_run_at_the_pace_of_the_slowest():
    Path("job").mkdir()
    for rank in (0, 1):
        steps_file([100 + 50 * rank] * 3, f"job/rank{rank}.json")
    found = as_json("diff", "job", "job")
    assert (found["before"]["runs"], found["time"]["before_ns"]) == (1, 150_000)


def test_names_match_exactly_then_without_parameters_then_by_base_name():
    def kernels(path, *names):
        return chrome_file([event(n, 10 * i, 5, "kernel") for i, n in enumerate(names)], path)

    before = ["same", "void f<int=2, bool=1>(int*)", "void a::g<E>()", "[CUDA memcpy HtoD]", "old"]
    after = ["same", "void f<(int)2, true>(const int*)", "void a::g<(E)1>()", "void a::g<(E)2>()"]
    after += ["Memcpy HtoD (Pinned -> Device)", "young"]
    rows = as_json("diff", kernels("a", *before), kernels("b", *after))["kernels"]
    assert {row["name"]: row["match"] or row["status"] for row in rows} == {
        "same": "exact",
        after[1]: "without parameters",
        "g": "base name",
        "[CUDA memcpy HtoD]": "exact",
        "old": "vanished",
        "young": "new",
    }


def test_a_different_gpu_batch_size_or_profiler_draws_a_warning():
    for name, gpu, batch in (("a", "T4", 8), ("b", "A100", 16)):
        facts = {"deviceProperties": [{"id": 0, "name": gpu}], "schemaVersion": 1}
        steps_file(STEADY, f"{name}.json", **facts)
        text_file(f'{{"workload": {{"batch_size": {batch}}}}}', f"{name}.run.json")
    warnings = invoke("diff", "a.json", "b.json").stderr
    assert "GPU differs: T4 before, and A100 after" in warnings
    assert "batch size differs: 8 before" in warnings
    assert "profiler differs" in invoke("diff", "a.json", text_file(NVPROF_SUMMARY)).stderr


@pytest.mark.parametrize("arguments", [[], ["a"], ["a", "b", "c"], ["--before", "a"]])
def test_both_sides_are_needed(arguments):
    invoke("diff", *arguments, status=2)


def test_chosen_steps_include_the_wait_before_their_first_kernel():
    pair = steps_file([100] * 3, "a.json", loading=50), steps_file([100] * 3, "b.json")
    time = as_json("diff", *pair, "--step", 1)["time"]
    assert (time["before_ns"], time["after_ns"]) == (150_000, 100_000)
    (device,) = as_json("analyze", pair[0], "--step", 1)["devices"]
    assert (device["span_ns"], device["idle_ns"]) == (150_000, 50_000)
