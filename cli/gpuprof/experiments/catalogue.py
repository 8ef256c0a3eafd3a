"""Each fix: which jobs it suits, which findings call for it, and how it is written down.

Its id also names the agent's module that applies it.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from gpuprof.experiments import patch
from gpuprof.experiments.patch import Change, set_arguments
from gpuprof.protocol import places, settings
from gpuprof.protocol.settings import LIGHTNING, TRAINER, Loader, Settings
from gpuprof.system.processes import cores


@dataclass(frozen=True)
class Fix:
    id: str
    suits: Callable[[Settings], object]
    write: Callable[[Settings, int], Change]  # with its number
    findings: Sequence[str] = ()  # that call for it, besides those that name it
    _: KW_ONLY
    is_always_tried: bool = False  # where it suits, since no finding shows its cost
    numbers: Callable[[Settings], Sequence[int]] = lambda _: (0,)  # to search, in order
    changes_precision: bool = False
    redraws: str = ""  # what it gives other random numbers: loading or dropout
    flag: str = ""  # of the built-in workloads


def _choose(
    job: Settings,
    plain: Change,
    trainer: dict[str, object],
    lightning: dict[str, object] | None = None,
) -> Change:
    if job.framework == TRAINER and trainer:
        return set_arguments(places.TRAINER, **trainer)
    return (
        set_arguments(places.LIGHTNING, **lightning)
        if job.framework == LIGHTNING and lightning
        else plain
    )


def _set_on_loader(job: Settings, **values: object) -> Change:
    own = {f"dataloader_{name}": value for name, value in values.items()}
    return _choose(job, set_arguments(places.LOADER, **values), own)


def _loader(job: Settings) -> Loader:
    return job.loader or Loader()


def _is_on_gpu(job: Settings) -> bool:
    return job.peak_bytes is not None


def _list_worker_counts(job: Settings) -> list[int]:
    """Waiting for storage needs no core, so there may be more workers than those."""
    now = _loader(job).workers or 0
    return [n for n in (2, 4, 8, 16, 32) if now < n <= max(8, 2 * cores(), 2 * now)]


def _write_pinning(job: Settings, _number: int) -> Change:
    pin, copy = (
        _set_on_loader(job, pin_memory=True),
        set_arguments(places.UPLOAD, non_blocking=True),
    )
    if job.framework == LIGHTNING:  # which never blocks
        return pin
    copy = _choose(job, copy, {"accelerator_config": {"non_blocking": True}})
    return copy if _loader(job).is_pinned else pin + copy


def _write_merging(job: Settings, merged: int) -> Change:
    size, count = (_loader(job).batch_size or 1) * merged, (job.micro_batches or 1) // merged
    if job.framework == TRAINER:
        return set_arguments(
            places.TRAINER, per_device_train_batch_size=size, gradient_accumulation_steps=count
        )
    return set_arguments(places.LOADER, batch_size=size) + set_arguments(
        places.LIGHTNING, accumulate_grad_batches=count
    )


def _write_fusing(job: Settings, _number: int) -> Change:
    own: dict[str, object] = {"optim": "adamw_torch_fused"} if job.optimizer == "AdamW" else {}
    return _choose(job, set_arguments(places.OPTIMIZER, fused=True), own)


def _remove(name: str, function: str) -> Fix:
    """For a call that the program makes at every step."""
    change = patch.remove_calls(function.rpartition(".")[2], f"the `{function}()` of each step")
    return Fix(
        name, lambda job: function in job.at_each_step, lambda *_: change, is_always_tried=True
    )


def _set_on_ddp(job: Settings, trainer: dict[str, object], **values: object) -> Change:
    plain = set_arguments(places.DDP, **values)
    if job.framework == LIGHTNING:
        plain = patch.by_hand(plain.text.replace("DistributedDataParallel", "DDPStrategy"))
    return _choose(job, plain, trainer)


_ALL = [
    Fix(
        "workers",
        lambda job: job.loader and _list_worker_counts(job),
        lambda job, number: _set_on_loader(job, num_workers=number),
        ["data-loading"],
        numbers=_list_worker_counts,
        redraws="loading",
    ),
    Fix(
        "prefetch",
        lambda job: _loader(job).workers,
        lambda job, number: _set_on_loader(job, prefetch_factor=number),
        numbers=lambda job: [4 * (_loader(job).prefetch or 2)],
    ),
    Fix(
        "persistent-workers",
        lambda job: (own := _loader(job)).workers and own.epochs > 1 and not own.is_persistent,
        lambda job, _: _set_on_loader(job, persistent_workers=True),
        ["data-loading"],
        redraws="loading",
    ),
    Fix(
        "pinned-memory",
        lambda job: job.loader and _is_on_gpu(job),
        _write_pinning,
        ["pageable-copies"],
    ),
    Fix("fused-optimizer", lambda job: job.can_fuse and not job.is_fused, _write_fusing),
    Fix(
        "cudnn-benchmark",
        lambda job: job.convolutions and _is_on_gpu(job) and not job.tunes_convolutions,
        lambda job, _: _choose(
            job,
            patch.insert_before_loop("torch.backends.cudnn.benchmark = True"),
            {},
            {"benchmark": True},
        ),
        is_always_tried=True,
    ),
    Fix(
        "channels-last",
        lambda job: (
            2 in job.convolutions and 3 not in job.convolutions and not job.is_channels_last
        ),
        lambda *_: patch.call_on_model("to(memory_format=torch.channels_last)"),
        is_always_tried=True,
        flag="--channels-last",
    ),
    Fix(
        "compile",
        lambda job: not job.is_compiled and job.cache != settings.DYNAMIC_CACHE,
        lambda job, _: _choose(job, patch.call_on_model("compile()"), {"torch_compile": True}),
        redraws="dropout",
        flag="--compile",
    ),
    Fix(
        "cuda-graphs",
        lambda job: job.is_compiled and _is_on_gpu(job),
        lambda job, _: _choose(
            job,
            set_arguments(places.COMPILE, mode="reduce-overhead"),
            {"torch_compile_mode": "reduce-overhead"},
        ),
    ),
    Fix(
        "anomaly-detection",
        lambda job: job.detects_anomalies,
        lambda *_: patch.remove_calls(
            "(set_)?detect_anomaly|set_anomaly_enabled", "what turns anomaly detection on"
        ).otherwise(set_arguments(places.LIGHTNING, detect_anomaly=False)),
        is_always_tried=True,
    ),
    Fix(
        "launch-blocking",
        lambda job: job.blocks_launches and _is_on_gpu(job),
        lambda *_: patch.unset_variable("CUDA_LAUNCH_BLOCKING"),
        is_always_tried=True,
    ),
    _remove("gc-collect", settings.COLLECT),
    _remove("empty-cache", settings.EMPTY_CACHE),
    Fix(
        "synchronize",
        _is_on_gpu,
        lambda *_: patch.remove_calls("synchronize", "the `torch.cuda.synchronize()` of each step"),
    ),
    Fix("gc-freeze", lambda _: True, lambda *_: patch.insert_before_loop("gc.freeze()")),
    Fix(
        "no-grad",
        lambda job: job.keeps_gradients,
        lambda *_: patch.wrap_model_call("torch.no_grad()"),
        is_always_tried=True,
    ),
    Fix(
        "no-checkpointing",
        lambda job: job.recomputes and job.has_room_for(job.recomputed_bytes),
        lambda job, _: _choose(
            job, patch.call_without_checkpoint(), {"gradient_checkpointing": False}
        ),
    ),
    Fix(
        "bucket-views",
        lambda job: job.ddp and not job.ddp.has_bucket_views,
        lambda job, _: _set_on_ddp(job, {}, gradient_as_bucket_view=True),
        is_always_tried=True,
    ),
    Fix(
        "unused-parameters",
        lambda job: job.ddp and job.ddp.finds_unused,
        lambda job, _: _set_on_ddp(
            job, {"ddp_find_unused_parameters": False}, find_unused_parameters=False
        ),
        is_always_tried=True,
    ),
    Fix(
        "no-sync",
        lambda job: job.ddp and job.ddp.reduces_micro_batches,
        lambda *_: patch.by_hand(
            "run every micro-batch but the last, forward and backward, under `with "
            "model.no_sync():`"
        ),
        is_always_tried=True,
    ),
    Fix(
        "micro-batches",
        lambda job: (
            job.framework in (TRAINER, LIGHTNING)
            and _loader(job).batch_size
            and job.count_mergeable() > 1
        ),
        _write_merging,
        is_always_tried=True,
        numbers=lambda job: [job.count_mergeable()],
        redraws="dropout",
    ),
    Fix(
        "static-cache",
        lambda job: job.uses_generate and job.cache == settings.DYNAMIC_CACHE,
        lambda *_: set_arguments(places.GENERATE, cache_implementation="static"),
    ),
    Fix(
        "kv-cache",
        lambda job: job.uses_generate and job.cache == settings.NO_CACHE,
        lambda *_: set_arguments(places.GENERATE, use_cache=True),
    ),
    Fix(
        "tf32",
        lambda job: _is_on_gpu(job) and not (job.allows_tf32 or job.autocast),
        lambda job, _: _choose(
            job,
            patch.insert_before_loop('torch.set_float32_matmul_precision("high")'),
            {"tf32": True},
        ),
        ["no-tensor-cores"],
        changes_precision=True,
    ),
    Fix(
        "bfloat16",
        lambda job: _is_on_gpu(job) and not job.autocast,
        lambda job, _: _choose(
            job,
            patch.wrap_model_call('torch.autocast("cuda", torch.bfloat16)'),
            {"bf16": True},
            {"precision": "bf16-mixed"},
        ),
        changes_precision=True,
        flag="--amp",
    ),
]
FIXES = {fix.id: fix for fix in _ALL}
