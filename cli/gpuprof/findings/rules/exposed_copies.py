from gpuprof import units
from gpuprof.findings.base import Fault, Rule
from gpuprof.measure.rank import Gpu
from gpuprof.replay.changes import OTHER_COPIES, Changes
from gpuprof.trace.names import quote
from gpuprof.trace.waits import is_large_pageable_copy


def _explain(gpu: Gpu) -> Fault | None:
    """Pageable copies have a finding of their own."""
    every = gpu.keep_analysed(gpu.parts.copies)
    is_pageable = is_large_pageable_copy(every)
    lost = gpu.times["exposed_memory_ns"] - gpu.measure(every[is_pageable], gpu.parts.kernels)
    if not lost:
        return None
    copies = every[~is_pageable]
    exposed = copies.length - gpu.parts.kernels.within(copies.start, copies.end)
    name, _ = max(copies.sum_by_name(exposed).items(), key=lambda item: item[::-1])
    copies = copies[copies.has_name(name.__eq__)]
    evidence = (
        f"Copies and memsets ran for {gpu.scale.time(lost)} with no kernel beside them, led by "
        f"{quote(name)}"
    )
    if (copies.column("bytes") >= 0).all():
        size = float(copies.column("bytes").sum(dtype=float))
        rate = units.bandwidth(size * 1e9 / max(int(copies.length.sum()), 1))
        evidence += f", which moved {units.size(gpu.scale.divide(size))}{gpu.scale.unit} at {rate}"
    advice = "Copy and clear less: work in place, or reuse buffers."
    if copies.series("direction")[0] in ("HtoD", "DtoH"):
        advice = (
            "Move less (keep data on the GPU, or in a smaller type), and copy on a second "
            "stream while the previous batch is being computed."
        )
    return Fault(lost, f"{evidence}.", advice, source=gpu.locate(copies))


RULE = Rule("exposed-copies", "no such copies", Changes.removing(OTHER_COPIES), on_gpu=_explain)
