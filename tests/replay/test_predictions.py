import pytest

import gpuprof
from builders import call, kernel, launched, make_trace, span
from gpuprof.api.profiles import Profile
from gpuprof.replay import predict
from machine import MS, US, Machine

SYNC = ("sync_device",)
ITEMS = [("launch", "a", 40 * US), SYNC, ("think", 160 * US)] * 20
WORKERS = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"


def run(*steps):
    return Profile([Machine().run(steps).trace()])


def parts(rows):
    return {row.name: round(row.ns / MS, 1) for row in rows}


@pytest.mark.parametrize(
    ("workers", "expected", "limit"),
    [(1, 40, "data loading"), (2, 20, "data loading"), (8, 10, "other kernels")],
)
def test_workers_are_a_rate_beside_the_step(workers, expected, limit):
    answer = run(*[[("load", 40 * MS), ("launch", "a", 10 * MS), SYNC]] * 3).whatif(workers=workers)
    assert (answer.predicted_ns, answer.kind, answer.limit) == (expected * MS, "estimate", limit)
    assert sum(part.ns for part in answer.critical_path) == expected * MS


@pytest.mark.parametrize("name", [WORKERS, "data"])
def test_two_workers_that_cannot_keep_up_deliver_every_other_step(name):
    steps = [[("load", ms * MS, name), ("launch", "a", 10 * MS), SYNC] for ms in (0, 80) * 6]
    answer = run(*steps).whatif(workers=4)
    assert (answer.baseline_ns, answer.predicted_ns, answer.kind) == (50 * MS, 25 * MS, "bound")
    assert "had 2 workers" in answer.warnings[0]


def test_time_between_step_ranges_is_taken_for_loading_unless_a_range_names_it():
    events = []
    for n in range(3):
        start = n * 10 * MS
        events += [span(start, start + 4 * MS, f"ProfilerStep#{n}", "step")]
        events += [*launched(start, start, start + MS), span(start + 4 * MS, start + 5 * MS, "log")]
    answer = Profile([make_trace(*events)]).whatif(without="data")
    assert (answer.baseline_ns, answer.predicted_ns) == (10 * MS, 5 * MS)
    assert "between step ranges" in answer.warnings[-1]
    assert "between step ranges" in Profile([make_trace(*events)]).whatif().warnings[-1]


def test_threads_that_take_steps_in_turn_wait_for_each_other():
    events = []
    for n in range(6):
        start, tid = n * 10 * MS, 1 + n % 2
        events += [span(start, start + 50 * US, f"ProfilerStep#{n}", "step", tid=tid)]
        events += launched(start, start, start + 10 * MS - 5 * US, tid=tid)
        events += [call(start + 60 * US, start + 10 * MS - US, "cudaStreamSynchronize", tid=tid)]
    profile = Profile([make_trace(*events)])
    assert profile.whatif(faster={"k": 2}).predicted_ns == pytest.approx(5 * MS, rel=0.02)
    assert "--without data" not in [own.change for own in profile.whatif().scenarios]


def test_fewer_workers_than_the_rhythm_suggests_get_a_range():
    loads = [*[0] * 9, 200] * 4
    steps = [[("load", ms * MS, WORKERS), ("launch", "a", 10 * MS), SYNC] for ms in loads]
    answer = run(*steps).whatif(workers=2)
    assert (answer.baseline_ns, answer.predicted_ns, answer.kind) == (30 * MS, 30 * MS, "bound")
    assert "up to 150.0 ms with 2" in answer.warnings[0]


@pytest.mark.parametrize(
    ("between", "gap_us", "expected_us"),
    [
        ([], 500, 20),
        ([], 5000, 5010),
        ([span(100 * US, 400 * US, "aten::linalg_svd", "op")], 500, 510),
        ([span(100 * US, 400 * US, "garbage collection", "pause")], 500, 510),
        ([call(100 * US, 400 * US, "cuModuleLoad")], 500, 510),
    ],
)
def test_a_graph_replaces_only_the_work_of_launching(between, gap_us, expected_us):
    later = gap_us * US
    events = [*launched(0, 0, 10 * US), *between, *launched(later, later, later + 10 * US)]
    answer = Profile([make_trace(*events)]).whatif(graphs=True)
    assert answer.predicted_ns == pytest.approx(expected_us * US, abs=US)


def test_a_graph_spans_the_syncs_that_are_removed():
    answer = run(*[ITEMS] * 3).whatif(graphs=True, without="syncs")
    assert (answer.predicted_ns, answer.warnings) == (800 * US, [])


def test_one_step_gets_a_warning_and_an_absurd_factor_an_error():
    step = [("load", 30 * MS), ("launch", "a", 10 * MS)]
    assert "The first step is timed too" in run(step).whatif(faster={"a": 0.2}).warnings[0]
    with pytest.raises(gpuprof.GpuprofError, match="over 18 minutes"):
        run(*[step] * 3).whatif(faster={"a": 1e-30})
    assert "0 workers" not in run(*[step] * 3).whatif(workers=1).warnings[0]


def test_the_path_by_family_operator_and_module_with_backward_in_its_forward_module():
    gradient = "autograd::engine::evaluate_function: MmBackward0"
    events = [
        span(0, 2 * MS, "head", "module"),
        span(MS, 2 * MS, "aten::mm", "op", sequence=1),
        *launched(1500 * US, 1500 * US, 5500 * US, "gemm"),
        span(3 * MS, 4 * MS, gradient, "op", sequence=1, tid=2),
        *launched(3 * MS, 5500 * US, 8500 * US, "elementwise", tid=2),
        *launched(5 * MS, 5 * MS, 7 * MS, "hidden", stream=8),
    ]
    answer = Profile([make_trace(*events)]).whatif()
    assert (answer.per, answer.limit) == ("run", "matrix product kernels")
    assert parts(answer.critical_path) == {
        "matrix product kernels": 4,
        "elementwise kernels": 3,
        "Python": 1,
        "operators": 0.5,
    }
    assert parts(answer.by_operator) == {"aten::mm": 4.5, gradient: 3, None: 1}
    assert parts(answer.by_module) == {"head": 8.5}


def test_unexplained_delay_is_kept_and_warned_of():
    answer = Profile([make_trace(*launched(0, 6 * MS, 10 * MS))]).whatif(faster={"k": 2})
    assert (answer.predicted_ns, answer.unexplained_share) == (8 * MS, 0.75)
    assert "75% of the critical path is unexplained" in answer.warnings[0]
    assert "would take" not in str(answer)


def test_a_long_trace_gives_typical_steps_and_the_mean_of_all(monkeypatch):
    monkeypatch.setattr(predict, "MOST_EVENTS", 20)
    steps = [[("load", ms * MS), ("launch", "a", 10 * MS), SYNC] for ms in [0, 30] * 20 + [90] * 5]
    answer = run(*steps).whatif(without="data")
    assert (answer.steps, answer.replayed_steps) == (45, 5)
    assert answer.baseline_ns == pytest.approx(100 * MS / 3, abs=1)
    assert (answer.predicted_ns, answer.warnings) == (10 * MS, [])
    uneven = run(*[[("launch", "a", ms * MS), SYNC] for ms in [10, 40] * 20 + [100] * 6]).whatif()
    assert "times as long as those that were replayed" in uneven.warnings[0]


def test_a_rare_stall_that_is_not_replayed_is_still_data_loading(monkeypatch):
    monkeypatch.setattr(predict, "MOST_EVENTS", 20)
    loads = [0] * 20 + [40] + [0] * 19
    profile = run(*[[("load", ms * MS), ("launch", "a", 20 * MS), SYNC] for ms in loads])
    assert parts(profile.whatif().critical_path) == {"other kernels": 20, "data loading": 1}
    assert profile.whatif(without="data").predicted_ns == 20 * MS
    assert profile.whatif(faster={"a": 2}).predicted_ns == 11 * MS


def rank_of_two(rank, *, on_gpu, offset):
    """Rank 1 loads for 6 ms and rank 0 for 1. Both compute for 2 ms, then transfer for 2."""
    events, loading = [], (1, 6)[rank] * MS
    for n in range(4):
        start = offset + n * 10 * MS
        ready, end = start + loading, start + 10 * MS
        events += [span(start, end, f"ProfilerStep#{n}", "step"), span(start, ready, "data")]
        if on_gpu:
            events += launched(ready, ready, ready + 2 * MS)
            events += launched(ready + 1, ready + 2 * MS, end, "ncclDevKernel_AllReduce")
            events.append(call(ready + 2, end, "cudaDeviceSynchronize"))
        else:
            events.append(span(ready, ready + 2 * MS, "aten::mm", "op"))
            events.append(span(ready + 2 * MS, end, "gloo:all_reduce", tid=2))
    return make_trace(*events, rank=rank)


@pytest.mark.parametrize("on_gpu", [True, False])
def test_collectives_join_ranks_whose_clocks_differ(on_gpu):
    job = Profile([rank_of_two(rank, on_gpu=on_gpu, offset=rank * 777 * MS) for rank in (0, 1)])
    answer = job.whatif()
    work = "other kernels" if on_gpu else "operators"
    assert parts(answer.critical_path) == {"data loading": 6, work: 2, "communication": 2}
    times = {own.change: round(own.predicted_ns / MS) for own in answer.scenarios}
    changes = [f"--without {part}" for part in ("data", "stragglers", "communication")]
    assert [times[change] for change in changes] == [4, 5, 8]
    assert job.whatif(without="stragglers").unchecked == ["--without stragglers"]
    findings = {finding.id: finding.predicted_step_ns for finding in job.analyze().findings}
    assert (findings["straggler"], findings["data-loading"]) == (5 * MS, 4 * MS)


def test_a_gloo_thread_may_note_its_end_after_the_main_thread_has_gone_on():
    ops = [span(start * MS, (start + 1) * MS, "aten::mm", "op") for start in (0, 20, 23)]
    trace = make_trace(*ops, span(MS, 22 * MS, "gloo:all_reduce", tid=2))
    assert Profile([trace]).whatif(without="communication").predicted_ns == 4 * MS


def test_one_rank_alone_cannot_tell_waiting_from_transfer():
    answer = Profile([rank_of_two(0, on_gpu=True, offset=0)]).whatif(without="stragglers")
    assert answer.predicted_ns == answer.baseline_ns
    waiting, nothing = answer.warnings
    assert "Give every rank's trace" in waiting and "gains nothing" in nothing


def test_work_without_launches_gets_a_warning_or_if_it_is_all_a_refusal():
    steps = [span(n * MS, (n + 1) * MS, f"ProfilerStep#{n}", "step") for n in range(3)]
    with pytest.raises(gpuprof.GpuprofError, match="API calls"):
        Profile([make_trace(*steps, kernel(MS, 2 * MS))]).whatif(faster={"k": 2})
    answer = Profile([make_trace(kernel(MS, 2 * MS))]).whatif(faster={"k": 2})
    assert "100% of the GPU's work has no launch" in answer.warnings[0]


def test_a_finding_says_what_acting_on_it_would_gain():
    analysis = run(*[[("load", 4 * MS), ("launch", "a", 6 * MS), SYNC]] * 3).analyze()
    (finding,) = analysis.findings
    assert (finding.id, finding.predicted_step_ns) == ("data-loading", 6 * MS)
    sentence = "With no wait for data, a step would go from 10.00 ms to about 6.000 ms at best."
    assert sentence in analysis.render(width=400)


def test_findings_keep_their_caveats_and_promise_no_graph_across_syncs():
    analysis = run(*[ITEMS] * 3).analyze()
    findings = {finding.id: finding for finding in analysis.findings}
    assert findings["launch-bound"].predicted_step_ns is None
    assert "host would then set the pace" in findings["host-sync"].prediction
    assert "never checked" in findings["host-sync"].prediction


def test_each_finding_about_copies_removes_only_its_own():
    copies = [("copy", 4 * MS, "HtoD", "pageable"), ("copy", 16 * MS, "HtoD", "pinned")]
    profile = run(*[[*copies, ("launch", "a", 5 * MS), SYNC]] * 3)
    found = {own.id: round(own.predicted_step_ns / MS) for own in profile.analyze().findings}
    assert found == {"pageable-copies": 21, "exposed-copies": 9}
    assert profile.whatif(without="copies").kind == "bound"


@pytest.mark.parametrize(
    ("before", "changes", "after_ms", "error"),
    [
        ("pairs/vit-workers0.nsys-rep", {"workers": 8}, 924, 0.03),
        ("pytorch/resnet50-workers0-a.json.gz", {"workers": 4}, 135.1, 0.15),
        ("pairs/vit-dali.nsys-rep", {"faster": {".": 6.1}}, 155.3, 0.03),
        ("pairs/mlp-eager.json.gz", {"graphs": True}, 0.974, 0.05),
    ],
)
def test_real_pairs(corpus, nsys, before, changes, after_ms, error):
    answer = gpuprof.load(corpus / before).whatif(**changes)
    assert answer.predicted_ns / MS == pytest.approx(after_ms, rel=error)
    assert (answer.kind, answer.unexplained_share < 0.2) == ("estimate", True)


def test_a_finding_takes_no_credit_for_time_that_another_explains():
    """Quicker launches would also let the loading overlap the GPU's work."""
    launches = [("launch", "a", 100 * US), ("think", 120 * US)] * 100
    profile = run(*[[("load", 8 * MS), *launches]] * 4)
    first, second = profile.analyze().findings
    assert (first.id, round(first.gain_ns / MS), second.id, round(second.gain_ns / MS)) == (
        "data-loading",
        8,
        "launch-bound",
        2,
    )
    assert profile.whatif(graphs=True).predicted_ns == pytest.approx(10 * MS, rel=0.01)


def test_a_large_cost_whose_removal_gains_nothing_does_not_lead():
    talk = [("launch", "ncclDevKernel_AllReduce", 8 * MS), ("think", 9 * MS)]
    found = run(*[[*talk, ("load", 2 * MS)]] * 4).analyze().findings
    assert (found[0].id, found[-1].id) == ("data-loading", "exposed-communication")
    assert (found[-1].per_step_ns, found[-1].gain_ns) == (8 * MS, 0)
