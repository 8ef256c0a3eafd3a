"""The facts beside a trace's events."""

from collections import Counter
from typing import Any

import msgspec

from gpuprof.protocol import kineto
from gpuprof.system import lenient
from gpuprof.system.lenient import Count, Integer
from gpuprof.trace.model import Device, Notice


class _Device(msgspec.Struct, rename="camel"):
    id: Count | None = None
    name: str = ""
    compute_major: Count | None = None
    compute_minor: Count | None = None
    num_sms: Count | None = None


class _Job(msgspec.Struct):
    rank: Integer | None = None  # -1 outside a job
    world_size: Integer | None = None


class Metadata(msgspec.Struct, rename="camel"):
    base_time_nanoseconds: Count | None = None
    device_properties: list[dict[str, Any]] = []
    distributed_info: _Job = msgspec.field(default_factory=_Job)
    host: str | None = msgspec.field(default=None, name="host_name")
    gpuprof_format: Count | None = None
    gpuprof_profiler: str | None = None
    gpuprof_cpu_capture: bool = False
    gpuprof_ranks: dict[Count, Count] = {}
    warnings: list[str] = msgspec.field(default=[], name="WARNING")
    errors: list[str] = msgspec.field(default=[], name="ERROR")

    @property
    def rank(self) -> int | None:
        rank = self.distributed_info.rank
        return rank if rank is not None and rank >= 0 else None

    def list_devices(self, misfits: Counter[str]) -> dict[int, Device]:
        entries = (lenient.convert(given, _Device, misfits) for given in self.device_properties)
        return {
            entry.id: Device.from_known(
                entry.name, entry.compute_major, entry.compute_minor, entry.num_sms
            )
            for entry in entries
            if entry.id is not None
        }

    def note_losses(self) -> Notice:
        losses = kineto.find_losses([*self.warnings, *self.errors])
        message = f"torch.profiler lost records, so totals may be too low: {' '.join(losses[:2])}"
        return Notice("records-lost", len(losses), message, loss=True)


def name_profiler(given: dict[str, Any]) -> str | None:
    """By keys that only it writes."""
    if "span_indx" in given:
        return "Paddle"
    return "torch.profiler" if "schemaVersion" in given else None
