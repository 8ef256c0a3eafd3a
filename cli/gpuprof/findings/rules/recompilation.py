from gpuprof.findings.advice import Advice
from gpuprof.findings.pauses import make_rule
from gpuprof.measure.host_activity import Cause
from gpuprof.trace.events import Events


def _name_guard(pauses: Events) -> str:
    guard = pauses.names[pauses.name[pauses.length.argmax()]].partition(": ")[2]
    return f" The guard that failed: `{guard}`." if guard else ""


RULE = make_rule(
    "recompilation",
    Cause.RECOMPILATION,
    "A recompilation by torch.compile",
    Advice(
        "Keep what that guard checks the same from step to step: pad inputs to a few shapes or "
        "mark "
        "them dynamic, and pass changing numbers as tensors."
    ),
    _name_guard,
)
