from gpuprof.findings.advice import Advice
from gpuprof.findings.pauses import make_rule
from gpuprof.measure.host_activity import Cause

RULE = make_rule(
    "checkpoint",
    Cause.CHECKPOINT,
    "Saving a checkpoint",
    Advice("Save less often, or in the background (torch.distributed.checkpoint.async_save)."),
    lambda _: " If saves are rarer than in this capture, so is the cost.",
)
