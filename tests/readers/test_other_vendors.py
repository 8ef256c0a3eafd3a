"""XPlane and rocprofv3."""

import gzip
import json
import subprocess
from pathlib import Path

import pytest

import other_vendors as vendors
from builders import chrome_file, event, protobuf, text_file
from support import as_json, error, invoke, sample_of, tables


def saved(data, name):
    Path(name).write_bytes(data)
    return Path(name)


WRITERS = {
    "xplane": lambda: saved(vendors.make_xplane(), "node.xplane.pb"),
    "xplane on AMD": lambda: saved(vendors.make_xplane(is_amd=True), "node.xplane.pb"),
    "rocpd": vendors.write_rocpd,
    "json": lambda: saved(vendors.make_rocprof_json(), "7_results.json"),
    "csv": vendors.write_rocprof_csv,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_each_gives_the_same_work_to_every_command(kind):
    path = WRITERS[kind]()
    rows = as_json("summary", path, "--table", "launches", "--sort", "default", "--strict")[
        "tables"
    ]["launches"]
    assert [
        [row[key] for key in ("name", "start_ns", "duration_ns", "device", "stream", "grid")]
        for row in rows
    ] == [
        ["[CUDA memcpy HtoD]", 500, 500, 1, 7, None],
        [vendors.KERNEL, 2000, 1000, 1, 7, "4x2x1"],
        [vendors.KERNEL, 5000, 3000, 1, 7, "4x2x1"],
    ]
    assert rows[0]["bytes"] == (None if kind == "csv" else 4000)
    found = tables(path)
    assert sorted(row["calls"] for row in found["api"].values()) == [1, 2]
    if "xplane" in kind:
        assert {name: row["gpu_ns"] for name, row in found["ops"].items()} == {
            "jit_f": 4000,
            "fusion.1": 4000,
        }
        assert [row["step"] for row in rows] == [0, 0, 1]
    else:
        assert found["ranges"]["forward"]["gpu_ns"] == 4500
    shown = [invoke(command, path, "--format", "json").stdout for command in ("analyze", "whatif")]
    shown.append(invoke("diff", path, path).stdout)
    for command in ("timeline", "report", "scrub"):
        invoke(command, path, "-o", command)
        shown.append(Path(command).read_text())
    assert "hunter2" not in "".join(shown)
    assert "node17" not in shown[-1]


def test_a_log_folder_is_its_xplane_without_the_json_beside_it():
    folder = Path("logs/plugins/profile/2025_10_02")
    folder.mkdir(parents=True)
    path = saved(vendors.make_xplane(), folder / "node.xplane.pb")
    trace = chrome_file([event("k", 0, 1, "kernel")]).read_bytes()
    saved(gzip.compress(trace), folder / "node.trace.json.gz")
    assert tables("logs") == tables(path)


def test_an_xplane_keeps_its_whole_planes_and_says_what_it_cannot_read():
    whole = vendors.make_xplane()
    found = as_json("summary", saved(whole[: len(whole) * 3 // 4], "cut"))
    assert found["tables"]["gpu"][0]["total_ns"] == 4000
    assert "cut short" in found["warnings"][0]
    assert "cut short" in error("summary", saved(whole[:100], "early"))
    tpu = protobuf([vendors.make_plane("/device:TPU:0", {"XLA Ops": [("fusion", 0, 9, {})]})])
    assert "(TPU)" in invoke("summary", saved(whole + tpu, "tpu")).stderr


def test_one_runs_files_are_one_profile_however_they_are_named():
    one = tables(vendors.write_rocprof_csv())
    assert tables(".") == tables("*.csv") == tables(*Path().glob("*.csv")) == one
    vendors.write_rocprof_csv("17_")
    assert [row["gpu_calls"] for row in as_json("summary", ".")["tables"]["ranks"]] == [3, 3]
    vendors.write_rocpd(), WRITERS["json"]()
    assert tables(".") == tables("7_results.db")


def test_a_file_that_is_read_beside_the_named_one_is_an_input_too():
    path, beside = vendors.write_rocprof_csv(), Path("7_hip_api_trace.csv")
    assert "also an input" in error("timeline", path, "-o", beside, "--force")
    beside.write_text(beside.read_text().partition("\n")[2])
    assert beside.name in error("summary", path, "--strict")


def test_a_spreadsheets_row_of_totals_is_no_kernel():
    text = vendors.ROCPROF_CSV["kernel_trace"]
    totals = text.splitlines()[1].replace(vendors.KERNEL, "")
    assert tables(text_file(f"{text}\n{totals}\n", "b.csv")) == tables(text_file(text, "a.csv"))


def test_of_a_log_folders_runs_only_the_latest_is_read():
    for run in ("2026_01_09", "2026_02_01"):
        Path("log/plugins/profile", run).mkdir(parents=True)
        vendors.write_rocpd().rename(f"log/plugins/profile/{run}/a.db")
    found = as_json("summary", "log")
    assert "ranks" not in found["tables"]
    assert "2026_02_01" in found["warnings"][0]


def test_nothing_is_predicted_for_work_that_no_launch_ties_to_its_steps(corpus):
    assert "API calls" in error("whatif", corpus / "rocprofv3/908_results.json.gz")


def test_damaged_records_of_rocprofv3_lose_no_others():
    text = vendors.make_rocprof_json().replace(
        b'"kernel_id": 5, "grid', b'"kernel_id": "x", "grid', 1
    )
    found = as_json("summary", saved(text, "a"))
    assert (found["tables"]["gpu"][0]["calls"], "lost 1 record" in found["warnings"][0]) == (
        1,
        True,
    )
    rounded = vendors.ROCPROF_CSV["kernel_trace"].replace("100000000002000", "1.00000E+14")
    assert "spreadsheet has rounded" in error("summary", text_file(rounded))


# The kernels' count and time, from jax.profiler.ProfileData and from rocprofv3's own records.
REFERENCES = {
    "xplane/jax-a10g.xplane.pb": (60, 114_242),
    "xplane/jax-mi300.xplane.pb": (235, 28_137_077),
    "xplane/tensorflow-8gpu.xplane.pb": (1330, 29_690_748),
    "rocprofv3/bmm_results.db": (151, 2_604_546),
    "rocprofv3/decode_kernel_trace.csv": (144, 1_857_381),
    "rocprofv3/908_results.json.gz": (43_915, 4_441_741_378),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_real_totals_match_to_the_nanosecond(corpus, name):
    rows = [
        row
        for row in tables(corpus / name, "--table", "gpu")["gpu"].values()
        if row["kind"] == "kernel"
    ]
    assert tuple(sum(row[key] for row in rows) for key in ("calls", "total_ns")) == REFERENCES[name]


def test_tensorflows_own_ranges_are_not_taken_for_steps(corpus):
    found = as_json("analyze", corpus / "xplane/tensorflow-8gpu.xplane.pb")
    assert not [step for step in found["steps"] if "Executor" in step["name"]]
    assert all((finding["gain_ns"] or 0) >= 0 for finding in found["findings"])


@pytest.mark.parametrize("name", sample_of(REFERENCES, 4))
def test_perfetto_keeps_real_timelines_whole(corpus, perfetto_check, name):
    invoke("timeline", corpus / name, "-o", "t.json")
    query = "select count(*) calls, sum(dur) total_ns from slice where category = 'kernel'"
    printed = subprocess.run([perfetto_check, "t.json", query], capture_output=True, check=True)
    assert tuple(json.loads(printed.stdout.splitlines()[1])[0].values()) == REFERENCES[name]
