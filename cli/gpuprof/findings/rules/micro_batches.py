from gpuprof.findings.advice import phrase
from gpuprof.findings.base import Claimant, Fault, Rule
from gpuprof.measure.claims import Claim
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.rank import Gpu
from gpuprof.measure.settings import find_passes
from gpuprof.protocol.settings import LIGHTNING, TRAINER, Settings
from gpuprof.replay.changes import Edit
from gpuprof.trace.arrays import Mask, np
from gpuprof.trace.intervals import Union
from gpuprof.trace.phases import find_loading


def _find_micro_batches(gpu: Gpu, skipped: int) -> Union:
    """In each step, the host's time from the end of so many backward passes to that of the last."""
    ends, steps = gpu.rank.index.once(find_passes), gpu.steps
    first, beyond = (
        np.searchsorted(ends, steps.column(f"host_{side}"), "right") for side in ("start", "end")
    )
    own = np.flatnonzero(beyond - first > skipped)
    start = ends[first[own] + skipped - 1] if skipped else steps.column("host_start")[own]
    return Union(start, ends[beyond[own] - 1])


def _claim(idle: IdlePieces, gpu: Gpu) -> Mask:
    """A pipeline needs its micro-batches."""
    job = gpu.rank.settings
    if (merged := job.count_mergeable()) == 1 or len(gpu.communication[1]):
        return idle.has_cause()
    needless = _find_micro_batches(gpu, (job.micro_batches or 1) // merged)
    return idle.is_overhead & idle.gaps.is_short[idle.gap] & idle.starts_in(needless)


def _advise(job: Settings, merged: int) -> str:
    count, size = (job.micro_batches or 1) // merged, job.loader and job.loader.batch_size
    batch = f"a batch of {size * merged}" if size else f"a batch {merged} times as large"
    text = f"Use {batch}, and {f'accumulate over {count}' if count > 1 else 'no accumulation'}."
    if size and job.framework in (TRAINER, LIGHTNING):
        trainer = (
            f"per_device_train_batch_size={size * merged}, gradient_accumulation_steps={count}"
        )
        text = phrase(job, text, trainer, f"accumulate_grad_batches={count}")
        text += f" Give the DataLoader `batch_size={size * merged}`." * (job.framework == LIGHTNING)
    if job.free_bytes is None:
        text += " Check first that there is memory to spare, which this capture does not show."
    return text


def _explain(gpu: Gpu, claim: Claim) -> Fault:
    job = gpu.rank.settings
    merged = job.count_mergeable()
    evidence = (
        f"Each step has {job.micro_batches} micro-batches, too small to keep the GPU busy while "
        f"the host launches the next kernel. It idled for {gpu.scale.time(claim.ns)} in those "
        "that larger ones would make needless."
    )
    # The samples are still loaded, and the GPU's work stays.
    spared = _find_micro_batches(gpu, 0) - find_loading(gpu.rank.index).unite()
    fix = "micro-batches" if job.framework in (TRAINER, LIGHTNING) else None
    return Fault(
        claim.ns,
        evidence,
        _advise(job, merged),
        fix,
        edit=Edit(spared=spared, share=1 - 1 / merged),
    )


_CLAIMS = Claimant(54, "small micro-batches", _claim)
RULE = Rule(
    "micro-batches", "larger micro-batches", claims=_CLAIMS, on_idle=_explain, is_one_setting=True
)
