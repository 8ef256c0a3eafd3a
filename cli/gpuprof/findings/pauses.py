"""What the findings about pauses have in common."""

from collections.abc import Callable

from gpuprof import units
from gpuprof.findings.advice import Advice
from gpuprof.findings.base import Claimant, Fault, Rule
from gpuprof.measure.claims import Claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.protocol.settings import Settings
from gpuprof.replay.changes import Edit
from gpuprof.trace.arrays import NONE, np
from gpuprof.trace.events import Events
from gpuprof.trace.phases import find_pauses
from gpuprof.wording import counted


def make_rule(
    name: str,
    cause: Cause,
    subject: str,
    advice: Advice,
    explain: Callable[[Events], str] = lambda _: "",
    advise: Callable[[Settings], Advice | None] = lambda _: None,
) -> Rule:
    def report(rank: Rank, lost: int, cost: str) -> Fault | None:
        pauses, index = find_pauses(rank.index), rank.index
        pauses = pauses[pauses.has_name(lambda text: text.partition(": ")[0] == cause)]
        pauses = pauses[rank.is_analysed(pauses)]
        if not len(pauses):
            return None
        step = index.find_step(pauses.thread, pauses.start)
        steps = len(np.unique(step[step != NONE]))
        when = f" in {steps} of {counted(len(rank.steps), 'step')}" if steps else ""
        times = counted(len(pauses), "time") if len(pauses) > 1 else "once"
        evidence = (
            f"{subject} ran {times}{when}, for {'up to ' * (len(pauses) > 1)}"
            f"{units.duration(int(pauses.length.max()))}{cost}.{explain(pauses)}"
        )
        source, edit = rank.lines.locate(pauses), Edit(spared=pauses.unite())
        return Fault(lost, evidence, *(advise(rank.settings) or advice), source=source, edit=edit)

    def on_host(rank: Rank) -> Fault | None:
        time = rank.host_time
        return report(rank, int(time.length[time.is_in(cause)].sum()), "")

    def on_idle(gpu: Gpu, claim: Claim) -> Fault | None:
        return report(gpu.rank, claim.ns, f", and the GPU idled for {gpu.scale.time(claim.ns)}")

    claims = Claimant(10, cause, cause)
    return Rule(
        name,
        "no such pauses",
        claims=claims,
        on_idle=on_idle,
        on_host=on_host,
        for_pauses=(cause, advice),
    )
