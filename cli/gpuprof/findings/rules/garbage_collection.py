from gpuprof.findings.pauses import make_rule
from gpuprof.measure.host_activity import Cause

RULE = make_rule(
    "garbage-collection",
    Cause.GARBAGE_COLLECTION,
    "Python's garbage collector",
    "Call gc.freeze() after set-up, so that it skips long-lived objects, or keep fewer "
    "containers alive. Or turn it off, and call gc.collect() every so many steps.",
)
