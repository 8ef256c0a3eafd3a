"""Files that hold more than one rank."""

import pytest

import gpuprof
from builders import chrome_file, event, kernel, make_trace
from gpuprof import Profile
from support import as_json, tables


def test_a_process_without_a_rank_keeps_its_gpu_work():
    work = [kernel(0, 10 * pid, f"k{pid}", pid=pid, device=pid) for pid in (1, 2, 3)]
    profile = Profile([make_trace(*work, process_ranks={1: 0, 2: 1})])
    busy = {row.rank: row.busy_ns for row in profile.analyze().devices}
    assert busy == {0: 10, 1: 20, None: 30}
    assert sorted(row.name for row in profile.diff(profile).kernels) == ["k1", "k2", "k3"]


def merged_file(label):
    """Both ranks count correlation ids from 1. Rank 1 computes for longer, so rank 0 waits."""
    events = []
    for rank, (operator, length) in enumerate([("aten::mm", 2000), ("aten::addmm", 7000)]):
        host, gpu = label(rank, 100 + rank), label(rank, rank)
        for step in range(3):
            now, first, second = 10_000 * step, 2 * step + 1, 2 * step + 2
            collective = ("ncclDevKernel_AllReduce", now + 30 + length, 9000 - length, "kernel")
            events += [
                event(f"ProfilerStep#{step}", now, 10_000, "user_annotation", host),
                event(operator, now + 10, 10, pid=host),
                event("cudaLaunchKernel", now + 12, 5, "cuda_runtime", host, correlation=first),
                event("gemm", now + 30, length, "kernel", gpu, 7, device=rank, correlation=first),
                event("cudaLaunchKernel", now + 32, 5, "cuda_runtime", host, correlation=second),
                event(*collective, gpu, 7, device=rank, correlation=second),
            ]
    return chrome_file(events)


@pytest.mark.parametrize("label", ["[TP0{}] {}", "rank {}: {}"])
def test_colliding_correlation_ids_stay_with_their_rank(label):
    path = merged_file(label.format)
    launched = {name: row["gpu_ns"] for name, row in tables(path)["ops"].items()}
    assert launched == {"aten::mm": 6_000_000, "aten::addmm": 21_000_000}
    found = as_json("analyze", path)
    assert (found["straggler"]["rank"], found["straggler"]["wait_ns"]) == (1, 15_000_000)


def test_colliding_ids_without_labels_draw_a_warning():
    found = as_json("summary", merged_file(lambda _rank, pid: pid))
    assert "the same correlation ids" in found["warnings"][0]


def test_two_gpus_with_the_same_ids_go_to_two_processes():
    """The second GPU's kernels come after both processes' launches, and nearer to the second's."""
    events = []
    for pid, launch, device, start in ((100, 0, 0, 300), (200, 250, 1, 400)):
        events.append(event("cudaLaunchKernel", launch, 1, "cuda_runtime", pid, pid, correlation=1))
        events.append(event("k", start, 5, "kernel", device, 7, correlation=1))
    work = gpuprof.load(chrome_file(events)).activities
    assert sorted(work["pid"]) == [100, 200]
