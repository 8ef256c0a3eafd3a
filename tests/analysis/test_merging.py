import pytest
from hypothesis import given
from hypothesis import strategies as st

from builders import kernel, make_trace
from gpuprof import Profile

WORK = st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 50)), min_size=1, max_size=8)


def trace_of(work):
    return make_trace(*(kernel(0, length, name) for name, length in work))


@given(st.lists(WORK, min_size=2, max_size=4))
def test_merged_files_give_the_statistics_of_one_long_file(files):
    apart = Profile(list(map(trace_of, files))).summary()["gpu"].to_dicts()
    together = Profile([trace_of([item for work in files for item in work])]).summary()["gpu"]
    assert apart == [pytest.approx(row, abs=1e-9) for row in together.to_dicts()]


def test_past_the_bound_only_medians_are_rounded_and_a_warning_says_so(monkeypatch):
    monkeypatch.setattr("gpuprof.tables.medians.EXACT_ROWS", 2)
    lengths = [100_001, 123_456, 900_009]
    whole = Profile([trace_of([("a", n)]) for n in lengths]).summary(tables=["gpu"])
    (row,) = whole["gpu"].to_dicts()
    assert (row["median_ns"], row["total_ns"], row["max_ns"]) == (123_000, sum(lengths), 900_009)
    assert "three figures" in whole.warnings[0]
