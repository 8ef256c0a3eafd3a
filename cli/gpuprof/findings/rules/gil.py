from gpuprof import units
from gpuprof.findings.base import Fault, Rule, cost_on_host
from gpuprof.measure.rank import Rank
from gpuprof.measure.scale import LARGE_SHARE
from gpuprof.trace.names import quote


def _explain(rank: Rank) -> Fault | None:
    if not (rank.run and (rival := rank.run.rival)) or rival.ns < LARGE_SHARE * rank.run.step_ns:
        return None
    evidence = (
        f"The thread {quote(rival.name)} holds the GIL, for {units.duration(rival.ns)} of an "
        "ordinary step. Every operator has to win it back."
    )
    advice = "Move that thread's work to another process, or let it sleep or wait between rounds."
    return Fault(cost_on_host(rank, rival.ns), evidence, advice, estimate=True, source=rival.source)


RULE = Rule("gil", on_rank=_explain, unpredictable="a replay knows nothing of the GIL")
