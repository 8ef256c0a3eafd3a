"""Lines from the stacks that torch.profiler records."""

import gpuprof
from builders import chrome_file, event
from support import as_json, invoke, tables

TORCH = "/env/lib/python3.9/site-packages/torch"


def python(name, ts, dur):
    return event(name, ts, dur, "python_function")


def launch(ts, link, length, tid=1, name="k"):
    return [
        event("cudaLaunchKernel", ts, 1, "cuda_runtime", tid=tid, correlation=link),
        event(name, ts + 2, length, "kernel", pid=0, tid=7, correlation=link),
    ]


def make_trace():
    """Two steps. The second waits for the GPU in `log`, and then idles in it."""
    return chrome_file(
        [
            python("train.py(1): <module>", 0, 20_000),
            event("ProfilerStep#0", 0, 10_000, "user_annotation"),
            event("ProfilerStep#1", 10_000, 10_000, "user_annotation"),
            python("model.py(7): forward", 10, 100),
            python("torch/nn/modules/module.py(9): _call_impl", 11, 90),
            python("torch/nn/modules/linear.py(5): forward", 12, 80),
            *launch(20, 1, 9000, name="first"),
            python("torch/_tensor.py(3): backward", 200, 100),
            event("autograd::engine::evaluate_function: MmBackward0", 210, 50, tid=2),
            event("cudaLaunchKernel", 220, 1, "cuda_runtime", tid=2, correlation=2),
            event("second", 9022, 2000, "kernel", pid=0, tid=7, correlation=2),
            python("train.py(30): log", 10_000, 9000),
            event("cudaStreamSynchronize", 10_010, 1015, "cuda_runtime"),
            *launch(19_500, 3, 10, name="third"),
        ]
    )


def test_a_function_has_its_own_time_and_that_of_the_libraries_it_calls():
    rows = tables(make_trace(), "--table", "lines")["lines"]
    found = {name: (r["self_ns"], r["total_ns"], r["gpu_ns"]) for name, r in rows.items()}
    assert found == {
        "train.py:1": (10_900_000, 20_000_000, 11_010_000),
        "train.py:30": (9_000_000, 9_000_000, 0),
        "model.py:7": (100_000, 100_000, 9_000_000),
    }


def test_a_selection_keeps_the_callers_that_began_before_it():
    rows = tables(make_trace(), "--table", "lines", "--step", 1)["lines"]
    assert {name: row["total_ns"] for name, row in rows.items()} == {
        "train.py:1": 10_000_000,
        "train.py:30": 9_000_000,
    }


def test_kernels_gaps_waits_and_findings_have_their_lines():
    found = gpuprof.load(make_trace()).analyze()
    assert [(k.name, k.source.name, k.source.calls) for k in found.kernels[:2]] == [
        ("first", "model.py:7", "torch.nn.modules.linear.forward"),
        ("second", "train.py:1", "torch._tensor.backward"),
    ]
    rows = (found.gaps[0], found.syncs[0], found.findings[0])
    assert [row.source.function for row in rows] == ["log"] * 3
    assert "train.py:30" in invoke("analyze", "trace.json", "--format", "csv").stdout


def test_a_backward_kernel_leads_to_its_forward_operator_and_not_to_where_the_step_began():
    def stack(*frames):
        return {"Call stack": ";".join(frames)}

    opened = stack(f"{TORCH}/autograd/profiler.py(6): __init__", "a.py(54): <module>")
    forward = stack(f"{TORCH}/nn/functional.py(3): linear", "a.py(46): <module>")
    number = {"Sequence number": 3}
    events = [
        event("ProfilerStep#0", 0, 500, **opened),
        event("aten::mm", 10, 10, **forward, **number),
        event("MmBackward", 100, 10, tid=2, **number),
        *launch(101, 1, 50, tid=2),
    ]
    assert as_json("analyze", chrome_file(events))["kernels"][0]["source"]["line"] == 46


def test_the_top_kernels_of_a_real_trace_lead_to_its_script(corpus):
    found = gpuprof.load(corpus / "pytorch/resnet50-workers4-a.json.gz").analyze()
    assert {kernel.source.name for kernel in found.kernels[:3]} == {"resnet50_profiler_api.py:46"}


def test_a_trace_without_lines_says_how_to_get_them():
    found = as_json("summary", chrome_file([event("a", 0, 1)]), "--table", "lines")
    assert "with_stack=True" in found["warnings"][-1]


def test_the_critical_path_adds_up_by_line():
    found = gpuprof.load(make_trace()).select(step=1).whatif()
    assert sum(share.ns for share in found.by_line) == found.predicted_ns
    assert found.by_line[0].name == "train.py:30 in log"
