"""Real profiles, against figures and tools that gpuprof did not make."""

import csv
import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import gpuprof
from gpuprof import units
from gpuprof.commands.main import cli
from gpuprof.measure.breakdown import PARTS
from gpuprof.trace.names import api_name
from support import EXPECTED, THIRDS, as_json, invoke, list_figures, sample_of, share_of, tables

# The corpus also has folders of formats that gpuprof does not read.
READ = ("legacy-logs", "nsys", "nsys-csv", "nvprof", "nvprof-logs", "paddle", "pairs", "pytorch")
KINDS = {"kernel": ["kernel"], "memory": ["memcpy", "memset"], "graph": ["graph"]}
WITH_EVENTS = [n for n, e in EXPECTED.items() if not e or e["api"]["calls"] or "cpu-only" in n]
NVPROF_WITH_KERNELS = [
    n for n, e in EXPECTED.items() if not e or (n[:6] == "nvprof" and e["kernel"]["calls"])
]
NSYS_REPORTS = [n for n in EXPECTED if n.endswith((".nsys-rep", "absent")) and "no-cuda" not in n]


def figures(rows):
    return sorted((row["calls"], row["total_ns"], row["min_ns"], row["max_ns"]) for row in rows)


@pytest.mark.parametrize("name", EXPECTED)
def test_totals_match_the_reference_to_the_nanosecond(corpus, nsys, name):
    found = as_json("summary", corpus / name, "--table", "gpu", "--table", "api")["tables"]
    groups = {g: [r for r in found.get("gpu", []) if r["kind"] in KINDS[g]] for g in KINDS}
    for group, rows in {**groups, "api": found.get("api", [])}.items():
        expected = EXPECTED[name].get(group, {"calls": 0, "total_ns": 0})
        actual = {key: sum(row[key] for row in rows) for key in ("calls", "total_ns")}
        if "top" in expected:
            actual["top"] = {key: rows[0][key] for key in expected["top"]}
        assert actual == expected, group


@pytest.mark.parametrize("name", NVPROF_WITH_KERNELS)
def test_rows_match_live_nvprof_and_its_own_logs(corpus, nvprof, name):
    def log(*flags):
        command = [nvprof, "-i", "copy.nvvp", *flags, "-u", "ns", "--log-file", "log"]
        subprocess.run(command, check=True)
        return Path("log")

    shutil.copyfile(corpus / name, "copy.nvvp")
    ours = tables("copy.nvvp")
    printed = list(csv.reader(log("--csv").read_text().partition("NVTX result")[0].splitlines()))
    for table, label in (("gpu", "GPU activities"), ("api", "API calls")):
        theirs = [[int(float(r[i])) for i in (3, 2, 5, 6)] for r in printed if r[:1] == [label]]
        assert figures(ours[table].values()) == sorted(map(tuple, theirs))
    assert set(ours["api"]) == {api_name(row[7]) for row in printed if row[:1] == ["API calls"]}
    assert figures(tables("log")["gpu"].values()) == figures(ours["gpu"].values())
    rounded = figures(tables(log())["gpu"].values())
    assert np.allclose(rounded, figures(ours["gpu"].values()), rtol=0.02)
    traced = tables(log("--print-gpu-trace", "--csv"))
    assert figures(traced["gpu"].values()) == figures(ours["gpu"].values())
    assert traced.get("unified") == ours.get("unified")
    as_text = tables(log("--print-gpu-trace", "--print-api-trace"))
    for table in ("gpu", "api"):
        assert sum(r["calls"] for r in as_text[table].values()) == sum(
            r["calls"] for r in ours[table].values()
        )


@pytest.mark.parametrize("name", sample_of(NSYS_REPORTS, 2))
def test_rows_match_live_nsys_stats(corpus, nsys, name):
    subprocess.run([nsys, "export", "-t", "sqlite", "-q", "true", "-o", "a.sqlite", corpus / name])
    reports = "cuda_gpu_sum,cuda_api_sum,cuda_gpu_trace"
    command = [nsys, "stats", "-q", "-r", reports, "-f", "csv", "-o", "a", "a.sqlite"]
    subprocess.run(command, check=True, capture_output=True)
    ours = tables("a.sqlite")
    work = {name: row for name, row in ours["gpu"].items() if row["kind"] != "graph"}
    for report, rows, calls in (("gpu", work, "Instances"), ("api", ours["api"], "Num Calls")):
        with Path(f"a_cuda_{report}_sum.csv").open() as file:
            theirs = list(csv.DictReader(file))
        keys = (calls, "Total Time (ns)", "Min (ns)", "Max (ns)", "Med (ns)", "StdDev (ns)")
        expected = sorted(tuple(float(row[key]) for key in keys) for row in theirs)
        keys = ("calls", "total_ns", "min_ns", "max_ns", "median_ns", "stddev_ns")
        actual = sorted(tuple(row[key] for key in keys) for row in rows.values())
        assert actual == [pytest.approx(row, rel=0, abs=0.06) for row in expected]
    for report in ("cuda_gpu_sum", "cuda_gpu_trace"):
        printed = subprocess.run([nsys, "stats", "-r", report, "a.sqlite"], capture_output=True)
        Path("columns.txt").write_bytes(printed.stdout)
        in_columns = tables("columns.txt", "--strict")["gpu"].values()
        for key in ("calls", "total_ns"):
            assert sum(row[key] for row in in_columns) == sum(row[key] for row in work.values())
    for report in ("sum", "trace"):
        again = tables(f"a_cuda_gpu_{report}.csv", "--strict")["gpu"]
        assert {n: r["total_ns"] for n, r in again.items()} == {
            n: r["total_ns"] for n, r in work.items()
        }


@pytest.mark.parametrize("name", sample_of(WITH_EVENTS, 4))
def test_perfetto_keeps_the_whole_timeline_and_it_reads_back(corpus, nsys, perfetto_check, name):
    invoke("timeline", "--profile_path", corpus / name, "--timeline_path", "t.json")
    query = (
        "select count(*) calls, coalesce(sum(dur), 0) total_ns from slice "
        "where category in ('kernel', 'gpu_memcpy', 'gpu_memset', 'gpu_graph')"
    )
    result = subprocess.run([perfetto_check, "t.json", query], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    kept, (gpu,) = map(json.loads, result.stdout.splitlines())
    groups = [EXPECTED[name][group] for group in KINDS if group in EXPECTED[name]]
    assert gpu == {key: sum(group[key] for group in groups) for key in gpu}
    phases = Counter(event["ph"] for event in json.loads(Path("t.json").read_text())["traceEvents"])
    assert (kept["slices"], kept["flows"]) == (phases["X"] + phases["i"], phases["s"])
    source, again = tables(corpus / name), tables("t.json")
    assert again.pop("lines", None) == source.pop("lines", None)
    assert {t: figures(rows.values()) for t, rows in again.items()} == {
        t: figures(rows.values()) for t, rows in source.items()
    }


def test_every_other_file_gives_tables_or_a_message(corpus, nvprof):
    refused = set()
    for path in corpus.glob("*/*"):
        if str(path.relative_to(corpus)) not in EXPECTED and path.parent.name != "configs":
            result = CliRunner().invoke(cli, ["summary", str(path)], catch_exceptions=False)
            assert "could not be read" not in result.stderr
            assert not result.exit_code or f"Error: {path} " in result.stderr
            refused |= {path.name} if result.exit_code and path.parent.name in READ else set()
    assert refused == {
        "pgi-cpu-only-sqlite.nvvp",
        "pre-sqlite-binary.nvprof",
        "session-xml-no-data.nvvp",
        "text-two-processes-no-tables.txt",
        "resnet18_train.report.txt",
        "run_inference_profiler.report.txt",
    }


def test_paddle_agrees_with_its_own_report(corpus):
    ops = tables(corpus / "paddle/resnet18_train.profile")["ops"]
    assert (ops["conv2d_grad"]["calls"], ops["momentum"]["calls"]) == (60, 186)
    assert round(ops["conv2d_grad"]["total_ns"] / 1e6, 1) == 657.9


def test_logs_give_their_known_figures(corpus):
    flux = as_json("summary", corpus / "nvprof-logs/text-summary.txt")["tables"]["gpu"][0]
    assert (flux["calls"], flux["total_ns"]) == (6000, 3_065_180_000)
    rows = tables(corpus / "legacy-logs/kv-v2.0-stencil.log")["gpu"].values()
    assert [sum(r[key] for r in rows) for key in ("calls", "total_ns")] == [410, 17_100_675_205]


def test_nvprof_names_the_counters_of_a_database(corpus, nvprof):
    counters = tables(corpus / "nvprof/v11-mxnet-analysis-metrics.nvprof")["counters"]
    assert len(counters) == 120
    assert counters["gld_transactions"]["mean"] == 234_574_220


def test_ranks_are_aligned_by_the_wall_clock(corpus, nsys):
    ranks = ",".join(str(corpus / f"nsys/nccl-rank{rank}.nsys-rep") for rank in (0, 4))
    invoke("timeline", "--profile_path", ranks, "--timeline_path", "t.json")
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    first, second = (e["ts"] + e["dur"] for e in events if e.get("cat") == "kernel")
    assert abs(first - second) == pytest.approx(113, abs=1)


def test_real_configs_are_accepted(corpus):
    lines = invoke("config", *sorted(corpus.glob("configs/*"))).stdout.splitlines()
    assert len(lines) == len(set(lines)) == 16


@pytest.mark.parametrize("name", WITH_EVENTS)
def test_the_breakdown_matches_the_reference_and_adds_up(corpus, nsys, name):
    found = as_json("analyze", corpus / name)
    devices = found["devices"]
    if "devices" in EXPECTED[name]:
        assert [{k: d[k] for k in ("span_ns", "busy_ns")} for d in devices] == EXPECTED[name][
            "devices"
        ]
    for device in devices:
        assert sum(device[part] for part in PARTS) == device["span_ns"]
    assert sum(row["idle_ns"] for row in found["idle"]) == sum(d["idle_ns"] for d in devices)
    for budget in found["budget"]:
        assert sum(part["ns"] for part in budget["parts"]) == budget["total_ns"]


def test_the_backward_range_owns_the_autograd_threads_kernels(corpus, nsys):
    report = corpus / "nsys/cnn-train-emit-nvtx.nsys-rep"
    work = tables(report, "--range", "Backward pass")["gpu"].values()
    kernels = [row for row in work if row["kind"] == "kernel"]
    assert [sum(row[key] for row in kernels) for key in ("calls", "total_ns")] == [
        7611,
        255_911_640,
    ]
    assert tables(report)["ranges"]["Backward pass"]["gpu_ns"] == sum(r["total_ns"] for r in work)

    subprocess.run([nsys, "export", "-t", "sqlite", "-q", "true", "-o", "a.sqlite", report])
    command = [nsys, "stats", "-q", "-r", "nvtx_kern_sum", "-f", "csv", "a.sqlite"]
    theirs = list(csv.DictReader(subprocess.check_output(command, text=True).strip().splitlines()))
    for name in ("Forward pass", "Optimizer.step#Adadelta.step", "Test"):
        ours = tables("a.sqlite", "--range", name)["gpu"].values()
        own = (int(row["Kern Inst"]) for row in theirs if row["NVTX Range"] == f":{name}")
        assert sum(row["calls"] for row in ours if row["kind"] == "kernel") == sum(own) > 0


def test_findings_on_real_training(corpus):
    def found(name):
        return [f["id"] for f in as_json("analyze", corpus / f"pytorch/{name}.json.gz")["findings"]]

    assert found("resnet50-workers0-a")[0] == "data-loading"
    assert "data-loading" not in found("resnet50-workers4-a")
    assert found("cnn-train-ns") == ["no-tensor-cores"]


def test_more_workers_made_steps_faster(corpus):
    pair = [corpus / f"pytorch/resnet50-workers{count}-a.json.gz" for count in (0, 4)]
    found = as_json("diff", *pair)
    assert (found["verdict"], found["cause"]["name"]) == ("faster", "GPU idle: data loading")
    assert abs(found["kernel_time"]["change_percent"]) < 1
    invoke("diff", *reversed(pair), "--fail-above", 5, status=3)
    invoke("diff", pair[0], pair[0], "--fail-above", 5)


@pytest.mark.parametrize("name", [*NVPROF_WITH_KERNELS, "nsys/cnn-train-emit-nvtx.nsys-rep"])
def test_a_profile_against_another_form_of_itself_has_no_new_kernel(corpus, nsys, nvprof, name):
    shutil.copyfile(corpus / name, "copy")
    if name.startswith("nsys"):
        invoke("timeline", "--profile_path", "copy", "-o", "other")
    else:
        flags = ["--print-gpu-trace", "--csv", "-u", "ns", "--log-file", "other"]
        subprocess.run([nvprof, "-i", "copy", *flags], check=True)
    rows = as_json("diff", "copy", "other")["kernels"]
    assert {(row["status"], row["change_ns"]) for row in rows} == {("both", 0)}


def test_rank_4_is_late_by_167_ms(corpus, nsys):
    late = as_json("analyze", corpus / "nsys/nccl-rank*")["straggler"]
    assert (late["rank"], round(late["wait_ns"] / 1e6)) == (4, 167)


def test_sampled_ranks_are_paired_by_collectives_that_end_together(corpus):
    first, second = as_json("analyze", corpus / "pytorch/ddp-rank*")["ranks"]
    assert first["wait_ns"] > 10 * second["wait_ns"]


def test_an_estimate_under_a_recurring_range_is_of_its_own_work(corpus):
    found = as_json("analyze", corpus / "pytorch/cnn-train-ns.json.gz", "--range", "aten::conv2d")
    assert found["findings"][0]["lost_ns"] == pytest.approx(83.08e6, rel=0.001)


def test_building_a_graph_is_set_up(corpus, nsys):
    assert as_json("analyze", corpus / "nsys/graph-node.nsys-rep")["findings"] == []


@THIRDS
def test_every_command_agrees_on_the_step_and_no_gain_exceeds_it(corpus, nsys, part):
    checked, folders = 0, ("nsys", "nvprof", "pairs", "pytorch", "steps")
    for path in share_of((own for folder in folders for own in (corpus / folder).iterdir()), part):
        try:
            profile = gpuprof.load(path)
            found = profile.analyze() if profile.steps.height else None
        except gpuprof.GpuprofError:
            continue
        if found:
            step, answer, checked = found.step_time.mean_ns, profile.whatif(), checked + 1
            assert answer.baseline_ns == round(step), path.name
            assert sum(part.ns for part in answer.critical_path) == answer.baseline_ns, path.name
            page = profile.report("page.html", baseline=profile, force=True).path.read_text()
            shown = units.duration(step)
            assert f"{shown} to {shown}" in page, path.name  # as `diff` has it
            assert re.search(rf">{shown} (on average|\(1 )", page), path.name
            predicted = [f.predicted_step_ns for f in found.findings if f.gain_ns is not None]
            predicted += [scenario.predicted_ns for scenario in answer.scenarios]
            assert all(0 < ns <= answer.baseline_ns for ns in predicted), path.name
            assert all(f.prediction for f in found.findings if f.lost_ns), path.name
    assert checked


@pytest.mark.parametrize("name", sample_of(WITH_EVENTS, 4))
def test_sums_in_sql_are_the_references(corpus, nsys, name):
    sums = "SELECT count(*) AS calls, coalesce(sum(duration_ns), 0) AS total_ns FROM"
    profile = gpuprof.load(corpus / name)
    for table, groups in (("activities", KINDS), ("calls", ["api"])):
        (row,) = profile.query(f"{sums} {table}").rows.to_dicts()
        assert row == {
            key: sum(EXPECTED[name].get(g, {}).get(key, 0) for g in groups) for key in row
        }


@pytest.mark.parametrize("name", sample_of(WITH_EVENTS, 6))
def test_a_scrubbed_copy_has_the_same_figures_and_its_brief_is_small(
    corpus, nsys, perfetto_check, name
):
    profile = gpuprof.load(corpus / name)
    profile.scrub("s.json")
    assert list_figures(gpuprof.load("s.json")) == list_figures(profile)
    assert not re.findall("/home/|/Users/|/root/", Path("s.json").read_text())
    assert len(profile.analyze().render("json", brief=True)) < 5000
    subprocess.run([perfetto_check, "s.json"], check=True, capture_output=True)
