from dataclasses import replace

import polars as pl

from gpuprof.findings.base import Fault, Rule
from gpuprof.measure.scale import Scale
from gpuprof.replay.changes import Changes
from gpuprof.sections import ranks
from gpuprof.sections.base import PACE, Conclusions
from gpuprof.trace.names import quote
from gpuprof.wording import list_ranks, quote_command


def _revise(faults: list[Fault], job: Conclusions) -> list[Fault]:
    late = job[PACE].straggler
    if late is None:
        return faults
    every = job[ranks.SECTION]
    own = next(row for row in every if row.rank == late.rank)
    other = max((row for row in every if row.rank not in late.ranks), key=lambda r: r.wait_ns or 0)
    scale, names = Scale(own.steps), list_ranks(late.ranks)
    command = quote_command("diff", other.source, own.source)
    compare = f" To compare two ranks: {command}" if other.source != own.source else ""
    if late.collectives:
        _, early = job[PACE].split_ranks()
        who = f"Rank {early[0]}" if len(early) == 1 else f"On average, each of {len(early)} ranks"
        worst = late.collectives[0]
        part = "all" if worst.wait_ns == late.wait_ns else scale.bare_time(worst.wait_ns)
        evidence = (
            f"{who} waited {scale.time(late.wait_ns)} for {names}, "
            f"{part} of it in {scale.count(worst.calls, 'call')} of "
            f"{quote(worst.name)}."
        )
        if late.exposed_ns < late.wait_ns:
            evidence += f" No compute ran for {scale.bare_time(late.exposed_ns)} of it."
        advice = (
            f"Find what holds up {names} before these collectives: more data, slower loading, "
            f"logging, or a slower device.{compare}"
        )
        for_them = job[PACE].waits.filter(pl.col("late_rank").is_in(late.ranks))
        waits = dict(for_them.group_by("rank").agg(pl.col("exposed_ns").sum()).rows())
        includes_it = "exposed-communication"
    else:
        evidence = (
            f"The pipeline stage on {names} computes for {scale.time(late.wait_ns)} longer than "
            "the median of the others, which wait for it."
        )
        advice = f"Move layers from that stage to the others.{compare}"
        waits = {row.rank: late.wait_ns for row in every if row.rank not in late.ranks}
        includes_it = "pipeline-bubble"

    def take_waiting_out(fault: Fault) -> Fault:
        """So that it does not count twice."""
        wait = min(waits.get(fault.rank, 0), fault.lost_ns)
        if fault.id != includes_it or not wait:
            return fault
        apart = f" Of that, {scale.bare_time(wait)} is waiting for {names}, and is counted apart."
        return replace(fault, lost_ns=fault.lost_ns - wait, evidence=fault.evidence + apart)

    whole = max(row.analysed_ns for row in every)
    found = Fault(late.exposed_ns, evidence, advice, id=RULE.id, rank=late.rank, analysed_ns=whole)
    return [found, *map(take_waiting_out, faults)]


RULE = Rule(
    "straggler",
    "no straggler",
    Changes.removing("stragglers"),
    on_job=_revise,
    unpredictable="another split of the stages cannot be replayed",
    is_symptom=True,
)
