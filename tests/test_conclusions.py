"""What is true of real traces, and of small ones that stand for a kind of fault."""

import pytest

import gpuprof
from support import THIRDS, share_of

MS = 1_000_000


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("corpus/pairs/vit-workers0.nsys-rep", "tf32"),
        ("corpus/pairs/vit-dali.nsys-rep", "tf32"),
        ("corpus/pairs/vit-dali-bf16.nsys-rep", "unfused"),
        ("corpus/nsys/jax-xla.nsys-rep", "tf32"),
        ("corpus/nsys/h100-2gpu-copy-bound.sqlite", "exposed-copies"),
        ("corpus/pytorch/mi300-checkpoint.json.gz", "exposed-communication"),
        ("corpus/pytorch/sglang-decode.json.gz", "host-sync"),
        ("corpus/pytorch/resnet50-workers0-a.json.gz", "data-loading"),
        ("corpus/pytorch/ddp-rank0.json.gz", "host-work"),
        ("cases/traces/backlog.json", None),
        ("cases/traces/graph-kernels-lost.json", None),
        ("cases/traces/profiler-overhead.json", "profiler-overhead"),
        ("cases/traces/pipeline-balanced", "pipeline-bubble"),
        ("cases/traces/expert-parallel", "straggler"),
        ("cases/traces/miopen.json", "layout-conversion"),
        ("cases/traces/rocm-copy-kernels.json", "exposed-copies"),
        ("cases/traces/xpu.json", "data-loading"),
        ("cases/traces/jax.json", "exposed-communication"),
    ],
)
def test_the_first_finding(corpus, nsys, name, first):
    findings = gpuprof.load(corpus.parent / name).analyze().findings
    assert (findings[0].id if findings else None) == first


@pytest.mark.parametrize(
    ("name", "total", "exposed"), [("deepseek-train", 113.44, 4.19), ("b200-eager", 2.142, 2.142)]
)
def test_communication_outside_nccl(corpus, name, total, exposed):
    (device,) = gpuprof.load(corpus / f"pytorch/{name}.json.gz").analyze().devices
    found = device.communication_ns / MS, device.exposed_comm_ns / MS
    assert found == pytest.approx((total, exposed), abs=0.005)


@THIRDS
def test_every_pytorch_traces_kernels_are_known_and_its_steps_are_what_is_analysed(corpus, part):
    for path in share_of((corpus / "pytorch").iterdir(), part):
        profile = gpuprof.load(path)
        whole = profile.analyze()
        times = {row.family: row.total_ns for row in whole.families}
        assert times.get("other", 0) <= sum(times.values()) / 10, path.name
        if (steady := [step.index for step in whole.steps if step.steady]) and whole.budget[
            0
        ].steps:
            chosen = profile.select(step=(steady[0], None)).analyze()
            lost = [{f.id: f.lost_ns for f in found.findings} for found in (whole, chosen)]
            assert lost[0] == pytest.approx(lost[1], rel=0.001), path.name


@pytest.mark.parametrize(
    ("name", "step_ms", "computing"),
    [
        ("corpus/steps/lm-no-ranges.nsys-rep", 191.9, 0.97),
        ("corpus/steps/lm-sibling-ranges.nsys-rep", 229.8, 0.89),
        ("corpus/steps/mlp-print.nsys-rep", 45.0, 0.96),
        ("corpus/steps/mlp-no-print.nsys-rep", 44.6, 0.97),
        ("corpus/steps/decode-first-call.json.gz", 3.5, 0.15),
        ("corpus/steps/switch-first-call.json.gz", 6.5, 0.78),
        ("corpus/pytorch/llama-decode-item.json.gz", 7.65, 0.88),
        ("corpus/steps/lm-eager.nsys-rep", 840, 1),
        ("corpus/steps/lm-long-set-up.nsys-rep", 217, 0.99),
        ("corpus/steps/lm-whole-graphs.nsys-rep", 781, 1),
        ("cases/traces/two-optimizers.json.gz", 16, 1),
    ],
)
def test_the_steady_step_of_a_trace_without_markers(corpus, nsys, name, step_ms, computing):
    found = gpuprof.load(corpus.parent / name).analyze()
    assert found.step_time.mean_ns / MS == pytest.approx(step_ms, rel=0.015)
    assert found.budget[0].share_of("compute") == pytest.approx(computing, abs=0.01)
    assert not {"host-work", "allocation"} & {finding.id for finding in found.findings}


def test_a_real_optimizer_of_small_kernels_leads_the_findings(corpus, nsys):
    found = gpuprof.load(corpus / "steps/lm-sibling-ranges.nsys-rep").analyze()
    assert "`optimizer`" in found.findings[0].evidence
    optimizer = next(row for row in found.phases if row.name == "optimizer")
    assert optimizer.calls == found.step_time.count


def test_a_layer_that_repeats_in_one_real_pass_is_no_step(corpus, nsys):
    assert gpuprof.load(corpus / "nsys/resnet101-infer.nsys-rep").analyze().steps == []
    assert len(gpuprof.load(corpus / "pytorch/qwen-h100.json.gz").analyze().steps) == 1


@pytest.mark.parametrize(
    ("name", "late"),
    [
        ("corpus/steps/dlrm-8-ranks.tar.gz", None),
        ("corpus/steps/rocm-4-ranks.json.gz", 3),
        ("corpus/pytorch/ddp-rank*", None),
        ("cases/traces/pipeline-balanced", None),
        ("cases/traces/expert-parallel", 1),
        ("cases/traces/ranks-merged.json", 1),
    ],
)
def test_every_command_agrees_on_who_waited(corpus, name, late):
    profile = gpuprof.load(corpus.parent / name)
    found, answer = profile.analyze(), profile.whatif()
    assert (found.straggler and found.straggler.rank) == late
    assert ("--without stragglers" in [row.change for row in answer.scenarios]) == (
        late is not None
    )
    assert (
        answer.baseline_ns
        == round(found.step_time.mean_ns)
        == round(profile.diff(profile).time.after_ns)
    )
    waited = profile.summary(tables=["collectives"])["collectives"]["wait_ns"].sum()
    if found.set_up_ns < MS:  # the table has a wait for the captures to begin too
        assert sum(rank.wait_ns or 0 for rank in found.ranks) == pytest.approx(waited, rel=0.001)


def test_a_host_that_polls_for_communication_is_not_the_limit(corpus):
    profile = gpuprof.load(corpus / "pytorch/deepseek-train.json.gz")
    assert "GPU-bound" in profile.analyze().verdict
    assert profile.whatif().limit == "matrix product kernels"


def test_a_selection_is_taken_as_given(corpus, nsys):
    profile = gpuprof.load(corpus / "pairs/cnn-workers2.nsys-rep").select(step=(2, 3))
    found = profile.analyze()
    assert profile.whatif().baseline_ns == round(sum(step.duration_ns for step in found.steps) / 2)
    assert 0 < found.findings[0].gain_ns <= found.step_time.mean_ns


def test_the_gain_of_bfloat16_is_near_the_real_one(corpus, nsys):
    (finding,) = gpuprof.load(corpus / "pairs/vit-dali.nsys-rep").analyze().findings
    assert finding.gain_ns / MS == pytest.approx(920 - 155, rel=0.1)
