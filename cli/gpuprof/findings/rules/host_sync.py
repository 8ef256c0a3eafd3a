from gpuprof.findings.advice import Advice, advise_pinning
from gpuprof.findings.base import Claimant, Fault, Rule, describe_places
from gpuprof.measure.claims import Claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.rank import Gpu
from gpuprof.replay.changes import Changes
from gpuprof.sections.host import find_waits
from gpuprof.trace.arrays import Mask, np
from gpuprof.trace.events import Events
from gpuprof.trace.lines import Source


def _claim(idle: IdlePieces, _gpu: Gpu) -> Mask:
    would_go: Mask = idle.pieces.end <= idle.gaps.without_syncs[0][idle.gap]
    return idle.has_cause(Cause.SYNC) | idle.is_overhead & would_go


def _explain(gpu: Gpu, claim: Claim) -> Fault:
    evidence = (
        f"The host waited for the GPU in {describe_places(claim.waits)}, which emptied its queue. "
        f"The GPU then idled for {gpu.scale.time(claim.ns)}, in "
        f"{gpu.scale.count(claim.gaps, 'gap')}, while the host was in "
        f"{describe_places(claim.places)}."
    )
    waits = find_waits(gpu.rank)
    source = gpu.rank.lines.locate(waits)  # it is mended where it waits
    return Fault(claim.ns, evidence, *_advise(gpu, waits, source), estimate=True, source=source)


def _advise(gpu: Gpu, waits: Events, source: Source | None) -> Advice:
    """By what most of the waits are for. torch waits for a copy in the call after the copy's."""
    index, job, work = gpu.rank.index, gpu.rank.settings, gpu.work
    if not index.uses_torch:
        return Advice(
            "Queue the next work before waiting, and wait only where the host needs a result."
        )
    if job.filters_losses and source and "transformers/trainer.py" in (source.framework or ""):
        return Advice(
            "Set `logging_nan_inf_filter=False` in TrainingArguments, so that it does not read "
            "every loss."
        )
    if _is_most(waits, waits.matches("DeviceSynchronize")):
        return Advice(
            "Remove the `torch.cuda.synchronize()`, unless it is there to time something.",
            "synchronize",
        )
    uploads = work.launch[work.has_text("direction", "HtoD")]
    if _is_most(waits, np.isin(waits.rows, uploads) | np.isin(waits.rows - 1, uploads)):
        return advise_pinning(job)
    if index.is_training:
        return Advice(
            "Keep results on the GPU, as in `total += loss.detach()`, and read them only every so "
            "many steps: `.item()`, `.cpu()`, `print` and `if` on a GPU tensor all wait."
        )
    return Advice(
        "Keep results on the GPU, and read them together after the loop: `.item()`, `.tolist()`, "
        "`.cpu()` and `if` on a GPU tensor all wait."
    )


def _is_most(waits: Events, which: Mask) -> bool:
    return bool(2 * waits.length[which].sum() > waits.length.sum())


_CLAIMS = Claimant(60, "after synchronising", _claim)
RULE = Rule(
    "host-sync", "no synchronisation", Changes.removing("syncs"), claims=_CLAIMS, on_idle=_explain
)
