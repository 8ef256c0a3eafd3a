import csv
import io
import re
import subprocess
import sys

import pytest

from builders import (
    LEGACY_CSV,
    NSYS_KERNELS,
    NVPROF_SUMMARY,
    chrome_file,
    event,
    nvprof_file,
    text_file,
)
from support import as_json, invoke, tables

HOSTILE = ["=cmd|'/c calc'!A1", "[bold red]x[/]", "\x1b]0;title\x07\x1b[31m", "<b>|`a`\n[x](y)"]


def kernels(**durations):
    pairs = [(name, length) for name, lengths in durations.items() for length in lengths]
    return chrome_file([event(n, 100 * i, d, "kernel") for i, (n, d) in enumerate(pairs)])


def test_statistics():
    found = tables(kernels(a=[1, 2, 3, 10], b=[4]))["gpu"]
    assert found["a"] == {
        "name": "a",
        "kind": "kernel",
        "calls": 4,
        "total_ns": 16_000,
        "min_ns": 1000,
        "max_ns": 10_000,
        "mean_ns": 4000,
        "median_ns": 2500,
        "stddev_ns": pytest.approx(4082.48, abs=0.01),
        "percent": 80,
        "bytes": None,
        "bytes_per_s": None,
    }
    assert found["b"]["stddev_ns"] == 0


@pytest.mark.parametrize(
    ("key", "first"),
    [
        *[("default", "early"), ("total", "long"), ("calls", "many"), ("min", "even")],
        *[("max", "spike"), ("ave", "high"), ("avg", "high")],
    ],
)
def test_each_sort_key(key, first):
    path = kernels(
        early=[1], long=[15] * 6, many=[1] * 9, even=[20], spike=[1, 1, 50], high=[10, 40]
    )
    assert next(iter(tables(path, "--sort", key)["gpu"])) == first


def test_filter_and_top_keep_the_share_of_the_whole_table():
    found = tables(kernels(gemm_a=[2], gemm_b=[3], other=[5]), "--filter", "^gemm", "--top", 1)
    assert [(name, row["percent"]) for name, row in found["gpu"].items()] == [("gemm_b", 30)]


def test_a_bad_filter_is_a_usage_error_and_an_unmatched_one_says_so():
    assert (
        "regular expression" in invoke("summary", nvprof_file(), "--filter", "(", status=2).stderr
    )
    assert "No rows match" in invoke("summary", "out.nvvp", "--filter", "zzz").stderr


def test_nested_operators_share_out_self_time_within_their_thread():
    path = chrome_file([event("outer", 0, 10), event("inner", 1, 6), event("apart", 0, 10, tid=2)])
    shares = {name: row["percent"] for name, row in tables(path)["ops"].items()}
    assert shares == {"outer": 20, "inner": 30, "apart": 50}


def test_steps_share_one_row():
    path = chrome_file([event(f"ProfilerStep#{i}", 10 * i, 5, "Operator") for i in range(3)])
    assert tables(path)["ranges"]["ProfilerStep"]["calls"] == 3


def test_csv_is_one_rectangle():
    rows = list(csv.reader(io.StringIO(invoke("summary", nvprof_file(), "--format", "csv").stdout)))
    assert {len(row) for row in rows} == {len(rows[0])}
    assert {row[0] for row in rows} == {"table", "gpu", "api", "ranges"}


def test_only_the_terminal_cuts_rows():
    path = kernels(**{f"k{index}": [1] for index in range(30)})
    assert "10 more rows" in invoke("summary", path).stdout
    assert "more rows" not in invoke("summary", path, "--top", 30).stdout
    assert invoke("summary", path, "--format", "markdown").stdout.count("| k") == 30


@pytest.mark.parametrize("width", [60, 80, 200])
def test_a_narrow_terminal_shortens_names_and_never_numbers(width):
    stem = "void at::native::vectorized_elementwise_kernel<4, at::native::"
    path = kernels(**{f"{stem}{op}Functor<float>>(int, char*)": [123456] for op in ("Add", "Mul")})
    lines = invoke(
        "summary", path, "--sort", "min", env={"COLUMNS": str(width)}
    ).stdout.splitlines()
    assert max(map(len, lines)) <= width
    assert "Min" in lines[1]
    assert ["Add" in lines[2], "Mul" in lines[3]] == [True, True]
    assert re.search(r"50\.0% +123\.5 ms +1 .*123\.5 ms", lines[2])


def test_names_stay_text_in_every_format():
    path = kernels(**{name: [1] for name in HOSTILE})
    shown = {f: invoke("summary", path, "--format", f).stdout for f in ("table", "csv", "markdown")}
    assert not any(re.search("[\x1b\x07]", text) for text in shown.values())
    assert "[bold red]x[/]" in shown["table"]
    assert "'=cmd" in shown["csv"]
    assert r"\<b\>\|\`a\`\\n\[x\](y)" in shown["markdown"]
    assert {row["name"] for row in as_json("summary", path)["tables"]["gpu"]} == set(HOSTILE)


def test_help_imports_nothing_slow():
    code = "import sys, gpuprof.commands.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "click" in loaded.split()
    assert not {"polars", "numpy", "rich", "torch"} & set(loaded.split())


def test_a_range_leaves_out_a_logs_summary_rows():
    log = (
        NVPROF_SUMMARY
        + """\
==7== Profiling result:
   Start  Duration  Name
1.0000ms         -  [Range start] forward (0)
1.1000ms  10.000us  cudaLaunchKernel
2.0000ms         -  [Range end] forward (0)
"""
    )
    found = as_json("summary", text_file(log), "--range", "forward")
    assert [row["name"] for row in found["tables"]["api"]] == ["cudaLaunchKernel"]
    assert "gpu" not in found["tables"]


def test_a_copy_has_one_spelling_in_every_format():
    stats = NSYS_KERNELS.replace("other", "[CUDA memcpy Host-to-Device]")
    paths = [
        chrome_file([event("Memcpy HtoD (Pageable -> Device)", 0, 1, "gpu_memcpy")]),
        nvprof_file(),
        text_file(NVPROF_SUMMARY),
        text_file(LEGACY_CSV, "legacy.csv"),
        text_file(stats, "stats.csv"),
    ]
    copies = {name: row["calls"] for name, row in tables(*paths)["gpu"].items() if "cpy" in name}
    assert copies == {"[CUDA memcpy HtoD]": 5}


def test_a_copy_is_found_by_torchs_name_for_it_too():
    copy = event("Memcpy HtoD (Pageable -> Device)", 0, 5, "gpu_memcpy")
    path = chrome_file([copy, event("k", 9, 5, "kernel")])
    for flag, pattern in [
        ("--filter", "^Memcpy HtoD"),
        ("--filter", "memcpy"),
        ("--kernel", "Mem"),
    ]:
        assert list(tables(path, flag, pattern)["gpu"]) == ["[CUDA memcpy HtoD]"]
