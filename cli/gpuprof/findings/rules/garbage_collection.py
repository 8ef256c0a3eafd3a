from gpuprof.findings.advice import Advice
from gpuprof.findings.pauses import make_rule
from gpuprof.measure.host_activity import Cause
from gpuprof.protocol.settings import COLLECT

_NEEDLESS = Advice(
    "Remove the `gc.collect()` that runs at every step. Python collects by itself when it needs "
    "to.",
    "gc-collect",
)

RULE = make_rule(
    "garbage-collection",
    Cause.GARBAGE_COLLECTION,
    "Python's garbage collector",
    Advice(
        "Call `gc.freeze()` before the loop, so that collections skip what set-up made.",
        "gc-freeze",
    ),
    advise=lambda job: _NEEDLESS if COLLECT in job.at_each_step else None,
)
