"""Nsight Compute's files, when they are given beside a trace. They describe its kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from gpuprof import readers
from gpuprof.errors import GpuprofError
from gpuprof.inputs.duplicates import Found
from gpuprof.readers.formats import FORMATS
from gpuprof.trace.model import COUNTERS, Device, Notice, Trace
from gpuprof.trace.replays import Replay
from gpuprof.wording import spell

_FORMATS = [name for name, known in FORMATS.items() if known.has_replays]
_MOST_LOOKS = 100  # among more files than this, only a telling name gets one


@dataclass(frozen=True)
class Companions:
    replays: tuple[Replay, ...] = ()
    counters: pl.DataFrame = field(default_factory=COUNTERS.to_frame, compare=False)
    devices: tuple[Device, ...] = ()

    def attach(self, trace: Trace, position: int) -> Trace:
        """Every rank runs the kernels. Counters add up over traces, so only the first has them."""
        counters = pl.concat([trace.counters, self.counters]) if position == 0 else trace.counters
        trace = replace(trace, replays=self.replays, counters=counters)
        theirs, own = (
            {device.name.removeprefix("NVIDIA ") for device in devices if device.name}
            for devices in (self.devices, trace.devices.values())
        )
        if position or not (theirs and own) or theirs & own:
            return trace
        message = f"it ran on {min(own)}, but Nsight Compute's figures are from {min(theirs)}."
        return trace.noting(Notice("other-gpu", 1, message))


def set_aside(
    files: Sequence[Found], *, strict: bool
) -> tuple[Sequence[Found], Companions | None, list[str]]:
    """The traces, what ncu's files add to them, and warnings. By themselves, those stay files."""

    def is_from_ncu(entry: Found) -> bool:
        may_look = len(files) <= _MOST_LOOKS or "ncu" in entry.path.name
        return (entry.kind or (may_look and readers.format_of(entry.path))) in _FORMATS

    theirs = list(filter(is_from_ncu, files)) if len(files) > 1 else []
    if len(theirs) in (0, len(files)):
        return files, None, []
    traces, warnings = [], []
    for entry in theirs:
        try:
            traces.append(trace := readers.read(entry.path, name=entry.name))
        except GpuprofError as error:
            if strict:
                raise
            warnings.append(f"Left out: {error}")
            continue
        if strict and any(notice.loss for notice in trace.notices):
            raise GpuprofError(
                f"{trace.warnings[0]} Leave out {spell('--strict')} to use what remains."
            )
        warnings += trace.warnings
    companions = Companions(
        tuple(replay for trace in traces for replay in trace.replays),
        pl.concat([COUNTERS.to_frame(), *(trace.counters for trace in traces)]),
        tuple(device for trace in traces for device in trace.devices.values()),
    )
    return [entry for entry in files if entry not in theirs], companions, warnings
