import csv
import io
import json
import sys
from pathlib import Path

import pytest

from builders import LEGACY_CSV, NVPROF_SUMMARY, steps_file, text_file
from support import as_json, error, invoke, spawn, tables
from user_scripts import training


def test_steps_that_wait_for_data():
    found = as_json("analyze", steps_file([100, 100, 100], loading=50))
    step = found["steps"][1]
    assert (step["index"], step["duration_ns"], step["devices"][0]["idle_ns"]) == (
        1,
        150_000,
        50_000,
    )
    assert found["findings"][0]["id"] == "data-loading"


def test_one_screen_by_default_and_every_format_works():
    path = steps_file([100] * 40 + [300], loading=50)
    lines = invoke("analyze", path, env={"COLUMNS": "80"}).stdout.splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert "outliers: step 40" in " ".join(" ".join(lines).split())
    assert "Idle time by cause" in invoke("analyze", path, "--full").stdout
    assert "### Findings" in invoke("analyze", path, "--format", "markdown").stdout
    rows = list(csv.reader(io.StringIO(invoke("analyze", path, "--format", "csv").stdout)))
    assert {len(row) for row in rows} == {len(rows[0])}


def test_every_command_selects():
    path = steps_file([100, 200, 300, 400])
    assert tables(path, "--step", "1:2")["gpu"]["k"]["total_ns"] == 500_000
    assert [step["index"] for step in as_json("analyze", path, "--step", "2:")["steps"]] == [2, 3]
    assert as_json("diff", path, path, "--step", 3, "--device", 0)["time"]["after_ns"] == 400_000
    invoke("timeline", "--profile_path", path, "-o", "t.json", "--step", 0)
    assert tables("t.json")["gpu"]["k"]["total_ns"] == 100_000
    assert "numbered from 0" in error("report", path, "-o", "r.html", "--step", 4)
    invoke("summary", path, "--step", "3:1", status=2)


def test_a_selected_step_includes_the_wait_before_its_first_kernel():
    (finding,) = as_json("analyze", steps_file([100] * 3, loading=50), "--step", 1)["findings"]
    assert (finding["id"], finding["lost_ns"]) == ("data-loading", 50_000)


def test_a_range_that_recurs_leaves_holes_that_are_not_idle_time():
    found = as_json("analyze", steps_file([100] * 3, loading=500), "--range", "Net")
    assert (found["findings"], found["idle"]) == ([], [])


@pytest.mark.parametrize(
    ("log", "cause"), [(NVPROF_SUMMARY, "only a summary"), (LEGACY_CSV, "no start")]
)
def test_logs_without_times_are_refused(log, cause):
    assert cause in error("analyze", text_file(log))


def test_ranks_come_from_metadata_then_names_then_order():
    paths = [
        steps_file([100], "a-rank5.json", distributedInfo={"rank": 7}),
        steps_file([100], "b-rank4.json"),
        steps_file([100], "frank9.json"),
    ]
    assert [row["rank"] for row in as_json("analyze", *paths)["ranks"]] == [2, 4, 7]
    assert [row["rank"] for row in as_json("summary", *paths)["tables"]["ranks"]] == [2, 4, 7]


def test_the_timeline_projects_steps_and_modules_and_counts_the_queue():
    invoke("timeline", "--profile_path", steps_file([100, 200], delay=7), "-o", "t.json")
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    projected = [(e["name"], e["dur"]) for e in events if e.get("cat") == "gpu_user_annotation"]
    assert sorted(projected) == [
        ("Net", 100),
        ("Net", 200),
        ("ProfilerStep#0", 100),
        ("ProfilerStep#1", 200),
    ]
    assert [e["args"]["value"] for e in events if "queue depth" in e["name"]] == [1, 0, 1, 0]


SLOW_DATA = "type(data).__getitem__ = lambda d, i: [t[i] for t in time.sleep(0.01) or d.tensors]"
SLOW_LAYER = "net.body[2].forward = lambda x: (time.sleep(0.2), x.relu())[1]"


@pytest.mark.parametrize(
    ("fault", "first", "evidence"),
    [(SLOW_DATA, "data-loading", "waiting for data"), (SLOW_LAYER, "slow-module", "`body.2`")],
)
def test_a_planted_fault_comes_first(no_gpu, fault, first, evidence):
    spawn("run", "-o", "p.json", "--", *training(before=fault))
    finding = as_json("analyze", "p.json")["findings"][0]
    assert finding["id"] == first
    assert evidence in finding["evidence"]


def test_a_slowed_gloo_rank_is_named(no_gpu):
    join = "torch.distributed.init_process_group('gloo')\n"
    join += "model = nn.parallel.DistributedDataParallel(net)"
    slow = "time.sleep(0.1 * int(os.environ['RANK']))"
    training(
        before=join,
        inside=slow,
        after="torch.distributed.barrier(); torch.distributed.destroy_process_group()",
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    spawn("run", "-o", "p.json", "--", *torchrun, "train.py")
    for source in ("p.rank*.json", "p.timeline.json"):
        found = as_json("analyze", source)
        assert (found["findings"][0]["id"], found["straggler"]["rank"]) == ("straggler", 1)


def test_resnet50_does_8_2_gflop_an_image():
    spawn("run", "resnet", "--infer", "--shapes", "--warmup", 0, "--steps", 1, "-o", "p.json")
    found = as_json("analyze", "p.json")
    assert (
        round(sum(row["flops"] for row in found["flops"]) / found["ranks"][0]["images"] / 1e9, 1)
        == 8.2
    )
