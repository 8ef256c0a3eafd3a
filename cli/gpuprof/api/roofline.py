"""`Profile.roofline`, and its result."""

from functools import partial

import msgspec

from gpuprof.api.shown import Shown
from gpuprof.errors import GpuprofError
from gpuprof.inputs import Inputs
from gpuprof.inputs.per_file import Task
from gpuprof.measure.rank import visit_ranks
from gpuprof.render.roofline import render
from gpuprof.roofline import result
from gpuprof.roofline.peaks import Given
from gpuprof.trace.index import Index
from gpuprof.trace.model import Part
from gpuprof.wording import spell

# No machine is as slow as this in FLOP/s or B/s, and none as fast in TFLOP/s or GB/s.
_SMALLEST_PLAIN = 1e6


class Roofline(result.Roofline, Shown, frozen=True):
    """How far the work is from the hardware's limits. Its fields are the JSON's keys."""

    warnings: list[str]

    def render(
        self, form: str = "table", *, width: int | None = None, top: int | None = None
    ) -> str:
        return self._lay_out(render, form, width, top=top)


def measure_roofline(
    inputs: Inputs, peak_flops: float | None, peak_bandwidth: float | None
) -> Roofline:
    given = Given(
        _scale(peak_flops, 1e12, "--peak-flops"), _scale(peak_bandwidth, 1e9, "--peak-bandwidth")
    )
    task = Task(
        partial(_observe, given),
        result.merge,
        Part.EVENTS,
        finds_steps=True,
        takes_replays=True,
        events_for="a roofline",
    )
    seen = inputs.gather(task)
    found = result.conclude([seen.result])
    warnings = [*seen.warnings, *result.list_doubts(found)]
    if found.launches and not found.peaks and given != Given():
        warnings.append("Nsight Compute measures its own peaks, so those given are not used.")
    return Roofline(**msgspec.structs.asdict(found), warnings=warnings)


def _scale(peak: float | None, unit: float, option: str) -> float | None:
    if peak is None:
        return None
    if not (isinstance(peak, int | float) and 1e-6 < peak < 1e24):
        raise GpuprofError(f"{spell(option)} must be a number above 0, such as 989.", status=2)
    return peak * unit if peak < _SMALLEST_PLAIN else float(peak)


def _observe(given: Given, index: Index, position: int, _count: int) -> result.Observation:
    return result.merge(visit_ranks(index, position, partial(result.observe, given=given)))
