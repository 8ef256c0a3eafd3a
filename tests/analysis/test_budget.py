"""The budget, and the findings that explain its parts."""

import pytest

from builders import call, kernel, launched, make_trace, span
from gpuprof.api.profiles import Profile
from gpuprof.trace.model import Device

MS = 1_000_000
GEMM = "nvjet_tst_128x256"
SEND = "ncclDevKernel_SendRecv"


def analyse(*events, **facts):
    return Profile([make_trace(*events, **facts)]).analyze()


def repeat(make, count=4, name="ProfilerStep#{}", kind="step", length=10):
    """Steps that start 10 ms apart. `make` gives the events of one from its start."""
    starts = [index * 10 * MS for index in range(count)]
    markers = [span(t, t + length * MS, name.format(n), kind) for n, t in enumerate(starts)]
    return [*markers, *(event for start in starts for event in make(start))]


def parts(analysis, position=0):
    budget = analysis.budget[position]
    assert sum(part.ns for part in budget.parts) == budget.total_ns
    return {part.name: part.ns / MS for part in budget.parts}


def per_step(analysis):
    return {finding.id: finding.per_step_ns / MS for finding in analysis.findings}


def compute(start, length=10):
    return launched(start, start, start + length * MS, GEMM)


def test_a_gpu_bound_job_is_told_so_and_where_the_time_goes():
    found = analyse(*repeat(compute))
    assert (parts(found), found.findings) == ({"compute": 40}, [])
    assert "GPU-bound" in found.verdict
    assert "matrix product 100%" in found.verdict


def test_one_short_kernel_in_a_long_trace_is_not_gpu_bound():
    assert "GPU-bound" not in analyse(span(0, 100 * MS, "main"), *compute(50 * MS, 1)).verdict


def test_what_precedes_the_steps_gets_one_line_and_no_finding():
    before = [*compute(-500 * MS, 1), call(-499 * MS, -MS, "cuModuleLoadData")]
    found = analyse(*before, *repeat(compute))
    assert (found.findings, found.budget[0].outside_ns) == ([], 500 * MS)
    assert found.devices[0].span_ns == 540 * MS
    assert found.set_up_ns == 500 * MS
    assert "500.0 ms, in which the GPU worked for" in str(found)


def test_selecting_every_step_changes_no_finding():
    events = repeat(lambda t: [span(t, t + 4 * MS, "data"), *compute(t + 4 * MS, 3)])
    profile = Profile([make_trace(*events)])
    whole, chosen = profile.analyze(), profile.select(step=(0, None)).analyze()
    assert per_step(whole) == {"data-loading": 4, "host-work": 3}
    assert (whole.findings, whole.budget) == (chosen.findings, chosen.budget)


def test_copies_that_no_compute_hides():
    copy = {"kind": "memcpy", "bytes": 1 << 20, "source_memory": "pinned", "direction": "HtoD"}
    found = analyse(
        *repeat(lambda t: [*launched(t, t, t + 9 * MS, **copy), *compute(t + 9 * MS, 1)])
    )
    assert per_step(found) == {"exposed-copies": 9}


def test_time_between_the_step_ranges_is_not_blamed_on_the_last_wait():
    def step(start):
        return [*compute(start, 6), call(start + 1, start + 6 * MS, "cudaDeviceSynchronize")]

    found = analyse(*repeat(step, name="step {}", kind="range", length=6))
    assert per_step(found) == {"between-steps": 4}
    assert (
        found.step_time.mean_ns == 10 * MS
    )  # the first has no pause before it, so it is not whole


def test_the_profilers_own_overhead_is_not_the_programs():
    def step(start):
        waiting = span(start, start + 8 * MS, "Activity Buffer Request", "overhead")
        return [call(start, start + 8 * MS, "cudaMalloc"), waiting, *compute(start + 8 * MS, 2)]

    assert per_step(analyse(*repeat(step))) == {"profiler-overhead": 8}


def test_idle_time_after_a_lost_launch_is_not_real():
    def step(start):
        wait = call(start + 1, start + 10 * MS, "cudaDeviceSynchronize")
        lost = [call(start, start + 1, "cudaGraphLaunch", is_lost=True), wait]
        return lost if start == 10 * MS else compute(start)

    found = analyse(*repeat(step))
    assert (parts(found), found.findings) == ({"compute": 30, "lost records": 10}, [])


def test_idle_time_with_no_recorded_cause_is_shown_as_unexplained():
    found = analyse(*repeat(lambda t: [kernel(t + 9 * MS, t + 10 * MS)]))
    assert parts(found) == {"unexplained": 36, "compute": 4}
    assert "90% is idle time that the trace does not explain" in found.verdict


def test_recording_a_graph_is_set_up():
    edges = call(MS, 2 * MS, "cudaStreamBeginCapture"), call(8 * MS, 9 * MS, "cudaStreamEndCapture")
    found = analyse(
        *compute(0, 1), *edges, span(2 * MS, 8 * MS, "aten::mm", "op"), *compute(9 * MS)
    )
    assert (found.findings, found.set_up_ns) == ([], 8 * MS)


def test_tf32_work_draws_advice_to_use_bfloat16():
    events = repeat(lambda t: launched(t, t, t + 10 * MS, "cutlass_80_tensorop_s1688gemm_64x64"))
    (known,) = analyse(*events, devices={0: Device("A100-SXM4-80GB", (8, 0))}).findings
    assert (known.id, known.per_step_ns, known.gain_ns) == ("tf32", 10 * MS, 5 * MS)
    (unknown,) = analyse(*events, devices={0: Device("Z1", (8, 0))}).findings
    assert (unknown.gain_ns, "peaks are not known" in unknown.prediction) == (None, True)


def test_a_product_that_memory_limits_gains_only_from_its_halved_bytes():
    def step(start):
        inputs = {"shapes": "[[1000000, 64], [64, 1]]", "dtypes": '["float", "float"]'}
        product = launched(start + 1, start + 1, start + 400_001, "ampere_sgemm_32x32")
        return [
            span(start, start + 2, "aten::mm", "op", **inputs),
            *product,
            call(start + 2, start + 400_001, "cudaDeviceSynchronize"),
        ]

    starts = range(0, 1_600_004, 400_001)
    steps = [span(t, t + 2, f"ProfilerStep#{t}", "step") for t in starts]
    found = analyse(
        *steps, *(e for t in starts for e in step(t)), devices={0: Device("A100-SXM4-80GB", (8, 0))}
    )
    # 130 MB fewer at 60% of 2,039 GB/s. The ratio of the two peaks would have made it 375 us.
    assert found.findings[0].gain_ns == pytest.approx(106_300, rel=0.001)


def test_on_a_cpu_what_no_phase_covers_has_a_row_and_a_finding():
    def step(start):
        return [
            span(start, start + 2 * MS, "forward"),
            span(start, start + 2 * MS, "aten::mm", "op"),
        ]

    found = analyse(*repeat(step))
    assert parts(found) == {"no phase: Python": 32, "forward": 8}
    assert per_step(found) == {"python": 8}
    assert found.steps[0].phases == {"no phase: Python": 8 * MS, "forward": 2 * MS}


def test_flops_say_how_much_of_the_matrix_work_they_cover():
    product = span(0, 5, "aten::mm", "op", shapes="[[2, 3], [3, 4]]")
    (row,) = analyse(product, *compute(1, 1), *compute(2 * MS, 3)).flops
    assert (row.flops, row.coverage) == (48, 0.25)
    (row,) = analyse(product, *compute(2 * MS, 3)).flops
    assert row.flops_per_s is None


def analyse_pipeline(compute_ms):
    def make_stage(rank, length):
        def step(start):
            middle = start + length * MS
            return [*compute(start, length), *launched(start + 1, middle, start + 10 * MS, SEND)]

        return make_trace(*repeat(step), rank=rank, source=f"my job/{rank}.json")

    return Profile([make_stage(*stage) for stage in enumerate(compute_ms)]).analyze()


def test_a_balanced_pipeline_has_a_bubble_and_no_straggler():
    assert per_step(analyse_pipeline([6, 6, 6, 6])) == {"pipeline-bubble": 4}


def test_a_slow_stage_is_named_alone_with_a_command_to_paste():
    found = analyse_pipeline([5, 5, 8, 5])
    assert (found.straggler.ranks, per_step(found)) == ([2], {"straggler": 3, "pipeline-bubble": 2})
    assert "`gpuprof diff 'my job/0.json' 'my job/2.json'`" in found.render(width=40)


def make_rank(rank, length, **facts):
    def step(start):
        waiting = launched(
            start + 1, start + length * MS, start + 10 * MS, "ncclDevKernel_AllReduce"
        )
        return [*compute(start, length), *waiting]

    return make_trace(*repeat(step), rank=rank, **facts)


def test_a_ranks_several_files_are_one_rank_and_a_front_end_is_none():
    traces = [make_rank(rank, 2 + 5 * rank, source=f"{rank}{s}") for rank in (0, 1) for s in "ab"]
    front_end = make_trace(span(0, MS, "handle"), source="server")
    found = Profile([front_end, *traces]).analyze()
    assert [(row.rank, row.steps, row.files) for row in found.ranks] == [
        (0, 8, ["0a", "0b"]),
        (1, 8, ["1a", "1b"]),
    ]
    assert (found.findings[0].lost_ns, found.findings[0].share) == (40 * MS, 0.5)
    assert found.warnings == ["Left out what has no GPU work and no rank: server."]


def test_a_rank_without_gpu_work_is_warned_of_and_has_no_finding():
    idle = make_trace(*repeat(lambda t: [span(t, t + 1, "aten::mm", "op")]), rank=1)
    found = Profile([make_trace(*repeat(compute), rank=0), idle]).analyze()
    assert found.findings == []
    assert "Rank 1 has no GPU work" in found.warnings[0]


def test_one_pause_between_steps_is_said_to_be_one():
    starts = [0, 10 * MS, 20 * MS, 630 * MS, 640 * MS]
    steps = [span(t, t + 10 * MS, f"step {n}") for n, t in enumerate(starts)]
    (finding,) = analyse(*steps, *(event for t in starts for event in compute(t))).findings
    assert "one pause of 600.0 ms" in finding.evidence
    assert "workers" not in finding.advice


def test_steps_that_miss_most_of_the_work_do_not_make_a_job_gpu_bound():
    later = [event for n in range(40) for event in compute((20 + 50 * n) * MS, 1)]
    found = analyse(*repeat(compute, count=2, name="encode", kind="range"), *later)
    assert "less than half" in found.verdict
    assert "--step-marker" not in found.warnings[0] and "outside the steps" in found.warnings[0]


@pytest.mark.parametrize(("name", "kind"), [("ProfilerStep#{}", "step"), ("step {}", "range")])
def test_steps_that_overlap_by_rounding_all_count(name, kind):
    steps = [span(n * MS, (n + 1) * MS + 1, name.format(n), kind) for n in range(10)]
    assert analyse(*steps).step_time.count == 10


def test_an_all_to_all_does_not_turn_other_sends_into_collectives():
    def step(start):
        exchange = span(start + 1, start + 3, "nccl:all_to_all")
        later = start + 5 * MS
        sends = [
            *launched(start + 2, later, later + MS, SEND),
            *launched(start + 5, later + MS, start + 10 * MS, SEND),
        ]
        return [*compute(start, 5), exchange, *sends]

    assert per_step(analyse(*repeat(step))) == {"pipeline-bubble": 4, "exposed-communication": 1}


def test_an_operators_slow_first_call_is_set_up():
    calls = [span(MS, 61 * MS, "aten::bmm", "op")]
    calls += [span((62 + n) * MS, (62 + n) * MS + 1000, "aten::bmm", "op") for n in range(5)]
    found = analyse(*calls, *compute(0, 1), *compute(61 * MS, 9))
    assert (found.findings, found.set_up_ns) == ([], 60 * MS)
    assert "100% of the time, leaving out the 86% that is set-up" in found.verdict
