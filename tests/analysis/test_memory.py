"""What holds memory, from traces and from snapshots."""

import os
import pickle
from pathlib import Path

import pytest

from builders import chrome_file, event, steps_file
from support import as_json, error, invoke, tables

MIB = 1 << 20


def frames(line):
    inner = {"filename": "/x/site-packages/torch/nn/functional.py", "line": 3, "name": "linear"}
    return [
        {"filename": "??", "line": 0, "name": "malloc"},
        inner,
        {"filename": "a.py", "line": line, "name": "f"},
    ]


def make_snapshot(path="s.pickle"):
    """100 bytes are older than its history, in which 700 come and go, and 30 stay."""
    blocks = [
        {"size": 512, "requested_size": size, "state": state, "frames": frames(line)}
        for size, state, line in (
            (100, "active_allocated", 1),
            (30, "active_allocated", 3),
            (9, "inactive", 0),
        )
    ]
    actions = [("alloc", 9000, 700, 2), ("alloc", 1512, 30, 3), ("oom", 0, 5000, 4)]
    actions += [("free_requested", 9000, 700, 5), ("free_completed", 9000, 700, 5)]
    history = [
        {"action": a, "addr": at, "size": size, "frames": frames(n)} for a, at, size, n in actions
    ]
    segment = {"device": 0, "address": 1000, "total_size": 4096, "blocks": blocks}
    Path(path).write_bytes(pickle.dumps({"segments": [segment], "device_traces": [history]}))
    return Path(path)


def test_a_snapshot_gives_its_peak_by_line_and_its_failure():
    (gpu,) = as_json("memory", make_snapshot())["devices"]
    assert (gpu["peak_bytes"], gpu["final_bytes"], gpu["reserved_bytes"]) == (830, 130, 4096)
    holders = {holder["name"]: holder["bytes"] for holder in gpu["holders"]}
    assert holders == {"a.py:2": 700, "a.py:1": 100, "a.py:3": 30}
    assert gpu["holders"][0]["source"]["calls"] == "torch.nn.functional.linear"
    assert [(f["bytes"], f["source"]["line"]) for f in gpu["failures"]] == [(5000, 4)]
    for form in ("table", "csv", "markdown"):
        assert "a.py:4" in invoke("memory", "s.pickle", "--format", form).stdout


def test_a_pickle_that_names_a_global_is_refused_and_does_not_run():
    class Action:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    for value, cause in (
        ({"segments": Action()}, "names posix.mkdir"),
        (Action(), "no memory snapshot"),
    ):
        Path("a.pickle").write_bytes(pickle.dumps(value))
        assert cause in error("memory", "a.pickle")
    assert not Path("ran").exists()


def test_a_snapshot_that_is_cut_or_has_the_wrong_types_is_refused():
    whole = make_snapshot().read_bytes()
    for data in (whole[:40], whole[:-9], pickle.dumps({"segments": [{"address": "a"}]})):
        Path("s.pickle").write_bytes(data)
        assert "damaged or cut short" in error("memory", "s.pickle")


def test_a_snapshot_is_no_rank_and_each_command_names_the_right_one():
    Path("job").mkdir()
    assert "gpuprof memory" in error("analyze", make_snapshot("job/s.pickle"))
    assert as_json("memory", "job")["devices"]
    assert tables(steps_file([5], "job/a.json")) == tables("job", "--strict")
    assert "--memory" in error("memory", "job/a.json")


def train(kept_bytes, marker="ProfilerStep#{}", leaking=range(7)):
    """On a GPU that holds 50 MiB already."""
    events, total = [], 50 * MIB
    for step in range(7):
        start = 100 * step
        events += [event(marker.format(step), start, 100, "user_annotation")]
        for name, at in (("forward", 10), ("nn.Module: fc", 10), ("backward", 40)):
            events += [event(name, start + at, 25, "user_annotation")]
        for at, address, size in (
            (12, 1, 8 * MIB),
            (45, 2, MIB),
            (50, 1, -8 * MIB),
            (80, 2, -MIB),
            (90, 9 + step, kept_bytes * (step in leaking)),
        ):
            total += size
            facts = {
                "Bytes": size,
                "Addr": address,
                "Total Allocated": total,
                "Total Reserved": 99 * MIB,
            }
            events += [
                event("[memory]", start + at, 0, **facts, **{"Device Type": 1, "Device Id": 0})
                | {"ph": "i"}
            ]
    return chrome_file(events)


def test_what_is_live_at_the_peak_adds_up_by_kind_and_by_module():
    (gpu,) = as_json("memory", train(0))["devices"]
    assert (gpu["peak_bytes"], gpu["reserved_bytes"], gpu["leak"]) == (59 * MIB, 99 * MIB, None)
    kinds, modules = (
        {h["name"]: h["bytes"] / MIB for h in gpu[key]} for key in ("roles", "modules")
    )
    assert kinds == {"from before the capture": 50, "activations": 8, "gradients": 1}
    assert modules == {"from before the capture": 50, "fc": 8, "outside every module": 1}
    invoke("report", "trace.json", "-o", "r.html")
    assert "<polygon" in Path("r.html").read_text()


@pytest.mark.parametrize(
    ("size", "marker", "leaks"),
    [
        (2 * MIB, "ProfilerStep#{}", True),
        (512, "ProfilerStep#{}", False),
        (2 * MIB, "step[DECODE {}]", False),
    ],
)
def test_a_leak_is_neither_a_kept_loss_nor_a_cache_of_keys(size, marker, leaks):
    assert as_json("memory", train(size, marker))["devices"][0]["growth_per_step_bytes"] == size
    assert ("leak" in [f["id"] for f in as_json("analyze", "trace.json")["findings"]]) == leaks


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("cnn-train", (134_217_728, 48_748_928, 108_258_676)),
        ("lm-forward-a", (14_180_941_824, 1_373_919_236, 13_923_997_700)),
        ("lm-forward-mixed", (24_245_174_272, 23_868_070_912, 23_873_313_792)),
    ],
)
def test_real_snapshots(corpus, name, figures):
    (gpu,) = as_json("memory", corpus / f"memory/{name}.pickle")["devices"]
    assert (gpu["reserved_bytes"], gpu["final_bytes"], gpu["peak_bytes"]) == figures
    assert sum(holder["bytes"] for holder in gpu["holders"]) == gpu["peak_bytes"]


@pytest.mark.parametrize(("steps", "leaks"), [((1, 3, 5), True), ((1, 2), False), ((6,), False)])
def test_a_leak_now_and_then_is_one_unless_it_has_stopped(steps, leaks):
    (gpu,) = as_json("memory", train(6 * MIB, leaking=steps))["devices"]
    assert (gpu["growth_per_step_bytes"], bool(gpu["leak"])) == (len(steps) * MIB, leaks)


def test_a_private_pool_is_of_no_use_to_a_failed_request():
    snapshot = pickle.loads(make_snapshot().read_bytes())
    pool = {"address": 20_000, "total_size": 8192, "segment_pool_id": (1, 0), "stream": 5}
    snapshot["segments"].append(pool | {"blocks": [{"size": 8192, "state": "inactive"}]})
    Path("s.pickle").write_bytes(pickle.dumps(snapshot))
    assert as_json("memory", "s.pickle")["devices"][0]["failures"][0]["private_pool_bytes"] == 8192
    assert "8.000 KiB is unused in private pools" in " ".join(
        invoke("memory", "s.pickle").stdout.split()
    )
