"""What a line of the program does, by which a trial tells a patch where to edit."""

LOADER, USED_LOADER, UPLOAD = "loader", "used loader", "upload"
MODEL, MODEL_CALL, OPTIMIZER, DDP = "model", "model call", "optimizer", "ddp"
TRAINER, LIGHTNING, GENERATE = "trainer", "lightning", "generate"
COMPILE, CHECKPOINT, NEEDLESS_CALL = "compile", "checkpoint", "needless call"
LOOP = "loop"  # each line that led to the first call of a model, from the inside out
# The arguments of `checkpoint` that are not its function's.
CHECKPOINT_OPTIONS = {
    "use_reentrant",
    "context_fn",
    "determinism_check",
    "debug",
    "preserve_rng_state",
    "early_stop",
}
