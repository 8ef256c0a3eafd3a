"""How a job is set up, which decides what advice suits it. None is for what is not known."""

from __future__ import annotations

from dataclasses import dataclass, field

TRAINER, LIGHTNING, WORKLOAD = "transformers", "lightning", "workload"  # what runs the loop
NO_CACHE, DYNAMIC_CACHE, STATIC_CACHE = "none", "dynamic", "static"  # of keys and values
COLLECT, EMPTY_CACHE = "gc.collect", "torch.cuda.empty_cache"


@dataclass
class Loader:
    workers: int | None = None
    prefetch: int | None = None
    batch_size: int | None = None
    is_persistent: bool | None = None
    is_pinned: bool | None = None
    is_stream: bool | None = None  # its dataset is an IterableDataset
    epochs: int = 0  # that were seen to begin


@dataclass
class DataParallel:
    finds_unused: bool
    has_bucket_views: bool
    reduces_micro_batches: bool = False  # each of them, and not only the last


@dataclass
class Settings:
    framework: str = ""
    loader: Loader | None = None  # the one that gives the most batches
    optimizer: str = ""  # its class
    is_fused: bool = False
    can_fuse: bool = False
    micro_batches: int | None = None
    autocast: str | None = None  # a type, or empty
    allows_tf32: bool | None = None  # for matrix products
    tunes_convolutions: bool | None = None
    convolutions: list[int] = field(default_factory=list)  # their numbers of dimensions
    is_channels_last: bool = False
    is_compiled: bool = False
    recomputes: bool = False
    ddp: DataParallel | None = None
    cache: str = ""  # if it generates text
    uses_generate: bool = False  # that of transformers
    keeps_gradients: bool = False  # without ever going backward
    filters_losses: bool = False  # as the Trainer does, by reading each one
    detects_anomalies: bool = False
    anomaly_stack: str = ""  # that turned it on
    blocks_launches: bool = False
    at_each_step: dict[str, str] = field(default_factory=dict)  # calls, each with its stack
    free_cores: float | None = None  # for this rank
    peak_bytes: int | None = None  # on its GPU
    # Also on its GPU: what is left at the peak, what a step adds to reach that, and what
    # checkpointing keeps it from adding.
    free_bytes: int | None = None
    activation_bytes: int | None = None
    recomputed_bytes: int = 0

    def has_room_for(self, more_bytes: float) -> bool:
        """With some to spare, for fragmentation and for longer batches."""
        return self.free_bytes is None or 1.25 * more_bytes <= self.free_bytes

    def count_mergeable(self) -> int:
        """How many micro-batches would fit in memory as one."""
        count, each = self.micro_batches or 1, self.activation_bytes or 0
        fitting = (n for n in range(2, count + 1) if self.has_room_for((n - 1) * each))
        return max((n for n in fitting if count % n == 0), default=1)
