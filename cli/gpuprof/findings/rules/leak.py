from gpuprof import units
from gpuprof.findings.base import Fault, Rule
from gpuprof.measure.rank import Rank
from gpuprof.memory.blocks import list_devices
from gpuprof.memory.growth import measure_growth

_ADVICE = (
    "Find what keeps a reference to that, such as a list. Store numbers (.item()) and not tensors, "
    "which also keep their graphs alive. If it is a cache that fills up, capture later steps."
)


def _explain(rank: Rank) -> Fault | None:
    measured = [(measure_growth(blocks), blocks.device) for blocks in list_devices(rank.index)]
    leaks = [(growth, device) for growth, device in measured if growth and growth.is_leak]
    if not leaks:
        return None
    growth, device = max(leaks, key=lambda leak: leak[0].bytes_per_step)
    place = "the host" if device is None else f"GPU {device}"
    size = units.size(growth.bytes_per_step)
    evidence = f"Memory in use on {place} kept growing, by {size} in the mean step."
    evidence += " What stays was allocated at that line." if growth.source else ""
    return Fault(0, evidence, _ADVICE, source=growth.source, bytes_per_step=growth.bytes_per_step)


RULE = Rule("leak", on_rank=_explain)
