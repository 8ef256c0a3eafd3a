"""The real step, from a journal beside a trace."""

from dataclasses import replace

import msgspec
import pytest

from builders import launched, make_trace, span
from gpuprof.api.profiles import Profile
from gpuprof.protocol.journal import PLAIN, PREFILL, PROFILED, BusyThread, Cell, Cells, Journal

MS, US = 1_000_000, 1000
FORWARD = "\n\nmodel.py(5): forward\ntrain.py(10): main"


def make_journal(usual_ms, slow=lambda _: None, steps=200, queue_share=0, stack=FORWARD, **facts):
    """`slow` gives a step's extra milliseconds and their stack."""
    cells = Cells()
    for number in range(steps):
        ns = int((usual_ms(number) if callable(usual_ms) else usual_ms) * MS)
        ms, where = slow(number) or (0, "")
        samples = {stack: ns} | ({where: ms * MS} if ms else {})
        kind, queued = PROFILED if 2 <= number < 8 else PLAIN, int(queue_share * ns)
        cells.add(Cell(number, kind, 1, ns + ms * MS, ns // 4, queued, samples))
    every = list(cells.by_key.values())
    return Journal(1, 900 * MS + sum(cell.ns for cell in every), 800 * MS, cells=every, **facts)


def make_steps(every_us, kernel_us, launches=100):
    """Each launch is in an operator that takes a fifth of the time until the next."""
    events, length = [], launches * every_us * US
    for step in range(5):
        events.append(span(step * length, (step + 1) * length, f"ProfilerStep#{step + 3}", "step"))
        for at in range(step * length, (step + 1) * length, every_us * US):
            events.append(span(at, at + every_us * US // 5, "aten::mm", "op"))
            events += launched(at, at, at + kernel_us * US, "nvjet") if kernel_us else ()
    return events


def load(journal, events=None):
    return Profile([make_trace(*(events or make_steps(100, 0)), journals=[journal])])


def find(analysis, name):
    return next(finding for finding in analysis.findings if finding.id == name)


@pytest.mark.parametrize("kernel_us", [0, 10])
def test_the_headline_the_budget_and_predictions_are_of_the_real_step(kernel_us):
    profile = load(make_journal(4), make_steps(100, kernel_us))
    found, answer = profile.analyze(), profile.whatif()
    assert found.verdict.startswith("A step takes 4.000 ms (10.00 ms while profiled).")
    assert found.step_time.unprofiled_ns == answer.baseline_ns == answer.predicted_ns == 4 * MS
    assert sum(part.ns for part in answer.critical_path) == 4 * MS
    (budget,) = found.budget
    assert sum(part.ns for part in budget.parts) == budget.total_ns == 50 * MS
    assert budget.profiler_ns == pytest.approx(30 * MS, rel=0.001)
    assert sum(finding.lost_ns for finding in found.findings) <= budget.real_ns
    assert {finding.baseline_step_ns for finding in found.findings} <= {4 * MS, None}
    assert not any("typical" in warning for warning in found.warnings)


def test_a_job_that_waits_for_the_host_only_while_profiled_is_not_launch_bound():
    events = make_steps(100, 60)
    alone = Profile([make_trace(*events)]).analyze()
    assert alone.findings[0].id == "launch-bound"
    assert "Host time is inflated" in alone.verdict
    found = load(make_journal(6.2), events).analyze()
    assert found.findings == []
    assert "GPU-bound" in found.verdict
    gain = find(load(make_journal(8), events).analyze(), "launch-bound").gain_ns
    assert gain == pytest.approx(2 * MS, rel=0.05)


@pytest.mark.parametrize(("host_ms", "after_ms"), [(2, 3), (4, 4), (6.1, 6.1)])
def test_quicker_kernels_gain_as_far_as_the_unprofiled_host_can_keep_up(host_ms, after_ms):
    journal = make_journal(6.1, quickest_host_ns=[int(host_ms * MS)])
    answer = load(journal, make_steps(100, 60)).whatif(faster={"nvjet": 2})
    assert answer.baseline_ns == pytest.approx(6.1 * MS)
    assert answer.predicted_ns == pytest.approx(after_ms * MS, rel=0.05)


@pytest.mark.parametrize(
    ("stack", "name", "cause", "line"),
    [
        ("\n\ntrain.py(22): main", "pause", None, 22),
        ("checkpoint\ntorch.save\ntrain.py(23): main", "checkpoint", "checkpoint", 23),
        (
            "\n\nmodel.py(5): forward\ntrain.py(3): validate\ntrain.py(24): main",
            "evaluation",
            "evaluation",
            24,
        ),
        ("\ntorch.DataLoader.__iter__\ntrain.py(25): main", "pause", "new epoch", 25),
        (
            "\nt\ntrain.py(10): main\n> t.py(9): log\n> t.py(7): _maybe_log_save_evaluate",
            "pause",
            "logging",
            10,
        ),
    ],
)
def test_a_rare_slow_step_leads_with_its_line_and_its_share(stack, name, cause, line):
    found = load(make_journal(10, lambda n: n % 40 == 39 and (1000, stack))).analyze()
    first, (run,) = found.findings[0], found.whole_run
    assert (first.id, first.source.line, first.lost_ns) == (name, line, 5000 * MS)
    assert first.share == pytest.approx(5000 / (5000 + 193 * 10))
    assert [(part.cause, part.steps) for part in run.pauses] == [(cause, 5)]
    assert sum(part.ns for part in run.parts) == run.total_ns
    assert found.step_time.unprofiled_ns == 10 * MS


def test_steps_that_are_slow_all_over_are_accounted_for_but_are_no_finding():
    found = load(make_journal(10, lambda n: n % 10 == 9 and (15, FORWARD))).analyze()
    assert {part.name: part.steps for part in found.whole_run[0].parts}["other slow steps"] == 20
    assert "pause" not in {finding.id for finding in found.findings}


def test_a_drift_and_untypical_steps_are_told_of():
    found = load(make_journal(lambda n: 10 + n / 10)).analyze()
    assert found.whole_run[0].drift == pytest.approx(1, abs=0.05)
    assert "drift" in str(found)
    assert found.findings[0].gain_ns <= found.findings[0].per_step_ns
    assert any("not typical" in warning for warning in found.warnings)


def test_a_wait_for_data_that_the_capture_missed_is_found():
    stack = "\ntorch.utils.data.dataloader._BaseDataLoaderIter.__next__\ntrain.py(8): main"
    events = make_steps(100, 99)
    events += [span(n * 10 * MS + 50 * US, n * 10 * MS + 60 * US, "data") for n in range(5)]
    first = load(make_journal(30, stack=stack), events).analyze().findings[0]
    assert (first.id, first.source.line) == ("data-loading", 8)
    assert first.predicted_step_ns == pytest.approx(10 * MS, rel=0.02)


@pytest.mark.parametrize(
    ("facts", "name", "words"),
    [
        ({"queue_share": 0.7}, "short-of-cpu", "waited for a core"),
        ({"throttled_ns": 1500 * MS}, "short-of-cpu", "throttled"),
        (
            {
                "contended_share": 0.9,
                "busy_thread": BusyThread("logger", 1500 * MS, "\na.py(1): f"),
            },
            "gil",
            "`logger`",
        ),
    ],
)
def test_a_thread_that_cannot_run_is_not_blamed(facts, name, words):
    finding = find(load(make_journal(10, **facts)).analyze(), name)
    assert words in finding.evidence
    assert finding.share == pytest.approx(0.7, abs=0.02)


def test_the_journal_of_another_process_is_ignored_and_a_selection_is_taken_as_given():
    assert load(replace(make_journal(4), pid=2)).analyze().step_time.unprofiled_ns is None
    journal = make_journal(4, lambda n: n % 40 == 39 and (1000, "\n\ntrain.py(22): main"))
    chosen = load(journal).select(step=(1, 3)).analyze()
    assert chosen.whole_run == []
    assert "pause" not in {finding.id for finding in chosen.findings}


def test_a_journal_does_not_grow_with_the_run():
    short, long = (make_journal(lambda n: 5 + n % 7, steps=steps) for steps in (2000, 60_000))
    assert len(msgspec.json.encode(long)) < 2 * len(msgspec.json.encode(short))
    assert sum(cell.steps for cell in long.cells) == 60_000


def test_compiling_just_after_the_first_prompt_is_start_up():
    journal = make_journal(
        4, lambda n: (3000, "compilation\n\ngen.py(7): main") if n == 1 else None
    )
    journal.cells[0].kind = PREFILL
    found = load(journal).analyze()
    assert not any(finding.of_whole_run for finding in found.findings)
    assert found.whole_run[0].parts[0].ns == 3804 * MS
