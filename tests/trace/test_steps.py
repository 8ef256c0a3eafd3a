import pytest

from builders import call, kernel, launched, make_trace, span
from gpuprof.api.profiles import Profile


def analyse(*events):
    return Profile([make_trace(*events)]).analyze()


def durations(*events):
    return [step.duration_ns for step in analyse(*events).steps]


def test_work_queued_before_the_capture_belongs_to_no_step():
    events = [kernel(0, 30)]
    for n in range(4):
        events += [
            span(n, n + 1, f"ProfilerStep#{n}", "step"),
            *launched(n, 30 + n * 10, 40 + n * 10),
        ]
    assert durations(*events) == [10] * 4


def test_concurrent_requests_keep_their_own_durations():
    events = [
        span(n * 10 + tid, n * 10 + tid + 9, "request", tid=tid) for n in (0, 1) for tid in (1, 2)
    ]
    assert durations(*events) == [9] * 4


def test_optimizer_ranges_end_steps():
    events = []
    for start in range(0, 40, 10):
        update = span(start + 8, start + 10, "Optimizer.step#SGD.step")
        events += [span(start, start + 8, "aten::mm", "op"), update]
    assert durations(*events) == [10] * 4


def test_a_numbered_range_around_little_of_the_work_is_no_step():
    layers = [span(n * 10, n * 10 + 5, f"layer {n}") for n in (0, 1)]
    assert (
        durations(*layers, *launched(0, 0, 1), *launched(10, 10, 11), *launched(20, 20, 99)) == []
    )


def serve(*steps):
    events, now = [], 0
    for name, length in steps:
        events += [span(now, now + length, name), *launched(now, now, now + length)]
        now += length
    return analyse(*events)


def test_prefill_is_apart_from_decode_and_is_not_warm_up():
    decode = [(f"execute_context_0(0)_generation_{n}({n})", 10) for n in (1, 2, 3, 4)]
    found = serve(("execute_context_1(512)_generation_0(0)", 80), *decode)
    assert [step.kind for step in found.steps] == ["prefill", *["decode"] * 4]
    stages = [(stage.kind, stage.mean_ns, stage.per_token_ns) for stage in found.inference]
    assert stages == [("prefill", 80, None), ("decode", 10, 10)]
    assert (found.findings, found.warnings, found.step_time.outliers) == ([], [], [])
    assert "24 ns on average" in str(found) and "median 10 ns" in str(found)


def test_a_capture_that_skipped_prefill_says_so():
    assert "skipped prefill" in serve(*[("step[DECODE bs=8]", 10)] * 3).warnings[0]


US, MS = 1000, 1_000_000
LAYER = ["norm", "qkv", "attention", "mlp"]
PASS = ["embedding", *LAYER * 6, "head", "loss"]


def launch_all(*passes, start=0, gap=0):
    """A kernel of 1 ms for each name, with a pause before each pass."""
    events, now = [], start
    for names in passes:
        now += gap
        for name in names:
            events += launched(now, now, now := now + MS, name)
    return events


def test_steps_are_found_from_what_repeats_and_a_layer_is_not_one():
    assert durations(*launch_all(*[PASS] * 5)) == [27 * MS] * 5
    assert durations(*launch_all(PASS)) == []


def test_passes_in_which_no_kernel_runs_only_once():
    names = [*["in"] * 2, *LAYER * 6, *["out"] * 2]
    assert durations(*launch_all(*[names] * 5)) == [28 * MS] * 5


def test_decoding_has_steps_although_its_kernels_change():
    tokens = [["embed", *["norm", f"gemv_{n // 2}", "mlp"] * 3, "head", "argmax"] for n in range(8)]
    assert analyse(*launch_all(*tokens)).step_time.mean_ns == 12 * MS


def test_a_range_around_a_part_of_each_step_is_not_the_step():
    parts = [span((27 * n + 10) * MS, (27 * n + 27) * MS - 1, "optimizer") for n in range(5)]
    assert analyse(*launch_all(*[PASS] * 5), *parts).step_time.mean_ns == 27 * MS


def test_two_optimizers_that_take_turns_make_one_step():
    ends = [(8 * n + at) * MS for n in range(6) for at in (4, 8)]
    updates = [
        span(end - (1 + n % 2) * MS, end - 1, "Optimizer.step#Adam.step")
        for n, end in enumerate(ends)
    ]
    events = launch_all(*[["g1", "g2", "g3", "adam", "d1", "d2", "adam", "adam"]] * 6)
    assert analyse(*events, *updates).step_time.mean_ns == 8 * MS


def test_uploading_weights_and_a_slow_first_pass_are_set_up():
    copy = {"kind": "memcpy", "direction": "HtoD", "source_memory": "pageable", "bytes": 1 << 30}
    upload = [*launched(0, 0, 900 * MS, **copy), call(900 * MS, 990 * MS, "cudaMalloc")]
    first = [*launch_all(PASS[:3], start=1000 * MS), *launch_all(PASS[3:], start=1500 * MS)]
    found = analyse(*upload, *first, *launch_all(*[PASS] * 5, start=1524 * MS))
    assert (found.findings, found.set_up_ns, found.step_time.mean_ns) == ([], 1524 * MS, 27 * MS)
    assert "100% of the time" in found.verdict


def test_the_time_before_the_first_gpu_record_is_not_idle():
    events = [span(0, 5 * MS, "ProfilerStep#0", "step")]
    events += [e for n in range(5) for e in launched(n * MS, (400 + n) * MS, (401 + n) * MS)]
    found = analyse(*events)
    assert (found.findings, found.step_time.mean_ns) == ([], 5 * MS)


def test_whole_graphs_are_work_of_an_unknown_family():
    graphs = [
        e
        for n in range(5)
        for e in launched(n, 25 * n * MS + 9, 25 * (n + 1) * MS + 9, "graph", kind="graph")
    ]
    eager, graphed = Profile([make_trace(*launch_all(*[PASS] * 5))]), Profile([make_trace(*graphs)])
    assert "recorded whole" in graphed.analyze().verdict
    change = eager.diff(graphed)
    assert (change.kernels, change.families, change.kernel_time.after_ns) == ([], [], 25 * MS)
    assert "recorded whole" in change.warnings[0]


def test_a_rank_whose_capture_began_late_is_no_straggler():
    def make_rank(rank, start):
        events = [
            span(start, 20 * MS, "ProfilerStep#0", "step"),
            *launched(start, start, start + 3 * MS),
        ]
        events += launched(start + 1, start + 3 * MS, 12 * MS, "ncclDevKernel_AllReduce")
        return make_trace(*events, *launched(start + 2, 12 * MS, 20 * MS), rank=rank, epoch_ns=5)

    job = Profile([make_rank(0, 0), make_rank(1, 8 * MS)])
    found = job.analyze()
    assert (found.straggler, found.set_up_ns, found.step_time.mean_ns) == (None, 8 * MS, 12 * MS)
    assert job.whatif(faster={"^k": 2}).baseline_ns == 12 * MS


UPDATE = ["multi_tensor_apply_kernel"] * 2
FORWARD = ["embedding", *["gemm", "layer_norm", "gelu"] * 4, "softmax"]
TRAINING = [*FORWARD, *["gemm", "gemm", "gelu"] * 4, *UPDATE]


def test_a_wait_in_every_tenth_step_does_not_make_ten_steps_one():
    events = launch_all(*[TRAINING] * 45, gap=MS)
    step = (len(TRAINING) + 1) * MS
    for end in range(10 * step, 45 * step, 10 * step):
        events += [call(end - MS + n, end - MS + n + 1, "cudaStreamSynchronize") for n in (1, 3)]
    assert analyse(*events).step_time.mean_ns == pytest.approx(step, rel=0.001)


def test_evaluation_and_micro_batches_end_no_step():
    events = launch_all(*([TRAINING] * 10 + [FORWARD] * 8) * 3, *[TRAINING] * 10, gap=MS)
    starts = [row["start"] for _, row in events if row["name"] == "embedding"]
    found = analyse(*events, *(call(at - 9, at - 8, "cudaStreamSynchronize") for at in starts))
    assert len(found.steps) in (39, 40)
    assert found.step_time.median_ns == (len(TRAINING) + 1) * MS
    micro_batches = [TRAINING[: -len(UPDATE)]] * 3 + [TRAINING]
    assert analyse(*launch_all(*micro_batches * 2, gap=MS)).steps == []


def test_a_long_evaluation_after_training_is_told_of_and_is_in_no_step():
    training = launch_all(*[TRAINING] * 20, gap=MS)
    found = analyse(*training, *launch_all(*[FORWARD] * 15, start=580 * MS, gap=50 * MS))
    assert found.step_time.max_ns == (len(TRAINING) + 1) * MS
    assert found.budget[0].after_busy_ns == 15 * len(FORWARD) * MS
    assert any("such as evaluation" in warning for warning in found.warnings)


def test_a_loop_without_waits_has_steps_although_a_product_ran_before_it():
    assert len(analyse(*launch_all(["gemm"], *[FORWARD] * 10)).steps) == 10


@pytest.mark.parametrize(
    ("name", "slow", "steady"),
    [("data", 4, 10), ("data", 1, 9), ("save_checkpoint", 1, 10), ("warm up", 4, 6)],
)
def test_slow_first_steps_are_not_set_up_if_their_cause_recurs(name, slow, steady):
    events, now = [], 0
    for number in range(10):
        pause = 50 * MS * (number < slow) + 1
        events += [span(now, now + pause + MS, f"ProfilerStep#{number}", "step")]
        events += [
            span(now, now + pause, name),
            *launched(now + pause, now + pause, now + pause + MS),
        ]
        now += pause + MS
    assert analyse(*events).step_time.count == steady


@pytest.mark.parametrize(("grid_varies", "steady"), [(True, 8), (False, 5)])
def test_long_first_batches_are_steady_but_cold_kernels_are_not(grid_varies, steady):
    events, now = [], 0
    for number, ms in enumerate([19, 16, 15, 10, 10, 10, 10, 10]):
        events += [span(now, now + ms * MS, f"ProfilerStep#{number}", "step")]
        events += launched(now, now, now := now + ms * MS, grid_x=ms if grid_varies else 10)
    assert analyse(*events).step_time.count == steady


def test_an_optimizer_of_small_kernels_is_a_finding_without_shapes():
    small = [f"at::native::vectorized_elementwise_kernel<{n}>" for n in range(8)]
    events = launch_all(*[[*FORWARD[:5], *small]] * 6)
    events += [span((13 * n + 5) * MS, (13 * n + 12) * MS + 500, "optimizer") for n in range(6)]
    found = analyse(*events)
    assert [(row.name, row.calls) for row in found.phases] == [("optimizer", found.step_time.count)]
    assert (found.findings[0].id, found.findings[0].per_step_ns) == ("unfused-optimizer", 8 * MS)
    assert "fused=True" in found.findings[0].advice
