import csv
import gzip
import io
import os
import re
from collections import Counter
from pathlib import Path

import pytest

import builders as b
import ncu_files
import other_vendors
from gpuprof import readers
from gpuprof.errors import GpuprofError
from gpuprof.readers import limits
from support import as_json, error, invoke, spawn, tables

SAMPLES = {
    "nvprof": lambda: b.nvprof_file().read_bytes(),
    "nsys": lambda: b.nsys_file().read_bytes(),
    "chrome": lambda: b.chrome_file([b.event("k", i, 1, "kernel") for i in range(9)]).read_bytes(),
    "paddle": lambda: b.protobuf([b.paddle_event("k", i, i + 9, 0, 7, 1) for i in range(9)]),
    "nvprof summary": b.NVPROF_SUMMARY.encode,
    "nvprof trace": b.NVPROF_TRACE.encode,
    "legacy": b.LEGACY_CSV.encode,
    "nsys stats": b.NSYS_KERNELS.encode,
    "xplane": other_vendors.make_xplane,
    "rocpd": lambda: other_vendors.write_rocpd().read_bytes(),
    "rocprofv3 JSON": other_vendors.make_rocprof_json,
    "rocprofv3 CSV": other_vendors.ROCPROF_CSV["kernel_trace"].encode,
    "ncu report": ncu_files.sample_report,
    **{f"ncu {layout}": text.encode for layout, text in ncu_files.LOGS.items()},
}


def saved(data, name="file"):
    Path(name).write_bytes(data)
    return Path(name)


@pytest.mark.parametrize("kind", SAMPLES)
def test_every_format_opens_gzipped_and_under_any_name(kind):
    data = SAMPLES[kind]()
    assert tables(saved(gzip.compress(data), "a.txt")) == tables(saved(data, "b.gz")) != {}


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_file_cut_anywhere_gives_its_whole_records_unless_it_is_a_database(kind):
    def list_durations(data):
        trace = readers.read(saved(data))
        work, rows = trace.activities, trace.totals.filter(table="gpu")
        return Counter([*(work["end"] - work["start"]), *rows["total_ns"]])

    whole = SAMPLES[kind]()
    true, counts = list_durations(whole), set()
    for size in range(0, len(whole), max(len(whole) // 90, 1)):
        try:
            found = list_durations(whole[:size])
        except GpuprofError as refusal:
            assert str(refusal).startswith("file ")
            assert not any(counts), "a shorter part was read"
        else:
            assert found <= true
            counts.add(found.total())
    if kind in ("nvprof", "nsys", "rocpd"):
        assert not counts
    elif kind in ("xplane", "rocprofv3 JSON"):  # whose records need more than their own bytes
        assert true.total() in counts
    else:
        assert counts >= set(range(1, true.total()))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"Dear diary", "not a profile"),
        (bytes(range(256)), "not a profile"),
        (b'{"lr": 0.1}', 'no "traceEvents"'),
        (b"\0\4\0\0rest", "before it used SQLite"),
        (b"<session><executable/></session>", "no profile"),
        (b'<!DOCTYPE session [<!ENTITY a "b">]><session/>', "declares entities"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"PK\3\4", "damaged or cut short"),
        (b"\x1f\x8b\x07junk", "damaged gzip"),
    ],
)
def test_each_kind_of_wrong_file_has_its_own_message(data, cause):
    assert cause in error("summary", saved(data))


def test_databases_that_are_cut_or_foreign():
    assert "cut short (5,000 of its" in error("summary", saved(SAMPLES["nvprof"]()[:5000]))
    assert "not a profile from nvprof" in error("summary", b.database("a", other=[{"x": 1}]))
    assert "only CPU samples" in error("summary", b.database("b", profIndex=[{"x": 1}]))


def test_a_missing_file_or_an_empty_folder():
    Path("empty").mkdir()
    assert "nothing.nvvp does not exist" in error("summary", "nothing.nvvp")
    assert "matches no profile" in error("summary", "*.nvvp")
    assert "no profile in it" in error("summary", "empty")


@pytest.mark.parametrize("given_as", ["runs", "runs/*"])
def test_a_folder_counts_each_run_once_and_survives_a_bad_file(given_as):
    Path("runs").mkdir()
    b.nvprof_file("runs/a.nvvp")
    b.nvprof_file("runs/b.nvvp")
    invoke("timeline", "--profile_path", "runs/a.nvvp", "--timeline_path", "runs/a.timeline.json")
    saved(b"notes", "runs/README")
    saved(b"", "runs/c.nvvp")
    result = as_json("summary", given_as)
    assert result["tables"]["gpu"][0]["calls"] == 4
    assert any("c.nvvp is empty" in warning for warning in result["warnings"])
    assert "c.nvvp is empty" in error("summary", given_as, "--strict")


def test_an_export_stands_for_its_report_unless_it_is_older():
    b.nsys_file("a.sqlite")
    saved(b"NVIDIA Tegra Profiler Report 1.", "a.nsys-rep")
    assert tables(".", "--strict") == tables("a.sqlite")
    os.utime("a.sqlite", (0, 0))
    assert "a.nsys-rep" in error("summary", ".")


def test_a_pipe_can_be_read():
    assert "cudaMalloc" in spawn("summary", "/dev/stdin", input=b.NVPROF_SUMMARY).stdout


def test_a_folder_skips_copies_in_other_forms_and_looks_below_its_job_log():
    Path("job/node1").mkdir(parents=True)
    saved(b"started", "job/slurm-1.out")
    profile = b.nvprof_file("job/node1/out.nvvp")
    saved(gzip.compress(profile.read_bytes()), "job/node1/out.nvvp.gz")
    saved(b.NVPROF_TRACE.encode(), "job/node1/log.csv")
    for _ in range(2):
        invoke("timeline", "--profile_path", "job", "-o", "job/node1/t.json", "--force")
    assert tables("job") == tables(profile)


def test_overlapping_reports_in_a_folder_count_once_unless_the_fuller_is_empty():
    for report in ("gpu_kern_sum", "gpu_sum"):
        saved(b.NSYS_KERNELS.encode(), f"a_cuda_{report}.csv")
    saved(b"", "a_cuda_gpu_trace.csv")
    assert tables(".")["gpu"]["other"]["calls"] == 1


NVPROF_EVENTS = """\
"Device","Kernel","Invocations","Event Name","Min","Max","Avg"
"Tesla K40c (0)","scale(float*, int)",2,"active_warps",10,30,20
"""
SHEETS = {
    "ncu details": ncu_files.LOGS["details"],
    "ncu raw": ncu_files.LOGS["raw"],
    "nvprof trace": b.NVPROF_TRACE,
    "nvprof events": f"==7== Event result:\n{NVPROF_EVENTS}",
    "nsys stats": b.NSYS_KERNELS,
    "rocprofv3": other_vendors.ROCPROF_CSV["kernel_trace"],
}


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("kind", SHEETS)
def test_a_csv_reads_alike_with_other_delimiters_headings_and_no_banner(kind, delimiter):
    header, *rows = csv.reader(line for line in SHEETS[kind].splitlines() if line[:2] != "==")
    if delimiter == ";":
        rows = [
            [
                re.sub(r"^[\d,.e-]+$", lambda n: n[0].replace(",", "").replace(".", ","), cell)
                for cell in row
            ]
            for row in rows
        ]
    text = io.StringIO()
    rows = [
        [*row, *[""] * (len(header) - len(row))][::-1]
        for row in [[h.upper() for h in header], *rows]
    ]
    csv.writer(text, delimiter=delimiter).writerows(rows)
    clean = as_json("summary", b.text_file(SHEETS[kind]))
    assert clean["tables"]
    assert as_json("summary", b.text_file(text.getvalue().rstrip("\r\n"))) == clean


def test_a_log_after_too_much_output_names_the_limit(monkeypatch):
    monkeypatch.setattr(limits, "RECORD_BYTES", 2 << 20)
    path = b.text_file("loss 0.5\n" * 300_000 + b.NVPROF_SUMMARY)
    assert "first 2 MiB, which is the limit" in error("summary", path)
