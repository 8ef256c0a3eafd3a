import csv
import json
import math
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import gpuprof
from builders import text_file
from gpuprof import readers
from gpuprof.errors import GpuprofError
from ncu_files import LOGS, launch, make_report, report_file, sample_report
from support import as_json, error, invoke, tables

FIGURES = {
    "duration_ns": "duration_ns",
    "sm_pct": "sm_percent",
    "memory_pct": "memory_percent",
    "dram_pct": "dram_percent",
    "achieved_occupancy_pct": "achieved_occupancy_percent",
    "theoretical_occupancy_pct": "theoretical_occupancy_percent",
    "dram_bytes_read": "dram_read_bytes",
    "dram_bytes_write": "dram_write_bytes",
    "dram_bytes_per_second": "bytes_per_s",
    "registers_per_thread": "registers",
}


def launches(path):
    return as_json("roofline", path)["launches"]


def saved(data, name="file"):
    Path(name).write_bytes(data)
    return Path(name)


def test_a_report_gives_its_kernels_and_counters():
    found = tables(report_file(launch(ns=1000, sm=10), launch(ns=3000, sm=30)))
    row = found["gpu"]["scale(float *, int)"]
    assert (row["calls"], row["total_ns"], row["min_ns"], row["median_ns"]) == (2, 4000, 1000, 2000)
    row = found["counters"]["sm__throughput.avg.pct_of_peak_sustained_elapsed"]
    assert (row["mean"], row["max"], row["unit"]) == (20, 30, "%")


def test_names_may_come_after_the_launches_that_use_them():
    late = report_file(launch(), launch(dram=5), path="late", names_last=True)
    assert launches(late) == launches(report_file(launch(), launch(dram=5)))


def test_a_failed_launch_has_no_figures_and_is_counted():
    found = as_json("roofline", report_file(launch(ns=math.nan, sm=math.nan), launch()))
    assert [row["duration_ns"] for row in found["launches"]] == [None, 100_000]
    assert found["rows"][0]["calls"] == 1
    assert "no duration for 1 launch" in found["warnings"][0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (make_report(launch(), version=8), "format version 8"),
        (make_report(launch())[10:], "no file header"),
        (make_report(launch())[:-9], "cut short"),
        (make_report(), "no launch in it"),
        (b"==ERROR== ERR_NVGPUCTRPERM - The user does not", "--cap-add=SYS_ADMIN"),
        (b"==PROF== Connected\n==WARNING== No kernels were profiled.\n", "launched none"),
        (b"==PROF== Connected\n==ERROR== Something new\n", "Something new"),
        (b"==PROF== Connected\n==PROF== Report: a.ncu-rep\n", "give the report"),
        (LOGS["details"].replace("1.50", "1,50").encode(), "points and commas"),
    ],
)
def test_each_useless_file_names_its_cause(data, cause):
    assert cause in error("summary", saved(data, "a.ncu-rep"))


def test_a_report_has_no_timeline_and_no_steps():
    assert "replayed one by one" in error(
        "timeline", "--profile_path", report_file(launch()), "-o", "t"
    )
    assert "replayed one by one" in error("roofline", "a.ncu-rep", "--step", 1)


def test_flops_count_fused_and_paired_operations_and_each_tensor_path_once():
    plain = "smsp__sass_thread_inst_executed_op_{}_pred_on.sum.per_cycle_elapsed".format
    tensor = "sm__ops_path_tensor_{}.sum".format
    more = {plain("fadd"): 1, plain("ffma"): 2, plain("hfma"): 3}
    more |= {
        tensor("src_bf16_dst_fp32"): 5e6,
        tensor("op_hmma_src_bf16_dst_fp32_sparsity_off"): 5e6,
    }
    more |= {f"{tensor('src_bf16_dst_fp32')}.peak_sustained": 200}  # with sparsity
    more |= {f"{tensor('op_hmma_src_bf16_dst_fp32_sparsity_off')}.peak_sustained": 100}
    (found,) = launches(report_file(launch(ns=1000, hz=1e9, more=more)))
    assert found["flops"] == 1000 * (1 + 2 * 2 + 3 * 4) + 5e6
    assert (found["precision"], found["peak_flops_per_s"]) == ("bf16", 100e9)


def test_flops_are_unknown_if_tensor_cores_ran_uncounted():
    more = {"sm__sass_thread_inst_executed_op_ffma_pred_on.sum": 9}
    assert launches(report_file(launch(more=more)))[0]["flops"] == 18
    more["sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed"] = 50
    assert launches(report_file(launch(more=more)))[0]["flops"] is None


@given(
    layout=st.sampled_from(sorted(LOGS)),
    newline=st.sampled_from(["\n", "\r\n", "\n\n"]),
    prefix=st.sampled_from(["", " 3: ", "[1,0]<stdout>:", "[rank0]:"]),
    noise=st.sampled_from(["", "epoch 1, loss 0.5", '{"lr": 0.1}', "Duration  us  9", "1,2,3"]),
    place=st.integers(0, 8),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_a_log_as_people_save_it_agrees_with_its_report(
    layout, newline, prefix, noise, place, encoding
):
    def list_figures(path):
        replays = readers.read(path).replays
        return [(r.name, r.duration_ns, r.sm_percent, r.memory_percent) for r in replays]

    lines = LOGS[layout].splitlines()
    lines.insert(place, noise)
    text = "".join(prefix + line + newline for line in lines)
    assert list_figures(text_file(text, "log", encoding)) == list_figures(saved(sample_report()))


@given(st.data())
def test_a_damaged_file_gives_a_result_or_a_clear_error(data):
    whole = bytearray(
        data.draw(st.sampled_from([sample_report(), *map(str.encode, LOGS.values())]))
    )
    for _ in range(data.draw(st.integers(1, 3))):
        whole[data.draw(st.integers(0, len(whole) - 1))] = data.draw(st.integers(0, 255))
    try:
        profile = gpuprof.load(saved(whole), cache=False)
    except GpuprofError as refusal:
        assert str(refusal).startswith("file ")
    else:
        assert 1 <= len(profile.roofline().to_dict()["launches"]) <= 5


def test_every_launch_of_the_real_reports(corpus):
    for name, expected in json.loads((corpus / "expected-ncu.json").read_text()).items():
        found = as_json("roofline", corpus / name)
        assert found["rows"][0]["gpu"] == expected["device"]
        for ours, theirs in zip(found["launches"], expected["launches"], strict=True):
            assert ours["name"] == theirs["name"]
            assert [str(tuple(ours[key])) for key in ("grid", "block")] == [
                theirs["grid"],
                theirs["block"],
            ]
            for key, own in FIGURES.items():
                assert ours[own] == pytest.approx(theirs[key], abs=0.00501), (name, key)


@pytest.mark.parametrize("log", ["b200-raw.csv", "b200-details.csv"])
def test_real_logs_agree_with_their_report(corpus, log):
    (ours,) = launches(corpus / "ncu-logs" / log)
    (theirs,) = launches(corpus / "ncu/2025.2-b200-cublaslt-int8-basic.ncu-rep")
    for key in (*FIGURES.values(), "grid", "block", "sms", "waves", "occupancy_limiter"):
        is_exact = not isinstance(theirs[key], int | float)
        assert ours[key] == (theirs[key] if is_exact else pytest.approx(theirs[key], 1e-4, 0.005))


@pytest.mark.parametrize(
    ("log", "count", "first_ns"),
    [
        ("a10g-details-thousands.txt", 1, 1_730_000),
        ("a10g-metrics-thousands.csv", 9, 10_776_576),
        ("gh200-pytorch-details.txt", 10, 777_950),
        ("launch-failed-nan.txt", 1, None),
        ("summary-min-max-avg.txt", 3, 2070),
    ],
)
def test_real_logs(corpus, log, count, first_ns):
    found = launches(corpus / "ncu-logs" / log)
    assert (len(found), found[0]["duration_ns"]) == (count, first_ns)


def test_nothing_about_the_host_reaches_an_output(corpus):
    report = corpus / "ncu/2022.3-rtx3070-nvtx.ncu-rep"
    invoke("report", report, "-o", "page.html")
    outputs = [json.dumps(as_json(name, report)) for name in ("summary", "analyze", "roofline")]
    for text in (*outputs, Path("page.html").read_text()):
        assert "127.0.0.1" not in text
        assert "/usr/local" not in text


def test_every_metric_and_page_agrees_with_live_ncu(corpus, ncu):
    report = corpus / "ncu/2024.2-t4-matadd-full.ncu-rep"

    def ask(*flags):
        command = [ncu, "--config-file", "off", "--import", report, *flags]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    names, _, values = csv.reader(
        ask("--page", "raw", "--csv", "--print-units", "base").splitlines()
    )
    theirs, ours = dict(zip(names, values, strict=True)), tables(report)["counters"]
    shared = [name for name in ours if theirs.get(name)]
    assert len(shared) > 500
    for name in shared:
        assert ours[name]["mean"] == pytest.approx(
            float(theirs[name].replace(",", "")), rel=1e-6, abs=0.00501
        )
    (expected,) = launches(report)
    for flags in ([], ["--page", "raw"], ["--print-summary", "per-kernel", "--csv"]):
        (found,) = launches(text_file(ask(*flags)))
        for key in ("duration_ns", "sm_percent", "achieved_occupancy_percent", "bytes_per_s"):
            assert found[key] == pytest.approx(expected[key], rel=1e-3), (flags, key)
    ask("--export", "packed.ncu-repz")
    assert launches("packed.ncu-repz") == [expected]
