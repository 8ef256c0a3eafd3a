"""Advice that several rules give: one change that suits the job, in its framework's own terms."""

from typing import NamedTuple

from gpuprof.measure.rank import Gpu, Rank
from gpuprof.protocol.settings import LIGHTNING, TRAINER, WORKLOAD, Settings

_TRITON = (7, 0)  # the oldest GPUs that torch.compile writes kernels for


class Advice(NamedTuple):
    text: str
    fix: str | None = None


def phrase(
    job: Settings, plain: str, trainer: str = "", lightning: str = "", flag: str = ""
) -> str:
    """`trainer` and `lightning` are their arguments for it, and `flag` is a built-in workload's."""
    own = {
        TRAINER: trainer and f"Set `{trainer}` in TrainingArguments.",
        LIGHTNING: lightning and f"Set `{lightning}` in Lightning's Trainer.",
        WORKLOAD: flag and f"Add `{flag}`.",
    }
    return own.get(job.framework) or plain


def advise_compiling(rank: Rank, otherwise: str) -> Advice:
    """`otherwise` is for a job that is compiled already, or cannot be."""
    job = rank.settings
    is_too_old = any((gpu.known.capability or _TRITON) < _TRITON for gpu in rank.gpus if gpu.known)
    if job.is_compiled or is_too_old or not rank.index.uses_torch:
        return Advice(otherwise)
    # Unlike `model = torch.compile(model)`, this leaves the keys of checkpoints as they are.
    plain = "Call `model.compile()` before the loop."
    if job.framework == LIGHTNING:
        plain = "Give `torch.compile(model)` to `trainer.fit`."
    return Advice(phrase(job, plain, "torch_compile=True", flag="--compile"), "compile")


def advise_fusing_update(job: Settings) -> Advice:
    # Lightning refuses to clip gradients that a fused optimizer would unscale.
    is_refused = job.framework == LIGHTNING and job.autocast == "float16"
    if job.can_fuse and not is_refused:
        plain = f"Give {job.optimizer} `fused=True`, to update all the weights in a few kernels."
        trainer = 'optim="adamw_torch_fused"' if job.optimizer == "AdamW" else ""
        return Advice(phrase(job, plain, trainer), "fused-optimizer")
    return Advice(
        "Update all the weights in a few kernels: write the step with torch's `_foreach` "
        "operators, or use an optimizer that takes `fused=True`, as torch's Adam, AdamW and SGD do."
    )


def advise_16_bits(gpu: Gpu) -> Advice:
    job, index = gpu.rank.settings, gpu.rank.index
    has_bfloat16 = not (gpu.known and gpu.known.capability) or gpu.known.capability >= (8, 0)
    kind = "bfloat16" if has_bfloat16 else "float16"
    if job.autocast:
        return Advice(
            f"Autocast is on, but not for this work. Move it inside, or cast it to {job.autocast}."
        )
    if not index.uses_torch and job.autocast is None:
        return Advice(f"Use mixed precision, in {kind}.")
    plain = f'Run the forward pass under `torch.autocast("cuda", torch.{kind})`'
    if has_bfloat16:
        return Advice(
            phrase(job, f"{plain}.", "bf16=True", 'precision="bf16-mixed"', "--amp"), "bfloat16"
        )
    plain += ", and scale the loss with a `torch.amp.GradScaler`." if index.is_training else "."
    return Advice(phrase(job, plain, "fp16=True", 'precision="16-mixed"', "--amp"))


def advise_channels_last(job: Settings) -> Advice:
    dimensions = [n for n in job.convolutions if n > 1]
    views = "Any `.view` of a convolution's output must then be a `.reshape`."
    if job.is_channels_last:
        return Advice(
            "The weights are channels-last, so remove what converts the activations back, such as "
            "`.contiguous()`."
        )
    if job.convolutions and not dimensions:
        return Advice(
            "1-D convolutions have no channels-last form. Write them as 2-D ones of height 1, "
            "which do."
        )
    if dimensions == [2]:
        plain = f"Call `model.to(memory_format=torch.channels_last)`. {views}"
        return Advice(phrase(job, plain, flag="--channels-last"), "channels-last")
    if dimensions == [3]:
        return Advice(f"Call `model.to(memory_format=torch.channels_last_3d)`. {views}")
    return Advice(
        "Give each Conv2d `.to(memory_format=torch.channels_last)`, and each Conv3d "
        f"`channels_last_3d`. {views}"
    )


def advise_pinning(job: Settings) -> Advice:
    """Only for copies to the GPU, which are safe without a wait. Pinning a tensor just before its
    copy is slower than the plain copy."""
    if job.loader and not job.loader.is_pinned:
        plain = "Give the DataLoader `pin_memory=True`"
        plain += (
            "."
            if job.framework == LIGHTNING
            else ", and copy its batches to the GPU with `non_blocking=True`."
        )
        return Advice(phrase(job, plain, "dataloader_pin_memory=True"), "pinned-memory")
    if job.loader:
        plain = (
            "Copy to the GPU with `non_blocking=True`, and make any tensor that is not the "
            "DataLoader's on the GPU."
        )
        return Advice(
            phrase(job, plain, 'accelerator_config={"non_blocking": True}'), "pinned-memory"
        )
    return Advice(
        "Make the tensor on the GPU, or pin it once before the loop. Then copy it to the GPU with "
        "`non_blocking=True`."
    )
