import json
from collections import Counter
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.flop_counter import FlopCounterMode

import gpuprof
from builders import chrome_file, event, launched, make_trace, nsys_file, span
from gpuprof.roofline import peaks
from gpuprof.roofline.arguments import Arguments
from gpuprof.roofline.attention import count_attention
from gpuprof.roofline.calls import MATRIX_OPERATORS
from gpuprof.trace.model import Device
from support import as_json, error, invoke

H100 = {"id": 0, "name": "NVIDIA H100 80GB HBM3", "numSms": 132}
BF16 = "c10::BFloat16"
PEAKS = ["--peak-flops", 100, "--peak-bandwidth", 1000]


def operator(name, shapes, us, scalars=(), dtype=BF16, kernel="gemm", inside=()):
    inputs = {
        "Input Dims": shapes,
        "Input type": [dtype if shape else "Scalar" for shape in shapes],
    }
    return [f"aten::{name}", *inside], inputs | {"Concrete Inputs": list(scalars)}, us, kernel


def trace_of(*operators, gpu=H100, path="trace.json"):
    """One step, in which their kernels run back to back."""
    events, now = [], 100
    for number, (names, inputs, us, kernel) in enumerate(operators):
        start, link = 100 + number / 100, {"correlation": number + 1}
        events += [event(name, start, 0.009 - n / 1000, **inputs) for n, name in enumerate(names)]
        events.append(event("cudaLaunchKernel", start, 0.001, "cuda_runtime", **link))
        events.append(event(kernel, max(now, start), us, "kernel", pid=0, tid=7, **link))
        now += us
    events.append(event("ProfilerStep#0", 100, 2, "user_annotation"))
    return chrome_file(events, path, deviceProperties=[gpu])


def product(m=1000, k=1000, n=1000, us=40, **more):
    return operator("mm", [[m, k], [k, n]], us, **more)


def test_rows_have_their_bound_share_and_gain_and_the_rest_is_uncounted():
    path = trace_of(
        product(),
        operator("add", [[1000, 1000], [1000], []], 50, kernel="elementwise"),
        operator("relu", [[10]], 3, kernel="elementwise"),
        operator("sort", [[10]], 7, kernel="sort"),
    )
    found = as_json("roofline", path, *PEAKS)
    keys = ("name", "flops", "bytes", "bound", "percent_of_peak", "recoverable_ns")
    assert [[row[key] for key in keys] for row in found["rows"]] == [
        ["aten::add", 0, 4_002_000, "memory", pytest.approx(8.004), 45_998],
        ["aten::mm", 2e9, 6_000_000, "compute", 50, 20_000],
        ["aten::relu", 0, 40, "latency", pytest.approx(0, abs=0.01), 1000],
    ]
    assert (found["mfu"], found["uncounted_ns"]) == (0.2, 7000)
    assert found["uncounted"] == [{"name": "aten::sort", "ns": 7000}]
    assert "7.0% of 100.0 us of GPU time" in invoke("roofline", path).stdout
    assert as_json("roofline", path, "--peak-flops", 1e14, "--peak-bandwidth", 1e12) == found


def test_mfu_goes_by_each_precisions_peak_and_is_in_the_analysis():
    path = trace_of(
        product(),
        product(dtype="float", kernel="sgemm"),
        product(dtype="float", kernel="gemm_tf32"),
    )
    expected = sum(2e9 / peak for peak in (989e12, 67e12, 494.5e12)) / 120e-6
    assert as_json("analyze", path)["mfu"] == pytest.approx(expected, rel=1e-4)
    assert f"MFU {expected:.1%}" in invoke("analyze", path).stdout


def test_ranks_merge():
    paths = [trace_of(product(us=us), path=f"rank{n}.json") for n, us in enumerate([40, 60])]
    found = as_json("roofline", *paths, *PEAKS)
    assert (found["mfu"], [row["calls"] for row in found["rows"]]) == (0.4, [2])
    front_end = chrome_file([event("aten::mm", 0, 900, **product()[1])], "server.json")
    assert as_json("roofline", *paths, front_end, *PEAKS)["mfu"] == 0.4


def test_an_unknown_gpu_gets_rates_but_no_percentages():
    found = as_json("roofline", trace_of(product(), gpu={"id": 0, "name": "NVIDIA Z9"}))
    (row,) = found["rows"]
    assert (row["flops_per_s"], row["percent_of_peak"], found["mfu"]) == (50e12, None, None)
    assert "--peak-flops" in found["warnings"][0]
    (row,) = as_json("roofline", "trace.json", "--peak-flops", 100)["rows"]
    assert (row["percent_of_peak"], row["bound"]) == (50, None)


def test_a_figure_above_the_peak_is_a_doubt():
    path = trace_of(product(us=1))
    assert "above the peak" in as_json("roofline", path)["rows"][0]["doubt"]
    assert "above the peak" in invoke("roofline", path).stderr
    assert "MFU is above 100%" in invoke("analyze", path).stderr


@pytest.mark.parametrize("peak", [0, -1, "nan", "inf"])
def test_a_peak_must_be_a_positive_number(peak):
    assert (
        "above 0" in invoke("roofline", trace_of(product()), "--peak-flops", peak, status=2).stderr
    )


def test_work_in_graphs_is_uncounted_and_makes_the_mfu_a_floor():
    path = trace_of(product(us=10))
    trace = json.loads(path.read_text())
    link = {"correlation": 9}
    trace["traceEvents"] += [
        event("cudaGraphLaunch", 101, 1, "cuda_runtime", **link),
        event("gemm", 110, 90, "kernel", pid=0, tid=7, **link),
    ]
    path.write_text(json.dumps(trace))
    result = invoke("roofline", path)
    assert "CUDA graphs 90.0%" in result.stdout
    assert "at least" in result.stdout
    assert "only 10.0% of the matrix kernels' time" in result.stderr


def test_each_flop_is_in_the_innermost_operator_that_defines_it():
    scalars = ["", "", "", "0.", "0."]
    nested = operator(
        "addbmm", [[2, 4], [1, 2, 3], [1, 3, 4], [], []], 9, scalars, inside=["aten::baddbmm"]
    )
    (row,) = as_json("roofline", trace_of(nested))["rows"]
    assert (row["name"], row["flops"], row["bytes"]) == ("aten::baddbmm", 48, 2 * (6 + 12 + 8))


@pytest.mark.parametrize(
    ("name", "query", "key", "scalars", "pairs"),
    [
        ("_scaled_dot_product_flash_attention", [2, 8, 10, 4], [2, 2, 10, 4], {4: False}, 100),
        (
            "_scaled_dot_product_flash_attention_backward",
            [2, 8, 10, 4],
            [2, 8, 10, 4],
            {11: True},
            125,
        ),
        ("_scaled_dot_product_efficient_attention", [2, 8, 10, 4], [2, 8, 10, 4], {6: True}, 50),
        (
            "_scaled_dot_product_cudnn_attention_backward",
            [2, 8, 10, 4],
            [2, 8, 30, 4],
            {14: False},
            750,
        ),
        ("_efficient_attention_forward", [2, 10, 8, 4], [2, 30, 8, 4], {9: 1}, 50),
        ("_flash_attention_forward", [2, 10, 8, 4], [2, 30, 1, 4], {8: True}, 250),
        ("_flash_attention_forward", [2, 10, 8, 4], [2, 10, 8, 4], {8: True, 11: 2}, 18),
    ],
)
def test_attention(name, query, key, scalars, pairs):
    shapes = [query] * (1 + name.endswith("backward")) + [key, key]
    values = [str(scalars.get(position, "")) for position in range(20)]
    inputs = Arguments(json.dumps(shapes), None, json.dumps(values))
    assert count_attention(f"aten::{name}", inputs).flops == 2 * 2 * 8 * pairs * (4 + 4)


@pytest.mark.parametrize(
    ("name", "shapes", "scalars", "elements"),
    [
        ("add_", [[8, 4], [4], []], [], 32 + 4 + 32),
        ("clamp_min", [[8, 4], [], [8, 4]], [], 64),  # with its output among its inputs
        ("fill_", [[8, 4], []], [], 32),
        ("sum", [[8, 4], [], []], ["", "[-1]", "False"], 32 + 8),
        ("native_layer_norm", [[8, 4], [], [4], [4]], [], 64),
        ("_softmax_backward_data", [[8, 4], [8, 4], []], [], 96),
        ("gt", [[8, 4], []], [], 32 + 16),  # to booleans
    ],
)
def test_bytes(name, shapes, scalars, elements):
    (row,) = as_json("roofline", trace_of(operator(name, shapes, 5, scalars)))["rows"]
    assert row["bytes"] == 2 * elements


NAMES = [*MATRIX_OPERATORS, "aten::add", "aten::sum", "aten::cat", "aten::_foreach_mul_"]
LENGTHS = st.sampled_from([2, 2, 2, 2, 0, -1, 10**30, 1.5, None, [2]])
SCALARS = st.sampled_from(
    ["", "True", "False", "1", "0.", "nan", "[1]", "[0]", "[-9]", "[1.5]", "x"]
)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(NAMES),
            st.lists(st.lists(LENGTHS, min_size=2, max_size=4), max_size=5),
            st.lists(SCALARS, max_size=15),
        ),
        min_size=5,
        max_size=10,
    )
)
def test_any_inputs_are_counted_or_uncounted(calls):
    events = []
    for n, (name, shapes, scalars) in enumerate(calls):
        inputs = {"shapes": json.dumps(shapes), "scalars": json.dumps(scalars)}
        events += [span(10 * n, 10 * n + 5, name, "op", **inputs)]
        events += launched(10 * n + 1, 10 * n + 2, 10 * n + 9, "sgemm")
    found = (
        gpuprof.Profile([make_trace(*events)]).roofline(peak_flops=1, peak_bandwidth=1).to_dict()
    )
    assert sum(row["gpu_ns"] for row in found["rows"]) + found["uncounted_ns"] == 7 * len(calls)


def test_without_types_as_under_nsys_the_kernel_gives_the_precision():
    mm = span(0, 10, "aten::mm", "op", shapes="[[2, 3], [3, 4]]")
    trace = make_trace(mm, *launched(1, 20, 30, "ampere_bf16_s16816gemm"))
    (row,) = gpuprof.Profile([trace]).roofline().rows
    assert (row.precision, row.bytes) == ("bf16", 52)


@pytest.mark.parametrize(
    ("device", "half", "single", "bandwidth"),
    [
        (Device("NVIDIA A100-PG509-200", (8, 0), 108), 312, 19.5, 1555),
        (Device("", (9, 4), 304), 1307.4, 163.4, 5300),
        (Device("NVIDIA A10G", (8, 6), 80), None, None, None),
        (Device("NVIDIA A100-SXM4-40GB MIG 1g.5gb", (8, 0)), None, None, None),
        (Device("NVIDIA H100 NVL", (9, 0), 132, 1_785_000_000, 4_022 * 10**9), 835.5, 60, 4022),
        (Device("New", (8, 6), 10, 1_000_000, 500_000_000), None, 2.56, 500),  # in kHz and kB/s
        (Device("Old", (7, 5), 72, 1_770_000, 0xF0000000), None, None, None),
    ],
)
def test_peaks(device, half, single, bandwidth):
    found = peaks.find_peaks(device, peaks.Given())
    rates = [found.find_flop_rate("fp16"), found.find_flop_rate("fp32"), found.bytes_per_s]
    assert rates == pytest.approx(
        [half and half * 1e12, single and single * 1e12, bandwidth and bandwidth * 1e9]
    )


def test_every_row_of_peaks_has_a_source():
    table = peaks.load_table()
    assert all(row.sources and set(row.sources) <= table.sources.keys() for row in table.gpus)


def test_nsys_records_the_bandwidth():
    gpu = {"id": 0, "name": "X", "computeMajor": 8, "computeMinor": 0, "smCount": 10}
    path = nsys_file(TARGET_INFO_GPU=[gpu | {"clockRate": 10**9, "memoryBandwidth": 10**12}])
    assert as_json("roofline", path)["peaks"][0]["bytes_per_s"] == 1e12


def test_findings_name_an_unaligned_dimension_and_a_chain():
    size = [[4000, 4000]]
    chain = [operator(name, size, 30, kernel="elementwise") for name in ("neg", "exp", "relu")]
    path = trace_of(product(4096, 4096, 4097, us=1000), *chain, product(4096, 4096, 4096, us=200))
    slow, unfused = as_json("analyze", path)["findings"]
    assert (slow["id"], unfused["id"], unfused["lost_ns"]) == ("below-peak", "unfused", 90_000)
    assert "4097 is not a multiple of 8" in slow["evidence"]
    assert "neg, exp, relu" in unfused["evidence"]
    assert not as_json("analyze", trace_of(product(4096, 4096, 4096, us=200), chain[0]))["findings"]


def test_the_report_draws_the_roofline():
    invoke("report", trace_of(product(), product(m=8)), "-o", "page.html")
    page = Path("page.html").read_text()
    assert (page.count("<circle"), page.count("<polyline")) == (2, 1)
    assert "bf16 989.0 TFLOP/s" in page


def test_a_trace_without_shapes_says_how_to_get_them():
    assert "--shapes" in invoke("roofline", chrome_file([event("aten::mm", 0, 1)])).stderr
    assert "does not exist" in error("roofline", "nothing.json")


def test_flops_on_the_cpu_equal_those_of_torchs_counter():
    nn = torch.nn
    images = nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1),
        nn.ConvTranspose2d(8, 4, 2, stride=2),
        nn.Flatten(2),
    )
    rest = nn.Sequential(nn.Conv1d(4, 6, 3, dilation=2), nn.Linear(60, 5))
    grouped = nn.Conv2d(4, 4, 3, groups=2)

    def work():
        x = rest(images(torch.ones(2, 3, 8, 8)))
        x = torch.baddbmm(torch.ones(6, 6), x, x.transpose(1, 2), beta=0.0) @ x
        x.sum().backward()
        grouped(torch.ones(1, 4, 5, 5))  # going backward, torch's counter overlooks the groups

    with FlopCounterMode(display=False) as counter:
        work()
    with torch.profiler.profile(record_shapes=True) as profiler:
        work()
        query, key = (torch.ones(2, heads, 16, 8, requires_grad=True) for heads in (4, 2))
        scaled_dot_product_attention(
            query, key, key, is_causal=True, enable_gqa=True
        ).sum().backward()
    profiler.export_chrome_trace("live.json")
    flops = Counter()
    for row in as_json("roofline", "live.json")["rows"]:
        flops[row["family"] == "attention"] += row["flops"]
    assert flops[False] == counter.get_total_flops()
    assert flops[True] == 3.5 * 2 * 2 * 4 * 16 * 16 * (8 + 8) / 2


@pytest.mark.parametrize(
    ("trace", "name", "calls", "gflop", "us"),
    [
        ("qwen-h100", "aten::mm", 96, 4164.038, 6668.7),
        ("qwen-h100", "aten::addmm", 72, 1351.158, 2329.1),
        ("qwen-h100", "aten::_flash_attention_forward", 24, 245.745, 2722.7),
        ("bert-h100", "aten::_flash_attention_forward", 4, 0.163, 37.4),
    ],
)
def test_real_traces_agree_with_tracelens(corpus, trace, name, calls, gflop, us):
    rows = as_json("roofline", corpus / f"pytorch/{trace}.json.gz")["rows"]
    sums = [
        sum(row[key] for row in rows if row["name"] == name) for key in ("calls", "flops", "gpu_ns")
    ]
    assert sums == pytest.approx([calls, gflop * 1e9, us * 1e3], rel=0.002)


def test_real_traces_account_for_all_gpu_time_and_doubt_what_is_above_a_peak(corpus):
    for path in sorted((corpus / "pytorch").iterdir()):
        found = gpuprof.load(path, cache=False).roofline()
        assert sum(row.gpu_ns for row in found.rows) + found.uncounted_ns == found.gpu_ns
        is_above = any((row.percent_of_peak or 0) > 100 for row in found.rows)
        assert is_above == any("above the peak" in text for text in found.warnings), path
        assert (found.mfu or 0) < 1


def test_fusing_gains_nothing_from_repeats_and_still_reads_second_inputs():
    def gains(*names):
        calls = [operator(name, [[4000, 4000]] * 2, 30, kernel="elementwise") for name in names]
        return [found["gain_ns"] for found in as_json("analyze", trace_of(*calls))["findings"]]

    assert gains(*["add_"] * 4) == []
    assert gains("add", "mul", "add", "mul") == [
        pytest.approx(60_000, abs=50)
    ]  # five inputs and a result, of twelve


def test_a_compiled_kernel_may_work_in_place_so_its_bytes_are_a_floor():
    _, *rest = operator("", [[4000, 4000]], 40, kernel="triton_poi_fused_silu_0")
    path = trace_of((["triton_poi_fused_silu_0"], *rest))
    (row,) = as_json("roofline", path)["rows"]
    assert (row["bytes"], row["bytes_at_least"], row["percent_of_peak"] < 30) == (32e6, True, True)
    assert "%+" in invoke("roofline", path).stdout
    assert not as_json("analyze", path)["findings"]


def test_types_and_a_bias_in_the_count():
    assert not as_json("roofline", trace_of(product(dtype="c10::complex<float>")))["rows"]
    mixed = operator("add_", [[10], [10]], 5)
    mixed[1]["Input type"][1] = "float"
    assert as_json("roofline", trace_of(mixed, path="b.json"))["rows"][0]["bytes"] == 20 + 40 + 20
    shapes = json.dumps([[1, 1, 10, 4]] * 3 + [[1, 1, 10, 10]])
    inputs = Arguments(shapes, None, json.dumps([""] * 6 + ["False"]))
    assert count_attention("aten::_scaled_dot_product_efficient_attention", inputs).bytes == 260


def test_a_small_call_that_takes_long_is_not_bound_by_latency():
    path = trace_of(product(64, 64, 64, us=100))
    assert as_json("roofline", path)["rows"][0]["bound"] == "memory"
    (finding,) = as_json("analyze", path)["findings"]
    assert (finding["id"], finding["lost_ns"]) == ("below-peak", 100_000)


def rows_of(*operators, **options):
    return gpuprof.load(trace_of(*operators, **options)).roofline().rows


def test_a_grouped_weight_gradient_writes_a_matrix_for_each_group():
    (row,) = rows_of(operator("_grouped_mm", [[64, 256], [256, 32], [8]], 10))
    assert (row.flops, row.bytes) == (2 * 64 * 256 * 32, 2 * (64 * 256 + 256 * 32 + 8 * 64 * 32))


def test_fp4_packs_two_numbers_in_an_element():
    shapes = [[64, 128], [8, 128, 32], *[[]] * 6, [8]]
    product = operator("_scaled_grouped_mm_v2", shapes, 10, dtype="c10::Float4_e2m1fn_x2")
    (row,) = rows_of(product)
    assert (row.precision, row.flops) == ("fp4", 2 * 64 * 256 * 32)


def test_cublas_fp8_kernels_give_their_type():
    product = operator("mm", [[64, 64], [64, 64]], 10, dtype="", kernel="nvjet_sm90_qqtst_128x128")
    assert rows_of(product)[0].precision == "fp8"


def test_attention_in_place_costs_the_same():
    tensors, scalars = [[2, 128, 4, 64]] * 3, [*[""] * 8, "True"]
    plain = operator("_flash_attention_forward", [*tensors, *[[]] * 6], 10, scalars)
    name = "_flash_attention_forward_no_dropout_inplace"
    in_place = operator(name, [tensors[0], *tensors, *[[]] * 6], 10, ["", *scalars])
    assert [(r.flops, r.bytes) for r in rows_of(plain, in_place)] == [(16_777_216, 524_288)] * 2


@pytest.mark.parametrize(("aligned_us", "reason"), [(300, "unaligned"), (1000, None)])
def test_padding_is_advised_unless_aligned_calls_are_as_slow(aligned_us, reason):
    odd = operator("mm", [[4096, 4097], [4097, 4096]], 1000)
    rows = rows_of(odd, operator("mm", [[4096, 4096], [4096, 4096]], aligned_us))
    assert next(row.reason_id for row in rows if "4097" in row.shapes) == reason


def test_the_mfu_leaves_out_recomputation_and_the_hfu_does_not():
    inputs = {"shapes": "[[1000,1000],[1000,1000]]", "dtypes": '["c10::Half","c10::Half"]'}
    events = [span(100, 200, "autograd::engine::evaluate_function: MmBackward0", "op")]
    events.append(span(110, 130, "aten::linear", "op", sequence=5))
    for n, start in enumerate([10, 115, 150, 160]):
        events.append(span(start, start + 5, "aten::mm", "op", **inputs))
        events += launched(start + 1, 1000 + n * 10**6, 1000 + (n + 1) * 10**6, "gemm")
    found = gpuprof.Profile([make_trace(*events)]).roofline(peak_flops=4)
    assert (found.mfu, found.hfu) == pytest.approx((0.375, 0.5))


@pytest.mark.parametrize(
    ("name", "sms", "tflops"),
    [
        *[("NVIDIA H100", 132, 989), ("NVIDIA H200 NVL", 132, 835.5), ("NVIDIA H20", 78, 148)],
        *[("NVIDIA GB200", 152, 2500), ("NVIDIA L40", 142, 181), ("NVIDIA L40S", 142, 362)],
        *[("NVIDIA GH200 144G HBM3e", 132, 989), ("NVIDIA A40", 84, 149.7)],
    ],
)
def test_gpus_with_similar_names_have_their_own_peaks(name, sms, tflops):
    found = peaks.find_peaks(Device(name, sms=sms), peaks.Given())
    assert found.flops_per_s["bf16"] == pytest.approx(tflops * 1e12)
