"""A replay against running the changed program, on the plain machine of `machine.py`."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from builders import call, kernel, launched, make_trace, span
from gpuprof.api.profiles import Profile
from gpuprof.measure.idle import close_gaps
from gpuprof.measure.pace import Pace
from gpuprof.replay.changes import Changes
from gpuprof.replay.replayer import Replayer
from gpuprof.replay.sample import take_samples
from gpuprof.trace.arrays import np
from gpuprof.trace.index import Index
from gpuprof.trace.model import WAITS
from gpuprof.trace.steps import add_steps
from machine import MS, US, Machine, make_program

NCCL = "ncclDevKernel_AllReduce"
SYNC = ("sync_device",)


def predict(trace, **changes):
    return Profile([trace]).whatif(**changes)


def check(program, *, steps=3, recorded=True, rel=0, factors=None, without=(), **machine):
    """The replay of one run must give the step time of another, changed one."""
    before = Machine(**machine).run([program] * steps)
    trace = before.trace() if recorded else replace(before.trace(), waits=WAITS.to_frame())
    after = Machine(factors, without, **machine).run([program] * steps)
    faster = {f"^{k}$": v for k, v in (factors or {}).items()}
    answer = Profile([trace]).select(step=(0, None)).whatif(faster=faster, without=without)
    # The first step only fills the queues, unless the others are unlike the mean of all.
    first = int(not any("first step is timed too" in warning for warning in answer.warnings))
    ratio = after.measure_step(first) / before.measure_step(first)
    assert answer.predicted_ns == pytest.approx(ratio * answer.baseline_ns, abs=20, rel=rel)
    for parts in (answer.critical_path, answer.by_operator, answer.by_module):
        assert sum(part.ns for part in parts) == answer.predicted_ns
    return answer


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_replay_as_they_would_run(seed):
    without = [(), ("data",), ("syncs",), ("copies",), ("data", "copies", "syncs")][seed % 5]
    check(make_program(seed), factors={"a": [0.3, 0.9, 0.5][seed % 3]}, without=without)
    check([*make_program(seed), SYNC], factors={"a": 2 + seed % 7})


@pytest.mark.parametrize("seed", range(10))
def test_with_latencies_too(seed):
    check([*make_program(seed), SYNC], factors={"a": 3}, latency=2 * US, rel=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_a_faster_kernel_never_lengthens_a_step(seed):
    """Even where the steps differ, and the waits must be inferred."""
    trace = Machine(latency=US).run([make_program(seed + 100 * n) for n in range(3)]).trace()
    profile = Profile([replace(trace, waits=trace.waits.clear())])
    for answer in (profile.whatif(faster={"a": factor}) for factor in (1.1, 50)):
        assert answer.predicted_ns <= answer.baseline_ns
    steady = Profile([Machine().run([[*make_program(seed), SYNC]] * 3).trace()])
    times = [steady.whatif(faster={"a": factor}).predicted_ns for factor in (0.5, 1.5, 9)]
    assert times == sorted(times, reverse=True)


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["launch", "orphan", "cudaDeviceSynchronize", "cudaFree", *"sdg"]),
            *[st.integers(0, 12)] * 3,
            st.integers(1, 2),
        ),
        min_size=1,
        max_size=12,
    )
)
def test_any_events_at_all_replay_exactly(drawn):
    """Overlapping, of no length, or before their own launch."""
    events, ranges = [], {"s": ("ProfilerStep#1", "step"), "d": ("data",), "g": ("gloo:barrier",)}
    for number, (what, start, length, other, track) in enumerate(drawn):
        start, end, other = (60 * US * time for time in (start, start + length, other))
        if what in ranges:
            events.append(span(start, end, *ranges[what], tid=track))
        elif what.startswith("cuda"):
            events.append(call(start, end, what, tid=track))
        else:
            events.append(kernel(start, end, stream=track, correlation=number))
            events += [call(other, other + 9, correlation=number)] * (what == "launch")
    trace = make_trace(*events)
    index = add_steps(Index(trace))
    if samples := take_samples(index, index.steady_steps, 1000):
        assert not Replayer(samples, Pace([])).replay(Changes()).replay.moved.any()
        answer = predict(trace)
        assert sum(part.ns for part in answer.critical_path) == answer.baseline_ns
        assert all(0 <= own.predicted_ns <= answer.baseline_ns for own in answer.scenarios)


def test_a_wait_passes_through_a_stream_that_runs_nothing():
    program = [("launch", "a", 4 * MS, 7), ("record", 0, 7), ("wait", 0, 8), ("record", 1, 8)]
    program += [("think", 5 * MS), ("wait", 1, 9), ("launch", "b", MS, 9), SYNC]
    assert check(program, factors={"a": 0.5}).predicted_ns == 9 * MS


@pytest.mark.parametrize("factors", [{"a": 4}, {NCCL: 4}, {NCCL: 0.2}, {"b": 10}])
@pytest.mark.parametrize("collective_ns", [MS, 5 * MS])
def test_the_waits_of_data_parallel_training_are_inferred(factors, collective_ns):
    program = [("launch", "a", 4 * MS), ("record", 0, 7), ("wait", 0, 20)]
    program += [("launch", NCCL, collective_ns, 20), ("record", 1, 20), ("launch", "b", 3 * MS)]
    program += [("wait", 1, 7), ("launch", "c", MS), ("sync_stream", 7)]
    check(program, recorded=False, factors=factors, latency=US, rel=0.002)


def test_a_launch_that_a_full_queue_blocks_is_waiting_and_not_host_work():
    program = [("launch", "a", 200 * US)] * 700
    answer = check(program, factors={"a": 10}, depth=1024, steps=4, rel=0.01)
    assert answer.limit == "other kernels"


def test_the_main_thread_waits_for_autograd():
    backward = [("switch", 2), *[("launch", "b", MS), ("think", 2 * MS)] * 3, ("switch", 1)]
    program = [("load", 9 * MS), ("launch", "a", MS), *backward, ("launch", "c", MS), SYNC]
    assert check(program, without=("data",)).predicted_ns == pytest.approx(7 * MS, rel=0.01)


def test_a_blocked_copy_holds_up_the_calls_of_another_thread():
    down = {"kind": "memcpy", "direction": "DtoH", "target_memory": "pageable", "correlation": 50}
    events = [
        *launched(0, 0, 8 * MS),
        *(call(MS, 8 * MS + 9, "cudaMemcpyAsync", correlation=50), kernel(8 * MS, 8 * MS, **down)),
        call(2 * MS, 8 * MS + 20, "cudaMemcpyAsync", tid=2, correlation=51),
        kernel(8 * MS + 20, 9 * MS, kind="memcpy", stream=8, correlation=51),
    ]
    answer = predict(make_trace(*events), faster={"k": 2})
    assert answer.predicted_ns == 5 * MS


def test_launches_that_all_block_end_with_their_kernels():
    events = [
        event
        for n in range(3)
        for event in (
            call(n * MS, (n + 1) * MS, correlation=n),
            kernel(n * MS + 10 * US, (n + 1) * MS - 10 * US, correlation=n),
        )
    ]
    assert predict(make_trace(*events), faster={"k": 2}).predicted_ns == 3 * 510 * US


@pytest.mark.parametrize(
    ("name", "end", "expected"), [("WaitForGPU", 9, 5), ("work", 9, 9), ("work", 8, 4)]
)
def test_a_wait_without_a_call_shows_in_its_name_or_by_ending_with_the_work(name, end, expected):
    trace = make_trace(*launched(0, 0, 8 * MS), span(0, end * MS, name))
    assert predict(trace, faster={"k": 2}).predicted_ns == expected * MS


def test_a_graph_replaces_the_launches_between_two_waits_and_nothing_else():
    launches = [("launch", "a", 10 * US), ("think", 90 * US)] * 10
    trace = Machine().run([[*launches[:-1], SYNC, ("think", MS)]] * 3).trace()
    assert predict(trace, graphs=True).predicted_ns == pytest.approx(1100 * US, abs=US)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), min_size=1))
def test_the_lead_from_each_wait_closes_the_gaps_after_it(pairs):
    lead, closed = 0, []
    for waited, gap in pairs:
        closed.append(min(gap, lead + waited))
        lead += waited - closed[-1]
    assert close_gaps(*np.array(pairs).T).tolist() == closed
