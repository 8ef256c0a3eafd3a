"""Following a finding down to single launches: `query`, `--table launches`, `--from` and `--to`."""

import json
import re
import shlex
from pathlib import Path

import polars as pl
import pytest

import gpuprof
from builders import (
    EPOCH_NS,
    LEGACY_CSV,
    NVPROF_SUMMARY,
    chrome_file,
    event,
    nsys_file,
    steps_file,
    text_file,
)
from gpuprof import units
from support import ROOT, as_json, error, invoke, tables

START_US = 60_000_000


def job(path="trace.json", **metadata):
    """Three steps of 1 ms. In each, `mm` launches a kernel that takes 100, 300 or 200 us."""
    events = []
    for step, length in enumerate((100, 300, 200)):
        now, link = START_US + 1000 * step, {"correlation": step + 1}
        events += [
            event(f"ProfilerStep#{step}", now, 1000, "user_annotation"),
            event("nn.Module: net", now, 90, "user_annotation"),
            event("train.py(7): main", now, 80, "python_function"),
            event("aten::mm", now + 10, 30, **{"Input Dims": [[2, 3], [3, 4]]}),
            event("cudaLaunchKernel", now + 20, 5, "cuda_runtime", **link),
            event("gemm", now + 500, length, "kernel", pid=0, tid=7, grid=[4, 2, 1], **link),
        ]
    return chrome_file(events, path, **metadata)


def ask(sql, *more):
    return as_json("query", sql, *more)["rows"]


def launches(*arguments):
    return as_json("summary", "--table", "launches", *arguments)["tables"]["launches"]


def test_a_launch_has_its_surroundings_by_name_and_the_slowest_comes_first():
    expected = {"start_ns": 1_500_000, "duration_ns": 300_000, "stream": 7, "grid": "4x2x1"}
    expected |= {"operator": "aten::mm", "shapes": "[[2,3],[3,4]]", "line": "train.py:7"}
    expected |= {"module": "net", "step": 1}
    sql = f"SELECT {', '.join(expected)} FROM activities WHERE name LIKE '%em%' ORDER BY 2 DESC"
    assert ask(sql, job())[0] == expected
    assert launches("trace.json", "--kernel", "gemm")[0].items() >= expected.items()
    assert [row["step"] for row in launches("trace.json", "--sort", "default")] == [0, 1, 2]
    assert "1.500000 ms" in invoke("summary", "trace.json", "--table", "launches").stdout
    assert "launches" not in tables("trace.json")


def test_rows_by_shape_give_the_gpus_times():
    (row,) = tables(job(), job("again.json"), "--by-shape")["ops"].values()
    assert [row[f"gpu_{key}_ns"] for key in ("min", "mean", "max")] == [1e5, 2e5, 3e5]
    shown = invoke("summary", "trace.json", "--by-shape", "--table", "ops").stdout
    assert "GPU mean" in shown
    assert " Mean" not in shown


@pytest.mark.parametrize(
    ("times", "steps"),
    [
        (("--from", "600us", "--to", "2.5ms"), [1]),
        (("--from", "1.7ms"), [1, 2]),
        (("--to", "500001ns"), [0]),
        (("--from", "0", "--to", "1.5s"), [0, 1, 2]),
    ],
)
def test_a_stretch_of_time_keeps_what_ran_in_it_with_its_names_and_times(times, steps):
    whole = launches(job(), "--sort", "default")
    assert launches("trace.json", "--sort", "default", *times) == [whole[step] for step in steps]


def test_a_bad_stretch_is_refused():
    assert "from 0.000000 ms to 3.000000 ms" in error("summary", job(), "--from", "60s")
    assert "its unit" in invoke("summary", "trace.json", "--from", "5", status=2).stderr
    assert "after" in invoke("summary", "trace.json", "--from", "2s", "--to", "1s", status=2).stderr


@pytest.mark.parametrize("ns", [0, 7, 999_999_999, 60_400_000_001])
def test_a_printed_time_can_be_given_back(ns):
    assert units.parse_time(units.moment(ns)) == ns


@pytest.mark.parametrize("selection", [(), ("--step", "1:"), ("--from", "1.25ms")])
def test_every_command_has_the_timelines_clock_over_ranks_and_selections(selection):
    files = [job(f"rank{n}.json", baseTimeNanoseconds=EPOCH_NS + 250_000 * n) for n in (0, 1)]
    invoke("timeline", *files, *selection, "-o", "t.json")
    drawn = json.loads(Path("t.json").read_text())["traceEvents"]
    starts = sorted(
        round(e["ts"] * 1000) for e in drawn if e["name"] == "gemm" and e["cat"] == "kernel"
    )
    assert starts[-2:] == [2_500_000, 2_750_000]
    for rows in (
        launches(*files, *selection),
        launches("t.json"),
        ask("SELECT start_ns FROM activities", *files, *selection),
    ):
        assert sorted(row["start_ns"] for row in rows) == starts
    found = as_json("analyze", *files, *selection)
    assert {gap["start_ns"] + gap["idle_ns"] for gap in found["gaps"]} >= set(starts[-2:])
    assert found["steps"][-1]["start_ns"] == 2_250_000


def test_a_gap_comes_with_the_command_that_shows_it():
    gap = as_json("analyze", job())["gaps"][0]
    assert gap["command"] in invoke("analyze", "trace.json").stdout
    invoke(*shlex.split(gap["command"])[1:-1], "-o", "t.json")
    kernels = ask("SELECT start_ns, end_ns FROM activities ORDER BY 1", "t.json")
    assert [kernels[0]["end_ns"], kernels[1]["start_ns"]] == [600_000, 1_500_000]


def test_mistakes_name_the_nearest_column_and_no_sql_lists_them():
    assert "Did you mean 'duration_ns'" in error("query", "SELECT duration FROM calls", job())
    assert "Did you mean 'name'" in error("query", "SELECT c.nme FROM calls c", "trace.json")
    assert "single quotes" in error("query", 'SELECT * FROM calls WHERE name = "x"', "trace.json")
    assert "tables are activities" in error("query", "SELECT * FROM kernels", "trace.json")
    assert "query failed" in error("query", "SELEC", "trace.json")
    assert "only a summary" in error("query", "SELECT * FROM calls", text_file(NVPROF_SUMMARY))
    assert invoke("query").stdout == invoke("query", "trace.json").stdout
    listed = {(row["table"], row["column"]) for row in as_json("query")["rows"]}
    for table in ("activities", "calls", "spans", "steps"):
        assert {(table, c) for c in ask(f"SELECT * FROM {table}", "trace.json")[0]} <= listed


def test_unknown_times_are_null_and_odd_values_are_safe():
    rows = ask("SELECT start_ns, duration_ns FROM activities", text_file(LEGACY_CSV))
    assert rows[0] == {"start_ns": None, "duration_ns": 832}
    sql = "SELECT name, exp(1e9 * duration_ns) AS huge, 1.5 AS plain FROM spans"
    path = chrome_file([event("=1+1\x1b", 0, 1)])
    assert ask(sql, path) == [{"name": "=1+1\x1b", "huge": None, "plain": 1.5}]
    assert (
        invoke("query", sql, path, "--format", "csv").stdout == "name,huge,plain\n'=1+1\\x1b,,1.5\n"
    )


def test_in_python_names_are_text():
    profile = gpuprof.load(nsys_file())
    assert profile.activities.filter(pl.col("name").str.contains("gemm")).height == 2
    assert profile.spans.filter(pl.col("kind").str.starts_with("ran")).height == 2
    assert profile.query("SELECT sum(duration_ns) FROM activities").rows.item() == 400
    assert profile.select(start="0.3us").activities["duration_ns"].to_list() == [300]


@pytest.mark.parametrize(
    "sql",
    re.findall(r"(?s)```sql\n(.*?)```", (ROOT / "docs/query.md").read_text()),
    ids=lambda sql: sql[3:30],
)
def test_each_recipe_of_the_manual_gives_rows(sql):
    assert ask(sql, job("rank0.json"), job("rank1.json"))


def test_a_stretch_of_time_keeps_set_up_apart_and_invents_none():
    path = steps_file([900, *[100] * 6])
    whole = as_json("analyze", path)
    assert whole["set_up_ns"] == 900_000
    assert as_json("analyze", path, "--from", "0ms")["step_time"] == whole["step_time"]
    assert as_json("analyze", path, "--from", "1050us")["set_up_ns"] == 0
