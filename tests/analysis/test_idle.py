"""Idle time is blamed a block of gaps at a time, to save memory."""

import gpuprof
from builders import chrome_file, event
from gpuprof.measure import idle
from gpuprof.trace.events import Events

STEPS = 200


def make_trace():
    """The GPU idles within each step, in `train`, and between the steps, in `log`."""
    events = []
    for step in range(STEPS):
        start = 10_000 * step
        events += [
            event(f"ProfilerStep#{step}", start, 4000, "user_annotation"),
            event("train.py(10): train", start, 4000, "python_function"),
            event("cudaLaunchKernel", start + 2000, 5, "cuda_runtime", correlation=step + 1),
            event("k", start + 2010, 1000, "kernel", pid=0, tid=7, correlation=step + 1),
            event("train.py(30): log", start + 4000, 6000, "python_function"),
        ]
    return chrome_file(events)


def test_smaller_blocks_give_the_same_findings_for_about_the_same_work(monkeypatch):
    """A block that looked at every event would make the time grow with the trace's square."""
    path, read_column, sizes = make_trace(), Events.column, []

    def count_column(events, name):
        sizes.append(len(events))
        return read_column(events, name)

    def analyse(gaps_at_once):
        sizes.clear()
        monkeypatch.setattr(idle, "GAPS_AT_ONCE", gaps_at_once)
        return gpuprof.load(path).analyze().findings, sum(sizes)

    monkeypatch.setattr(Events, "column", count_column)
    (whole, least_work), (in_blocks, work) = analyse(2 * STEPS), analyse(2)
    assert (whole[0].id, whole[0].source.function) == ("between-steps", "log")
    assert in_blocks == whole
    assert work < 1.05 * least_work
