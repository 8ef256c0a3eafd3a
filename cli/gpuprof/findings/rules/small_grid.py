from gpuprof.findings.kernel_faults import lacks_blocks, make_rule, measure_shrinkable
from gpuprof.trace.replays import Replay
from gpuprof.wording import counted


def _check(replay: Replay) -> tuple[float, str] | None:
    if not lacks_blocks(replay):
        return None
    if not (replay.blocks and replay.sms):
        return 0, "the grid has fewer blocks than the GPU has SMs"
    # Idle SMs are no loss while the others keep DRAM busy.
    idle = 1 - max(replay.blocks / replay.sms, (replay.dram_percent or 0) / 100)
    lost = min(idle, measure_shrinkable(replay))
    return lost, f"a grid of {counted(replay.blocks, 'block')} is too small for {replay.sms} SMs"


RULE = make_rule(
    "small-grid",
    _check,
    "Give it more blocks: use smaller blocks or tiles, split a reduction among blocks, batch "
    "several problems in one launch, or run other work beside it on another stream.",
)
