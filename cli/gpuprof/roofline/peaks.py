"""A GPU's limits: from the options, from what the trace records, or from peaks.toml."""

import re
from functools import cache
from pathlib import Path

import msgspec

from gpuprof.trace.model import Device

# No kernel is much quicker than this, however little it does.
LATENCY_NS = 2000

_NAMELESS = re.compile(r"|AMD Radeon Graphics")
# The float32 operations of an SM in a cycle. Those of tensor cores differ within a generation.
_FP32_PER_CYCLE = {(3, 0): 384, (5, 0): 256, (6, 0): 128, (6, 1): 256, (7, 0): 128, (8, 6): 256}
_PLAUSIBLE_HZ = 1e8, 5e9
# Profilers gave up kB/s before any GPU passed 2.1 TB/s, and in their time some recorded nonsense.
_PLAUSIBLE_BANDWIDTH = {1: (1e10, 1e14), 1000: (1e10, 2.1e12)}


class Given(msgspec.Struct, frozen=True):
    """The user's own, for every GPU and precision."""

    flops_per_s: float | None = None
    bytes_per_s: float | None = None


class Peaks(msgspec.Struct, frozen=True):
    gpu: str
    flops_per_s: dict[str, float]  # by precision, or `any`
    bytes_per_s: float | None
    sms: int | None
    source: str

    def find_flop_rate(self, precision: str | None) -> float | None:
        return self.flops_per_s.get("any") or self.flops_per_s.get(precision or "")


class _Row(msgspec.Struct):
    name: str
    pattern: str
    tflops: dict[str, float]
    gb_per_s: float
    sources: list[str]
    sms: int | None = None
    capability: tuple[int, int] | None = None

    def describes(self, device: Device) -> bool:
        """A slice of a GPU, or a laptop's, has the name but not the SMs."""
        if _NAMELESS.fullmatch(device.name):
            return (device.capability, device.sms) == (self.capability or (), self.sms)
        is_whole = (not self.sms or device.sms in (None, self.sms)) and "MIG" not in device.name
        return is_whole and bool(re.search(self.pattern, device.name, re.IGNORECASE))


class PeakTable(msgspec.Struct):
    sources: dict[str, str]
    gpus: list[_Row]


@cache
def load_table() -> PeakTable:
    return msgspec.toml.decode(Path(__file__).with_suffix(".toml").read_bytes(), type=PeakTable)


def find_peaks(device: Device | None, given: Given, unnamed: str = "an unnamed GPU") -> Peaks:
    device = device or Device("")
    rates, bandwidth = _read_recorded(device)
    sources = ["the trace"] if bandwidth else []
    if row := next((row for row in load_table().gpus if row.describes(device)), None):
        rates = {precision: rate * 1e12 for precision, rate in row.tflops.items()}
        bandwidth = bandwidth or row.gb_per_s * 1e9
        sources.insert(0, f"gpuprof's row for the {row.name}")
    if given.flops_per_s or given.bytes_per_s:
        sources = ["the options", *([] if given.flops_per_s and given.bytes_per_s else sources)]
    return Peaks(
        device.name or unnamed,
        {"any": given.flops_per_s} if given.flops_per_s else rates,
        given.bytes_per_s or bandwidth,
        device.sms or (row.sms if row else None),
        " and ".join(sources),
    )


def _read_recorded(device: Device) -> tuple[dict[str, float], float | None]:
    """The clock shows which units both are in."""
    scale = 1000 if (device.clock or 0) < _PLAUSIBLE_HZ[0] else 1
    clock, bandwidth = (device.clock or 0) * scale, (device.bandwidth or 0) * scale
    least, most = _PLAUSIBLE_BANDWIDTH[scale]
    if not (_PLAUSIBLE_HZ[0] < clock < _PLAUSIBLE_HZ[1] and least < bandwidth < most):
        return {}, None
    known = [n for since, n in _FP32_PER_CYCLE.items() if since <= (device.capability or ())]
    rates = {"fp32": float(known[-1] * device.sms * clock)} if known and device.sms else {}
    return rates, float(bandwidth)
