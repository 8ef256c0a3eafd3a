from gpuprof.findings.advice import phrase
from gpuprof.findings.base import Claimant, Fault, Rule, measure_claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.measure.settings import find_anomaly_checks
from gpuprof.protocol.labels import ANOMALY_STACK
from gpuprof.replay.changes import Changes, Edit
from gpuprof.trace.arrays import Mask
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union
from gpuprof.trace.lines import locate_stack


def _find_its_time(index: Index) -> Union:
    stacks = index.all_spans[index.all_spans.are_named(ANOMALY_STACK)]
    return find_anomaly_checks(index).unite() | stacks.unite()


def _claim(idle: IdlePieces, gpu: Gpu) -> Mask:
    if not gpu.rank.settings.detects_anomalies:
        return idle.has_cause()
    is_its = idle.starts_in(gpu.rank.index.once(_find_its_time))
    return is_its & (idle.is_overhead | idle.has_cause(Cause.SYNC))


def _report(rank: Rank, lost: int) -> Fault:
    evidence = (
        "Autograd's anomaly detection is on. It notes the stack of every operator, and reads "
        f"every gradient back to look for NaN, which takes {rank.scale.time(lost)}."
    )
    plain = "Remove the call that turns it on, such as `torch.autograd.set_detect_anomaly(True)`."
    return Fault(
        lost,
        evidence,
        phrase(rank.settings, plain, lightning="detect_anomaly=False"),
        "anomaly-detection",
        source=locate_stack(rank.settings.anomaly_stack),
        edit=Edit(spared=rank.index.once(_find_its_time), with_work=True),
    )


def _on_gpu(gpu: Gpu) -> Fault | None:
    if not gpu.rank.settings.detects_anomalies:
        return None
    is_own = gpu.rank.index.once(_find_its_time).covers(gpu.work.launch_start)
    return _report(gpu.rank, measure_claim(gpu, _CLAIMS) + gpu.measure(gpu.work[is_own]))


def _on_host(rank: Rank) -> Fault | None:
    if not rank.settings.detects_anomalies:
        return None
    return _report(rank, rank.measure_on_host(rank.index.once(_find_its_time)))


_CLAIMS = Claimant(52, ANOMALY_STACK, _claim)
RULE = Rule(
    "anomaly-detection",
    "it off",
    Changes.removing("syncs"),
    claims=_CLAIMS,
    on_gpu=_on_gpu,
    on_host=_on_host,
    is_one_setting=True,
)
