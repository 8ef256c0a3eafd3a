"""The marker names that the agent writes and the readers recognise."""

STEP_PREFIX = "ProfilerStep#"  # torch's own spelling, so that other tools find the steps too
MODULE_PREFIX = "nn.Module: "
CAPTURE_RANGE = "gpuprof-capture"  # the NVTX range that switches nsys on
RANK_PREFIX = "gpuprof-rank "  # a brief range by which a process gives its rank
UNFINISHED = "gpuprof-unfinished"  # a brief range inside a step that never reached its end
CPU_ONLY = "gpuprof-cpu-only"  # a brief range, where no GPU was to be recorded
CLASS_SEPARATOR = " of class "  # after a module's name

# The phases of a step.
DATA, FORWARD, BACKWARD, OPTIMIZER = "data", "forward", "backward", "optimizer"
EVALUATION, RECOMPUTE, GRAPH_REPLAY = "evaluation", "recompute", "graph replay"
ANOMALY_STACK = "anomaly detection"  # while it notes the stack of an operator
# Inside the forward pass of a language model that is generating.
PREFILL, DECODE = "generate: prefill", "generate: decode"

# What holds a step up now and then. A recompilation's name goes on with ": " and its guard.
GARBAGE_COLLECTION, CHECKPOINT = "garbage collection", "checkpoint"
COMPILATION, RECOMPILATION = "compilation", "recompilation"
PAUSES = (GARBAGE_COLLECTION, CHECKPOINT, COMPILATION, RECOMPILATION)
