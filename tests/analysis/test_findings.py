import pytest
from hypothesis import given
from hypothesis import strategies as st

from builders import call, kernel, launched, make_trace, sample, span
from gpuprof.api.profiles import Profile
from gpuprof.trace.model import Device

US, MS = 1000, 1_000_000
NCCL = "ncclDevKernel_AllReduce"
IDLE_IDS = {"data-loading", "launch-bound", "host-sync", "host-work", "allocation"}


def analysed(*events, **facts):
    return analyse_ranks([make_trace(*events, **facts)])


def analyse_ranks(traces):
    return Profile(traces).analyze().to_dict()


def lost(*events, **facts):
    return {f["id"]: f["lost_ns"] for f in analysed(*events, **facts)["findings"]}


def blame(*events):
    return {row["cause"]: row["idle_ns"] for row in analysed(*events)["idle"]}


def around(*host):
    """The GPU is idle from 10 ms to 20 ms, when a launch with no delay ends the gap."""
    return [*launched(0, 0, 10 * MS), *host, *launched(20 * MS, 20 * MS, 30 * MS)]


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 9), st.sampled_from("cnm")), min_size=1)
)
def test_the_breakdown_agrees_with_brute_force(work):
    kinds = {"c": {}, "n": {"name": NCCL}, "m": {"kind": "memcpy"}}
    (device,) = analysed(*(kernel(s, s + n, **kinds[kind]) for s, n, kind in work))["devices"]
    ticks = range(min(s for s, _, _ in work), max(s + n for s, n, _ in work))
    running = [{kind for s, n, kind in work if s <= tick < s + n} for tick in ticks]
    first = [next((kind for kind in "cnm" if kind in now), "idle") for now in running]
    parts = [
        device[key] for key in ("compute_ns", "exposed_comm_ns", "exposed_memory_ns", "idle_ns")
    ]
    assert parts == [first.count(kind) for kind in ("c", "n", "m", "idle")]
    assert device["span_ns"] == sum(parts) == device["busy_ns"] + device["idle_ns"]
    both, talking = sum({"c", "n"} <= now for now in running), sum("n" in now for now in running)
    assert device.get("overlap") == (pytest.approx(both / talking) if talking else None)


HOST = {
    "data loading": lambda s, e: span(s, e, "data"),
    "allocation": lambda s, e: call(s, e, "cudaMalloc"),
    "operator dispatch": lambda s, e: span(s, e, "aten::mm", "op"),
    "named range": lambda s, e: span(s, e, "mine"),
}


@given(
    st.lists(
        st.tuples(st.integers(0, 25), st.integers(1, 9), st.sampled_from(list(HOST))), max_size=8
    )
)
def test_idle_blame_agrees_with_brute_force_and_no_time_is_claimed_twice(host):
    events = around(*(HOST[cause](s * MS, (s + n) * MS) for s, n, cause in host))
    rest = "Python" if any(cause == "operator dispatch" for *_, cause in host) else "host code"
    open_at = [{cause for s, n, cause in host if s <= tick < s + n} for tick in range(10, 20)]
    causes = [next((cause for cause in HOST if cause in now), rest) for now in open_at]
    assert blame(*events) == {cause: causes.count(cause) * MS for cause in causes}
    found = analysed(*events)
    (budget,) = found["budget"]
    assert sum(part["ns"] for part in budget["parts"]) == budget["total_ns"]
    idle = sum(row["analysed_ns"] for row in found["idle"])
    assert sum(f["lost_ns"] for f in found["findings"] if f["id"] in IDLE_IDS) <= idle


def test_after_its_launch_a_gap_is_latency_and_then_a_wait_or_unexplained():
    events = [*launched(0, 0, 10 * US), *launched(5 * US, 110 * US, 120 * US)]
    assert blame(*events) == {"launch latency": 30 * US, "unexplained": 70 * US}
    waiting = call(2 * US, 3 * US, "cudaStreamWaitEvent")
    assert blame(*events, waiting)["wait on another stream"] == 70 * US


def test_an_idle_autograd_thread_takes_the_blame_of_the_main_one():
    events = [
        *launched(0, 0, MS),
        span(MS, 5 * MS, "data"),
        *launched(5 * MS, 5 * MS, 6 * MS, tid=2),
    ]
    assert blame(*events) == {"data loading": 4 * MS}


def test_a_healthy_trace_has_no_findings():
    events = [e for i in range(50) for e in launched(i * US, MS + i * MS, 2 * MS + i * MS - 2 * US)]
    assert lost(*events) == {}


@pytest.mark.parametrize(
    ("loader", "advice"), [("SingleProcess", "main process"), ("MultiProcessing", "cannot keep up")]
)
def test_data_loading_advice_fits_the_loader(loader, advice):
    name = f"enumerate(DataLoader)#_{loader}DataLoaderIter.__next__"
    (finding,) = analysed(*around(span(10 * MS, 20 * MS, name)))["findings"]
    assert (finding["id"], finding["lost_ns"]) == ("data-loading", 10 * MS)
    assert advice in finding["advice"]


def test_a_sync_costs_no_more_than_the_host_waited():
    found = lost(*around(call(6 * MS, 10 * MS, "cudaStreamSynchronize")))
    assert found == {"host-work": 6 * MS, "host-sync": 4 * MS}


def test_many_short_gaps_are_launch_bound():
    events = [
        e for i in range(11) for e in launched(i * 20 * US, i * 20 * US, i * 20 * US + 5 * US)
    ]
    assert lost(*events) == {"launch-bound": 150 * US}


@pytest.mark.parametrize(
    ("name", "found"), [("cudaMalloc", {"allocation": 10 * MS}), ("cuModuleLoadData", {})]
)
def test_idle_in_an_api_call(name, found):
    assert lost(*around(call(10 * MS, 20 * MS, name))) == found


def test_a_slow_first_step_is_set_up_and_in_no_finding():
    events = [span(0, 30 * MS, "ProfilerStep#0", "step"), *around(span(10 * MS, 20 * MS, "data"))]
    for index, start in enumerate(range(30 * MS, 60 * MS, 10 * MS), start=1):
        step = span(start, start + MS, f"ProfilerStep#{index}", "step")
        events += [step, *launched(start, start, start + 10 * MS)]
    found = analysed(*events)
    assert (found["findings"], found["set_up_ns"], found["step_time"]["mean_ns"]) == (
        [],
        30 * MS,
        10 * MS,
    )


@pytest.mark.parametrize(
    ("memory", "size", "found"),
    [
        ("pageable", 2**20, {"pageable-copies": 5}),
        ("pinned", 2**20, {"exposed-copies": 5}),
        ("pageable", 4, {"exposed-copies": 5}),
        (None, 2**20, {"exposed-copies": 5}),
    ],
)
def test_only_large_pageable_copies_draw_advice_to_pin(memory, size, found):
    copy = {"kind": "memcpy", "bytes": size, "source_memory": memory, "target_memory": "device"}
    copy["direction"] = "HtoD"
    assert lost(kernel(0, 10, "[CUDA memcpy HtoD]", **copy), kernel(5, 20)) == found


@pytest.mark.parametrize(
    ("device", "name", "advised"),
    [
        (Device("Tesla V100", (7, 0)), "volta_sgemm_64x64_nn", True),
        (Device("Tesla T4", (7, 5)), "volta_sgemm_64x64_nn", True),
        (Device("Tesla V100", (7, 0)), "volta_dgemm_64x64_nn", False),
        (Device("Tesla V100", (7, 0)), "volta_fp16_s884gemm_nn", False),
        (Device("Tesla P100", (6, 0)), "sgemm_64x64_nn", False),
        (Device("GeForce GTX 1660", (7, 5)), "volta_sgemm_64x64_nn", False),
        (Device("AMD Instinct", (9, 0)), "sgemm", False),
    ],
)
def test_tensor_cores_are_advised_only_where_they_exist_and_would_help(device, name, advised):
    findings = analysed(kernel(0, 100, name), devices={0: device})["findings"]
    assert [(f["id"], f["lost_ns"]) for f in findings] == [("no-tensor-cores", 100)] * advised


def test_layout_conversion_and_exposed_communication_rank_by_time():
    found = lost(kernel(0, 10, "nchwToNhwcKernel"), kernel(10, 50), kernel(40, 80, NCCL))
    assert list(found.items()) == [("exposed-communication", 30), ("layout-conversion", 10)]


@pytest.mark.parametrize(
    ("name", "shapes", "scalars", "count"),
    [
        ("addmm", "[[5],[2,3],[3,5],[],[]]", None, 2 * 2 * 3 * 5),
        ("bmm", "[[7,2,3],[7,3,5]]", None, 7 * 2 * 2 * 3 * 5),
        (
            "convolution",
            "[[1,4,8,8],[6,2,3,3]]",
            '"","","","[2,2]","[1,1]","[1,1]","False"',
            2 * 96 * 18,
        ),
        ("convolution", "[[1,4,8,8],[4,6,2,2]]", '"","","","[2]","[0]","[1]","True"', 2 * 256 * 24),
        ("convolution", "[[1,4,8,8],[6,2,3,3]]", None, 0),  # without strides, it cannot be known
        (
            "convolution_backward",
            "[[1,6,4,4],[1,4,8,8],[6,2,3,3]]",
            '"","","","","","","","False","","","[False,True,True]"',
            2 * 96 * 18,
        ),
    ],
)
def test_flops(name, shapes, scalars, count):
    inputs = {"shapes": shapes, "scalars": scalars and f"[{scalars}]"}
    (row,) = analysed(span(0, 10, f"aten::{name}", "op", **inputs))["flops"]
    assert (row["flops"], row["uncounted_calls"]) == (count, int(not count))


def test_peak_memory_names_the_outer_operator():
    measure = {"memory": "total", "place": "GPU 0", "device": 0}
    levels = [sample(t, "memory", v, **measure) for t, v in ((1, 5), (12, 9), (30, 2))]
    (peak,) = analysed(span(10, 20, "aten::cat", "op"), span(11, 13, "aten::empty", "op"), *levels)[
        "memory"
    ]
    assert (peak["place"], peak["peak_bytes"], peak["operator"]) == ("GPU 0", 9, "aten::cat")


def job(*arrivals, epochs=None):
    """Each rank enters its collectives at these times, and all leave at the next hundred."""
    traces = [
        make_trace(
            *(kernel(t, t // 100 * 100 + 100, NCCL) for t in own), epoch_ns=epochs and epochs[rank]
        )
        for rank, own in enumerate(arrivals)
    ]
    return analyse_ranks(traces)


def test_the_straggler_is_the_rank_that_arrives_last():
    found = job([10, 110], [20, 130], [90, 190])
    assert (found["straggler"]["rank"], found["straggler"]["wait_ns"]) == (2, 145)
    assert [row["wait_ns"] for row in found["ranks"]] == [160, 130, 0]
    assert {f["id"]: f["lost_ns"] for f in found["findings"]} == {
        "straggler": 145,
        "exposed-communication": 20,
    }


def test_several_late_ranks_are_named_together():
    late = job([10, 110], [10, 110], [90, 191], [91, 190])["straggler"]
    assert (late["ranks"], late["wait_ns"]) == ([2, 3], 162)


def test_ranks_whose_collectives_end_apart_are_in_different_groups():
    traces = [make_trace(kernel(0, end, NCCL), epoch_ns=5) for end in (90, 90, 10, 10)]
    assert analyse_ranks(traces)["straggler"] is None


def test_gaps_between_queued_kernels_are_not_the_fault_of_a_final_sync():
    events = [
        e for i in range(20) for e in launched(i, 10 * US * (i + 1), 10 * US * (i + 1) + 5 * US)
    ]
    assert list(lost(*events, call(100, 210 * US, "cudaDeviceSynchronize"))) == ["launch-bound"]


def test_a_gpu_that_is_hardly_used_is_not_starved():
    side_work = [*launched(1, 1, 2, device=1), *launched(9 * MS, 9 * MS, 9 * MS + 1, device=1)]
    assert lost(*launched(0, 0, 10 * MS), *side_work) == {}


def test_a_slow_free_in_every_step_is_not_start_up():
    events = []
    for index, start in enumerate(range(0, 2000 * MS, 400 * MS)):
        events += [span(start, start + 400 * MS, f"ProfilerStep#{index}", "step")]
        events += [*launched(start, start, start + 100 * MS)]
        events += [call(start + 100 * MS, start + 400 * MS, "cudaFree")]
    assert list(lost(*events)) == ["allocation"]


def test_ranks_that_take_turns_or_separate_runs_have_no_straggler():
    assert job([10, 190], [90, 110])["straggler"] is None
    assert job([10], [90], epochs=[10**18, 2 * 10**18])["straggler"] is None


def test_captures_of_different_stretches_are_matched_by_the_clock():
    assert job([10, 110, 210], [190, 290], epochs=[5, 5])["straggler"]["wait_ns"] == 160


def test_equal_counts_of_different_collectives_are_matched_by_the_clock():
    early, late = [10 * MS, 110 * MS, 210 * MS], [190 * MS, 290 * MS, 390 * MS]
    traces = [
        make_trace(*(kernel(t, (t // (100 * MS) + 1) * 100 * MS, NCCL) for t in own), epoch_ns=5)
        for own in (early, late)
    ]
    found = analyse_ranks(traces)
    assert (found["straggler"]["rank"], found["straggler"]["wait_ns"]) == (1, 160 * MS)


def test_a_sync_is_charged_with_every_gap_that_running_ahead_would_have_hidden():
    events = [*launched(0, 0, 200 * US), call(100 * US, 200 * US, "cudaStreamSynchronize")]
    for start in range(220 * US, 420 * US, 25 * US):
        events += launched(start, start, start + 5 * US)
    assert lost(*events) == {"host-sync": 100 * US, "launch-bound": 60 * US}


def test_a_program_of_graphs_is_not_told_to_use_them():
    events = []
    for link, start in enumerate(range(0, 200 * US, 20 * US), start=1):
        events += [call(start, start + 1, "cudaGraphLaunch", correlation=link)]
        events += [kernel(start + 1, start + 5 * US, correlation=link)]
    (finding,) = analysed(*events)["findings"]
    assert finding["advice"].startswith("It already runs as CUDA graphs")
