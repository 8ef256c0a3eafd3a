"""The step times that `gpuprof bench -o` saves."""

import msgspec

from gpuprof.protocol.timed_run import BASELINE_KEY, TimedRun
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.trace.model import Part, Trace


class _Baseline(msgspec.Struct, rename={"version": BASELINE_KEY}):
    version: int
    runs: list[TimedRun]


def recognises(source: Source) -> bool:
    return f'"{BASELINE_KEY}"' in source.head_text[:100]


def read(source: Source, _parts: Part) -> Trace:
    try:
        baseline = msgspec.json.decode(source.opening_text, type=_Baseline)
        steps = [run.steps for run in baseline.runs]
        if not steps or not all(
            s.count > 0 and 0 < s.least < 1e18 and 0 < s.mean < 1e18 for s in steps
        ):
            raise ValueError("it has no steps")
    except ValueError as error:
        raise BadProfileError(
            source,
            f"is a baseline that is damaged ({error}). Save it again with `gpuprof bench -o`.",
        ) from error
    if baseline.version != 1:
        raise BadProfileError(source, "is a baseline from a later gpuprof. Upgrade this one.")
    return Trace(timed_runs=baseline.runs)
