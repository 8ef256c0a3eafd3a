import csv
import gzip
import io
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builders import LEGACY_CSV, NSYS_KERNELS, NVPROF_SUMMARY, NVPROF_TRACE, text_file
from gpuprof import readers
from support import error, invoke, tables

SCALE = "scale(float*, int)"
CSV_LOGS = {"nvprof": NVPROF_TRACE, "legacy": LEGACY_CSV, "nsys": NSYS_KERNELS}
LOGS = {**CSV_LOGS, "nvprof text": NVPROF_SUMMARY}


def test_a_text_summary_has_units_in_each_cell_and_no_median():
    found = tables(text_file(NVPROF_SUMMARY))
    row = found["gpu"][SCALE]
    assert (row["calls"], row["total_ns"], row["min_ns"]) == (3, 1_500_000, 250_000)
    assert (row["percent"], row["median_ns"]) == (75, None)
    assert found["api"]["cudaMalloc"]["total_ns"] == 2 * 10**9


def test_a_summary_without_a_type_column_tells_calls_from_kernels():
    untyped = re.sub(r"(?m)^.{16}(?= +(Time|\d))", "", NVPROF_SUMMARY).splitlines()
    text = "\n".join([*untyped[:5], "==7== API calls:", untyped[2], untyped[5]])
    assert tables(text_file(text)) == tables(text_file(NVPROF_SUMMARY, "typed"))


def test_rows_repeated_for_each_range_are_not_counted_again():
    header, kernel = NVPROF_SUMMARY.splitlines()[2:4]
    own = "          Range:  100.00%  9.0000ms         1  9.0000ms  9.0000ms  9.0000ms  forward"
    text = f'{NVPROF_SUMMARY}==7== NVTX result:\n==7==  Range "forward"\n{header}\n{own}\n{kernel}'
    found = tables(text_file(text))
    assert (found["gpu"][SCALE]["calls"], found["ranges"]["forward"]["total_ns"]) == (3, 9_000_000)


def test_processes_that_share_a_log_are_merged_even_when_interleaved():
    pairs = zip(
        *(NVPROF_SUMMARY.replace("7==", f"{p}==").splitlines() for p in (7, 8)), strict=True
    )
    text = "".join(f"0: {first}\n1: {second}\n" for first, second in pairs)
    assert tables(text_file(text))["gpu"][SCALE]["calls"] == 6


def test_a_csv_trace_has_units_in_a_second_row_and_ids_in_its_names():
    trace = readers.read(text_file(NVPROF_TRACE))
    columns = ("start", "end", "device", "correlation", "grid_y", "bytes")
    assert trace.activities.select(columns).rows()[:2] == [
        (0, 896, 1, 12, 2, None),
        (500_000, 1_476_562, 1, None, None, 2**20),
    ]


def test_early_nvprof_counts_megabytes_in_thousands():
    early = NVPROF_TRACE.replace("976.562500", "1000.000000")
    assert tables(text_file(early))["gpu"]["[CUDA memcpy HtoD]"]["bytes"] == 10**6


def test_a_text_trace_with_digits_in_the_device_name():
    text = (
        "==1== Profiling result:\n"
        "   Start  Duration  Grid Size  Block Size  Regs*           Device  Context Stream Name\n"
        "1.0000ms  2.0000us    (4 2 1)    (32 1 1)     14  GeForce GTX 108      1      7  k [3]\n"
        "2.0000ms  1.0000us          -           -      -                -      -      -  cuInit\n"
        "Regs: Number of registers\n"
    )
    trace = readers.read(text_file(text))
    assert trace.activities.select("name", "stream", "block_x").rows() == [("k", 7, 32)]
    assert trace.calls["name"].to_list() == ["cuInit"]


def test_metrics_keep_their_units():
    text = (
        "==1== Profiling result:\n==1== Metric result:\n"
        "Invocations  Metric Name  Metric Description        Min        Max        Avg\n"
        'Device "Tesla T4 (0)"\n    Kernel: k(int)\n'
        "          2      gld_rate    Load Throughput  512.0KB/s  1.500MB/s  1.000MB/s\n"
        "          2       alu_use       ALU Use (FU)    Low (1)    Mid (5)    Low (3)\n"
    )
    found = tables(text_file(text))["counters"]
    assert [found["gld_rate"][key] for key in ("min", "mean", "unit")] == [2**19, 2**20, "B/s"]
    assert (found["alu_use"]["kernel"], found["alu_use"]["max"]) == ("k(int)", 5)


def test_a_log_without_tables_points_to_the_profile():
    text = "==1== NVPROF is profiling process 1\n==1== Generated result file: /a/b.nvvp\n"
    assert "/a/b.nvvp" in error("summary", text_file(text))


def test_a_summary_cannot_become_a_timeline():
    path = text_file(NVPROF_SUMMARY)
    assert "only a summary" in error("timeline", "--profile_path", path, "--timeline_path", "t")


def test_legacy_csv_has_short_rows_mangled_names_and_counters():
    found = tables(text_file(LEGACY_CSV))
    assert found["gpu"][SCALE]["total_ns"] == 1_238_596
    assert found["gpu"]["[CUDA memcpy HtoD]"]["kind"] == "memcpy"
    assert found["counters"]["occupancy"]["mean"] == 0.75


def test_legacy_pairs_with_hexadecimal_starts():
    text = (
        "# CUDA_PROFILE_LOG_VERSION 2.0\ngpustarttimestamp,method,gputime,gridsize\n"
        "gpustarttimestamp=[ 1e10 ] method=[ memcopy ] gputime=[ 0.008 ] \n"
        "gpustarttimestamp=[ 1e20 ] method=[ k ] gputime=[ 1.500 ] gridsize=[ 4, 2 ] \n"
    )
    found = readers.read(text_file(text)).activities.select("kind", "start", "end", "grid_y")
    assert found.rows() == [("memcpy", 0, 8, None), ("kernel", 0x10, 0x10 + 1500, 2)]


def test_a_timeline_of_a_log_without_start_times_says_so():
    result = invoke("timeline", "--profile_path", text_file(LEGACY_CSV), "--timeline_path", "t")
    assert "end to end" in result.stderr


def test_overlapping_nsys_reports_count_each_kernel_once():
    trace = (
        "Start (ns),Duration (ns),CorrId,Bytes (MB),Throughput (MB/s),Device,Strm,Name\n"
        "10,1600,1,0.007,4320.000,T4 (0),7,[CUDA memcpy Host-to-Device]\n"
    )
    waits = NSYS_KERNELS.replace("Instances", "Num Calls").replace("other", "poll")
    found = tables(text_file(f"Processing [a] with [b]\n{NSYS_KERNELS * 2}\n{trace}\n{waits}"))
    assert (found["gpu"]["other"]["calls"], found["gpu"]["other"]["median_ns"]) == (1, 1000)
    assert found["gpu"]["[CUDA memcpy HtoD]"]["bytes"] == 6912
    assert "api" not in found


def resaved(text):
    """As a spreadsheet in Germany saves it."""
    rows, saved = list(csv.reader(io.StringIO(text))), io.StringIO()
    width = max(map(len, rows))
    for row in rows:
        row = [c.replace(".", ",") if re.fullmatch(r"[\d.e+-]+", c) else c for c in row]
        csv.writer(saved, delimiter=";").writerow(row + [""] * (width - len(row)))
    return saved.getvalue()


@pytest.mark.parametrize("log", CSV_LOGS)
def test_semicolons_and_decimal_commas(log):
    assert tables(text_file(resaved(LOGS[log])), "--strict") == tables(
        text_file(LOGS[log], "clean")
    )


def test_utf_16_without_a_byte_order_mark_is_refused_by_name():
    assert "Save it as UTF-8" in error("summary", text_file(NVPROF_SUMMARY, encoding="utf-16-le"))


def test_numbers_that_read_two_ways_are_refused():
    text = "method;gputime;cputime\nk;1.234;5.000\n"
    assert "read two ways (1.234)" in error("summary", text_file(text))


@given(
    log=st.sampled_from(sorted(LOGS)),
    newline=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    prefix=st.sampled_from(["", " 3: ", "[1,0]<stderr>:", "[0] ", "[rank0]:"]),
    above=st.sampled_from(
        ["", "My results", '{"lr": 0.1}', "epoch 1, loss 0.5\n\x1b[1mdone\x1b[0m"]
    ),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_log_as_people_save_it_reads_like_the_clean_one(log, newline, prefix, above, encoding):
    text = newline.join([above, *(prefix + line for line in LOGS[log].splitlines())])
    assert tables(text_file(text, "saved", encoding), "--strict") == tables(text_file(LOGS[log]))


@pytest.mark.parametrize("log", LOGS)
@pytest.mark.parametrize(
    "line", ["Total Time (s): 12.5", '[{"lr": 0.1}]', "Done, took 12 s, code 0", "2.5s gone"]
)
def test_a_programs_output_is_neither_a_format_nor_a_lost_row(log, line):
    noisy = text_file(f"{line}\n{LOGS[log]}{line}\n", "noisy")
    assert tables(noisy, "--strict") == tables(text_file(LOGS[log]))


def test_reports_of_two_profiles_in_one_file_both_count():
    other = NSYS_KERNELS.replace("3000", "3001")
    assert tables(text_file(NSYS_KERNELS + other))["gpu"]["other"]["calls"] == 2


def test_operators_in_a_summary_of_ranges_are_grouped():
    header = NSYS_KERNELS.splitlines()[0].replace("Name", "Range")
    rows = "".join(f'50,7,1,7,7,7,7,0,":aten::mm, op_id = {n}"\n' for n in (1, 2))
    assert tables(text_file(f"{header}\n{rows}"))["ops"]["aten::mm"]["total_ns"] == 14


def test_a_text_log_that_stops_in_a_name_says_so():
    assert "may be cut short" in invoke("summary", text_file(NVPROF_SUMMARY[:-4])).stderr


def codes(text):
    return {notice.code for notice in readers.read(text_file(text)).notices}


def test_openmp_regions_are_not_kernels():
    regions = NSYS_KERNELS.replace("Instances", "Count").replace("other", "Parallel Region")
    assert "Parallel Region" not in tables(text_file(NSYS_KERNELS + regions))["gpu"]


def test_a_rounded_trace_and_its_summary_count_once():
    trace = "Start (ms),Duration (ms),Strm,Name\n1.0,0.0012,7,k\n2.0,0.0012,7,k\n"
    summary = "Time (%),Total Time (ms),Instances,Name\n100.0,0.0025,2,k\n"
    assert tables(text_file(trace + summary))["gpu"]["k"]["calls"] == 2
    assert "rounded" in codes(trace.replace("(ms)", "(sec)"))


def test_equal_sums_of_other_ranks_or_kinds_all_count():
    report = ["Time (%),Total Time (ns),Instances,Name", "50,7,1,k", "50,7,1,[CUDA memset]"]
    text = "".join(f"{rank}: {line}\n" for rank in (0, 1) for line in report)
    assert [row["calls"] for row in tables(text_file(text))["gpu"].values()] == [2, 2]


def test_a_summary_beside_its_trace_is_skipped_whatever_their_names():
    Path("logs").mkdir()
    text_file("Start (ns),Duration (ns),Strm,Name\n1,5,7,k\n9,5,7,k\n", "logs/a.csv")
    text_file("Time (%),Total Time (ns),Instances,Name\n100,10,2,k\n", "logs/b.csv")
    text_file("Time (%),Total Time (ns),Instances,Name\n100,15,3,k\n", "logs/another-run.csv")
    text_file("", "logs/r_osrt_sum.csv")
    assert tables("logs", "--strict")["gpu"]["k"]["calls"] == 5


def test_a_skipped_copy_is_still_an_input():
    Path("logs").mkdir()
    text_file(NVPROF_TRACE, "logs/a.csv")
    Path("logs/a.csv.gz").write_bytes(gzip.compress(NVPROF_TRACE.encode()))
    assert "input" in error("timeline", "--profile_path", "logs", "-o", "logs/a.csv.gz", "--force")
    for _ in range(2):
        invoke("timeline", "--profile_path", "logs", "-o", "logs/t.json", "--force")


def test_interleaved_processes_and_wrapped_headers_are_losses():
    other = NVPROF_SUMMARY.replace("7==", "8==")
    assert codes(NVPROF_SUMMARY + other) == set()
    assert "interleaved" in codes(f"{NVPROF_SUMMARY}{other}==7== NVTX result:\n")
    assert "lost-tables" in codes(other.replace("Calls", "\nCalls") + NVPROF_SUMMARY)


def test_decimal_commas_in_text():
    saved = text_file(re.sub(r"(?<=\d)\.(?=\d)", ",", NVPROF_SUMMARY), "saved")
    assert tables(saved, "--strict") == tables(text_file(NVPROF_SUMMARY))


def test_a_log_that_found_no_kernels_says_so():
    path = text_file("==1== Profiling result:\nNo kernels were profiled.\n")
    assert "holds no GPU work" in invoke("summary", path, "--strict").stderr


def test_all_metrics_at_once_and_the_samples_that_follow_them():
    text = (
        f"Device Context Stream Kernel {' '.join(f'm ({n})' for n in range(300))}\n"
        f"T4 (0) 1 7 k {' '.join(map(str, range(300)))}\n"
        "======== PC SAMPLING SUMMARY:\n  PC NONE\n  10  5\n"
    )
    assert (
        tables(text_file(f"==1== Profiling result:\n{text}"), "--strict")["counters"]["m (299)"][
            "mean"
        ]
        == 299
    )
