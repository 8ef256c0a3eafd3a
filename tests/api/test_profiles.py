import gc
import json
import os
import re
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np
import polars as pl
import pytest

import gpuprof
from builders import NVPROF_SUMMARY, chrome_file, event, steps_file, text_file
from gpuprof.readers import normalise
from gpuprof.system import cache
from gpuprof.trace.index import Index
from gpuprof.trace.launches import link_launches
from simulated import simulate
from support import as_json, invoke


@pytest.fixture(params=[False, True], ids=["in memory", "lazy"])
def load(request):
    return lambda *paths: gpuprof.load(*paths, lazy=request.param)


def test_python_gives_what_the_commands_do(load):
    paths = simulate("a.json", 1), simulate("b.json", 2, loading=3000)
    before, after = map(load, paths)
    assert before.summary().to_dict() == as_json("summary", paths[0])
    assert before.analyze().to_dict() == as_json("analyze", paths[0])
    assert before.diff(after).to_dict() == as_json("diff", *paths)
    part = before.select(step=(1, 3), range="forward").select(device=0)
    flags = ["--step", "1:3", "--range", "forward", "--device", 0]
    assert part.summary().to_dict() == as_json("summary", paths[0], *flags)


def test_results_are_typed(load):
    before, after = (load(steps_file([100] * 5, f"{n}.json", loading=n)) for n in (50, 10))
    finding = before.analyze().findings[0]
    assert (finding.id, finding.lost_ns) == ("data-loading", 250_000)
    assert (before.diff(after).verdict, before.diff(after).time.change_ns) == ("faster", -40_000)
    with pytest.raises(AttributeError):
        finding.lost_ns = 0


def test_the_json_fits_the_declared_types():
    simulate("a.json", 1, distributedInfo={"rank": 0})
    simulate("b.json", 1, distributedInfo={"rank": 1}, loading=3000)
    for command, kind in (("analyze", gpuprof.Analysis), ("diff", gpuprof.Comparison)):
        printed = as_json(command, "a.json", "b.json")
        assert msgspec.convert(printed, kind).to_dict() == printed


def test_timeline_and_report_write_what_the_commands_do_and_overwrite_nothing(load):
    path = simulate("a.json", 1)
    invoke("timeline", "--profile_path", path, "-o", "theirs.json")
    invoke("report", path, "-o", "theirs.html")
    for write, name in ((load(path).timeline, "ours.json"), (load(path).report, "ours.html")):
        assert Path(write(name)).read_bytes() == Path(name.replace("ours", "theirs")).read_bytes()
        with pytest.raises(gpuprof.GpuprofError, match="force=True"):
            write(name)


def test_events_are_frames_whose_ids_relate_them(load):
    profile = load(simulate("a.json", 1), simulate("b.json", 2))
    names = profile.spans.select(operator="id", operator_name="name")
    by_operator = profile.activities.join(names, on="operator").group_by("operator_name")
    launched = dict(by_operator.agg((pl.col("end") - pl.col("start")).sum()).rows())
    assert launched == dict(profile.summary()["ops"].select("name", "gpu_ns").rows())
    launches = profile.activities.join(profile.calls, left_on="launch", right_on="id")
    assert launches["correlation"].equals(launches["correlation_right"])
    assert launches["source"].equals(launches["source_right"])
    assert profile.activities["step"].value_counts()["count"].to_list() == [16] * 6
    assert profile.steps.height == 12


def test_results_show_in_a_notebook_with_names_as_text():
    name = "<script>alert(1)</script>"
    profile = gpuprof.load(chrome_file([event(name, 0, 5, "kernel"), event(name, 0, 5)]))
    slower = gpuprof.load(chrome_file([event(name, 0, 9, "kernel")], "slower.json"))
    for result in (profile.summary(), profile.analyze(), profile.diff(slower)):
        assert "<table" in result._repr_html_()
        assert "<script" not in result._repr_html_()
        assert not re.search(r"--[a-z]|\x1b", re.sub("`gpuprof run .*`", "", str(result)))
    assert "&lt;script&gt;" in profile.summary()._repr_html_()


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda p: p.select(step=9).summary(), "has 3 steps"),
        (lambda p: p.select(step=(2, 1)), "at least 2"),
        (lambda p: p.select(range="nothing").summary(), r"summary\(\) lists"),
        (lambda p: p.select(step_marker="nothing").analyze(), r'tables=\["ranges"\]'),
        (lambda p: p.summary(tables=["kernels"]), "gpu, "),
        (lambda p: p.diff("b.json"), "needs a Profile"),
        (lambda p: p.timeline("trace.json", force=True), "also an input"),
        (lambda _: gpuprof.load(text_file(NVPROF_SUMMARY)).analyze(), "only a summary"),
        (lambda _: gpuprof.load(text_file(NVPROF_SUMMARY)).select(step=0), r"select\(\)"),
        (lambda _: gpuprof.load(chrome_file([event("a", 5, -1)]), strict=True), "strict=True"),
    ],
)
def test_errors_name_no_flags(load, mistake, fix):
    with pytest.raises(gpuprof.GpuprofError, match=fix) as raised:
        mistake(load(steps_file([100] * 3)))
    assert not re.search(r"--[a-z]|gpuprof [a-z]+`", str(raised.value))


def test_the_cache_can_be_turned_off():
    path = simulate("a.json", 1, padding="x" * 2**20)  # a small file is never cached
    gpuprof.load(path, cache=False).analyze()
    assert not cache.entries()
    gpuprof.load(path)
    assert cache.entries()


def test_it_changes_no_global_state():
    code = """
import gc, logging, os, signal, sys, warnings, numpy, polars
def look():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    return (dict(os.environ), handlers, gc.get_threshold(), gc.get_freeze_count(), os.getcwd(),
        sys.getrecursionlimit(), list(warnings.filters), list(logging.root.handlers),
        polars.Config.state(), numpy.geterr(), sys.stdout.errors, os.umask(0o22))
os.umask(0o22)
before = look()
import gpuprof
profile = gpuprof.load("a.json")
profile.report("r.html", baseline=profile), profile.timeline("t.json"), str(profile.analyze())
assert look() == before
"""
    simulate("a.json", 1)
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_dir_lists_what_there_is():
    assert {"load", "Profile", "Analysis"} <= set(dir(gpuprof))
    assert all(getattr(gpuprof, name) for name in dir(gpuprof))


@pytest.mark.parametrize(
    "command",
    ["analyze a.json b.json", "diff a.json b.json", "report b.json --baseline a.json -o r.html"],
)
def test_launches_are_joined_once_for_each_file(command):
    simulate("a.json", 1), simulate("b.json", 2)
    with mock.patch.object(normalise, "link_launches", wraps=link_launches) as join:
        invoke(*command.split(), "--no-cache")
    assert join.call_count == 2


def test_a_report_and_its_baseline_can_come_from_pipes():
    ends = []
    for length in (100, 200):
        reader, writer = os.pipe()
        os.write(writer, steps_file([length] * 2).read_bytes())
        os.close(writer)
        ends.append(f"/dev/fd/{reader}")
    invoke("report", ends[1], "--baseline", ends[0], "-o", "r.html")
    assert "100.0 us to 200.0 us" in Path("r.html").read_text()


@pytest.mark.parametrize("facts", ["p.run.json", "p.rank1.run.json"])
def test_a_ranks_profile_finds_its_run_facts(facts):
    Path(facts).write_text(json.dumps({"schema": 1, "workload": {"batch_size": 8}}))
    profile = gpuprof.load(steps_file([100] * 3, "p.rank1.json"))
    assert profile.diff(profile).before.batch_sizes == [8]


def test_a_lazy_profile_lets_go_of_each_trace_without_the_collectors_help(monkeypatch, request):
    profile, tables_read = gpuprof.load(simulate("a.json", 1), lazy=True), []
    initialise = Index.__init__

    def watch(index, trace):
        tables_read.append(weakref.ref(trace.activities))
        initialise(index, trace)

    monkeypatch.setattr(Index, "__init__", watch)
    request.addfinalizer(gc.enable)
    gc.disable()
    profile.report("r.html", baseline=profile)
    assert {table() is None for table in tables_read} == {True}


def test_a_selection_of_a_selection_says_which_steps_are_left(load):
    with pytest.raises(gpuprof.GpuprofError, match="2 steps, numbered from 1"):
        load(steps_file([10] * 4)).select(step=(1, 2)).select(step=0).analyze()


def test_a_lazy_profiles_frames_bring_their_warnings():
    profile = gpuprof.load(chrome_file([event("a", 0, 1), event("b", 5, -1)]), lazy=True)
    assert profile.spans.height == 1
    assert "reversed times" in profile.warnings[0]


def test_numpy_integers_and_huge_counts_are_numbers(load):
    profile = load(steps_file([10] * 4))
    assert profile.select(step=np.int64(2)).analyze().steps[0].index == 2
    assert profile.summary(top=10**30)["gpu"].height == 1
    assert profile.summary(top=np.int32(1))["ranges"].height == 1
