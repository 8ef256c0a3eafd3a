"""What lies beside a job's profiles neither hides them nor hangs."""

import os
from pathlib import Path

import pytest

import builders as b
from support import as_json, error, invoke, tables


@pytest.fixture
def profile():
    Path("job/node1").mkdir(parents=True)
    return b.steps_file([10, 20], "job/node1/a.json")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "==== Warning: the learning rate is high\n",
        "==77== Warning: set address range perms\n",
        "==7== NVPROF is profiling process 7\n==7== Generated result file: node1/a.nvvp\n",
        "Time(%) is what we measure\n",
    ],
)
def test_a_jobs_output_does_not_hide_the_profiles_below_it(profile, text):
    b.text_file(text, "job/slurm-1.out")
    assert tables("job", "--strict") == tables(profile)


def test_a_damaged_profile_does_not_either(profile):
    b.text_file("", "job/old.nvvp")
    assert tables("job") == tables(profile)
    assert "old.nvvp is empty" in error("summary", "job", "--strict")


def test_only_the_timeline_of_a_profile_beside_it_is_skipped_in_silence(profile):
    invoke("timeline", "--profile_path", profile, "-o", "job/node1/a.timeline.json")
    assert not as_json("summary", "job")["warnings"]
    Path("job/node1/a.timeline.json").rename("job/node1/other.timeline.json")
    assert "other.timeline.json" in as_json("summary", "job")["warnings"][0]


def test_loops_of_links_end_and_other_links_are_followed(profile):
    for name in "abc":
        Path("job/node1", name).symlink_to("..")
    Path("top").mkdir()
    Path("top/linked").symlink_to("../job")
    assert tables("top/**/*.json") == tables("top/**") == tables("job") == tables(profile)


def test_a_pipe_in_a_folder_is_not_opened(profile):
    os.mkfifo("job/node1/a.run.json")
    os.mkfifo("job/node1/b.json")
    invoke("report", "job", "-o", "r.html")
    assert as_json("diff", "job", profile)["time"]["change_ns"] == 0


PACKETS = b.protobuf([(1, b.protobuf([(8, 5), (10, 1)]))] * 3)


@pytest.mark.parametrize(
    ("data", "name", "way"),
    [
        (PACKETS, "Perfetto", "traceconv json"),
        (None, "ROCm", "rocprofv3 --runtime-trace"),
        (b"U3w[END]NVIDIA Nsight Systems Stream 2026.1", "raw nsys stream", "QdstrmImporter -i"),
    ],
)
def test_formats_that_are_not_read_are_named_with_a_way_forward(data, name, way):
    Path("folder").mkdir()
    path = Path("folder/file")
    path.write_bytes(data) if data else b.database(path, rocpd_info_agent=[{"id": 1}])
    for given in (path, "folder"):
        assert name in error("summary", given)
        assert way in error("summary", given)
