import csv
import json
import random
from pathlib import Path

import pytest

from builders import NVPROF_SUMMARY, chrome_file, event, steps_file, text_file
from gpuprof.analysis.diff.verdict import judge
from support import as_json, invoke

STEADY = [100, 102, 98, 101, 99]


def test_a_slowdown_is_real_explained_and_fails_above_its_threshold():
    pair = steps_file(STEADY, "a.json"), steps_file(STEADY * 2, "b.json", loading=20)
    found = as_json("diff", *pair)
    assert (found["verdict"], found["time"]["change_percent"]) == ("slower", pytest.approx(20))
    assert found["cause"] == {"name": "GPU idle: data loading", "change_ns": 20_000}
    assert found["kernel_time"]["change_ns"] == 0
    assert sum(row["change_ns"] for row in found["breakdown"]) == found["time"]["change_ns"]
    assert as_json("diff", *pair) == found
    assert "because of data loading" in invoke("diff", *pair, "--fail-above", 19, status=3).stdout
    invoke("diff", *pair, "--fail-above", 21)
    invoke("diff", *reversed(pair), "--fail-above", 0)


def test_neither_a_slow_first_step_nor_an_empty_last_one_hides_a_slowdown():
    for name, usual in (("a.json", 100), ("b.json", 150)):
        events = json.loads(steps_file([2000, *[usual] * 4], name).read_text())["traceEvents"]
        chrome_file(
            [*events, event("ProfilerStep#5", 2000 + 4 * usual, 1, "user_annotation")], name
        )
    result = invoke("diff", "a.json", "b.json", "--fail-above", 49, status=3)
    assert "2 first steps as set-up" in result.stderr


def test_a_change_within_the_noise_is_not_real():
    pair = steps_file([100, 300, 110, 290], "a.json"), steps_file([120, 320, 130, 310], "b.json")
    result = invoke("diff", *pair, "--fail-above", 5)
    assert "Inconclusive" in result.stdout
    assert "steps on each side would tell" in " ".join(result.stdout.split())
    assert "cannot rule out" in result.stderr
    rows = csv.DictReader(invoke("diff", *pair, "--format", "csv").stdout.splitlines())
    assert [row["verdict"] for row in rows if row["table"] == "result"] == ["inconclusive"]


def test_a_pause_on_both_sides_does_not_open_the_gate():
    pair = [steps_file([us] * 5 + [us + 1000] + [us] * 4, f"{us}.json") for us in (50, 150)]
    assert "200.0% slower" in invoke("diff", *pair, "--fail-above", 5, status=3).stderr
    assert "beyond noise" in invoke("diff", pair[0], pair[0], "--fail-above", 5).stdout


def test_runs_that_differ_widen_the_interval():
    for folder, means in (("old", (100, 140)), ("new", (110, 150))):
        Path(folder).mkdir()
        for mean in means:
            steps_file([mean] * 30, f"{folder}/{mean}.json")
    one = as_json("diff", "old/100.json", "new/110.json")
    assert (one["verdict"], "understates" in one["warnings"][0]) == ("slower", True)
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


def test_under_three_steps_there_is_no_estimate_of_noise_and_nothing_fails():
    pair = steps_file([100, 100], "a.json"), steps_file([200, 200], "b.json")
    result = invoke("diff", *pair, "--fail-above", 5, "--format", "markdown")
    assert "no estimate of noise" in result.stdout
    assert "100.0 us to 200.0 us" in result.stdout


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


@pytest.mark.parametrize(("runs", "steps"), [(1, 3), (3, 4)])
def test_about_one_change_in_twenty_is_called_real_by_chance(runs, steps):
    chance = random.Random(0)

    def side():
        levels = [chance.gauss(1000, 70 if runs > 1 else 0) for _ in range(runs)]
        return [[chance.gauss(level, 20) for _ in range(steps)] for level in levels]

    assert 3 <= sum(judge(side(), side(), 5).mean.real for _ in range(300)) <= 24


def test_chosen_steps_include_the_wait_before_their_first_kernel():
    pair = steps_file([100] * 3, "a.json", loading=50), steps_file([100] * 3, "b.json")
    time = as_json("diff", *pair, "--step", 1)["time"]
    assert (time["before_ns"], time["after_ns"]) == (150_000, 100_000)
    (device,) = as_json("analyze", pair[0], "--step", 1)["devices"]
    assert (device["span_ns"], device["idle_ns"]) == (150_000, 50_000)
