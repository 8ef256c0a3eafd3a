"""Every rule's faults as findings: each once, where it is worst, with the largest gain first."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from gpuprof.findings import run_pauses
from gpuprof.findings.base import Fault, Finding
from gpuprof.findings.gains import SAMPLES, Forecaster, is_replayable
from gpuprof.findings.rules import RULES
from gpuprof.measure.rank import Rank
from gpuprof.measure.scale import THRESHOLD
from gpuprof.sections import budget, devices, ranks, whole_run
from gpuprof.sections.base import PACE, Conclusions, Section, sort_by_rank
from gpuprof.trace.arrays import np

_ALIKE = 1.25


def _observe(rank: Rank) -> Iterator[Fault]:
    has_one_process, idlest = len(np.unique(rank.steps.process)) <= 1, rank.idlest_gpu
    place: dict[str, Any] = {"file": rank.trace.source, "rank": rank.number}
    for rule in RULES:
        claim = idlest.idle.claims.get(rule.claims.part) if idlest and rule.claims else None
        found: list[tuple[Fault | None, int | None]]
        found = [(rule.on_gpu(gpu), gpu.device) for gpu in rank.gpus if rule.on_gpu]
        if rule.on_idle and idlest and claim:
            found.append((rule.on_idle(idlest, claim), idlest.device))
        if rule.on_rank:
            found.append((rule.on_rank(rank), next((gpu.device for gpu in rank.gpus), None)))
        if rule.on_host and not rank.gpus and has_one_process:
            found.append((rule.on_host(rank), None))
        for fault, device in found:
            if fault and (fault.lost_ns > 0 or fault.bytes_per_step):
                edit = fault.edit and replace(fault.edit, **place) if is_replayable(rank) else None
                source = fault.source or (claim.source if claim else None)
                yield replace(fault, id=rule.id, device=device, source=source, edit=edit, **place)


def _conclude(rows: list[Fault], job: Conclusions) -> list[Finding]:
    """A job goes at the pace of its slowest part."""
    budgets = {(row.rank, row.device): row for row in job[budget.SECTION]}
    faults = _join_files(rows, job)
    faults = [replace(f, analysed_ns=budgets[f.rank, f.device].real_ns) for f in faults]
    if job[devices.SECTION]:  # a rank that lacks GPU work has lost it, and is warned of
        faults = [fault for fault in faults if fault.device is not None]
    for rule in RULES:
        faults = rule.on_job(faults, job) if rule.on_job else faults
    run = next(iter(job[whole_run.SECTION]), None)
    faults = run_pauses.revise(faults, run, job[PACE].settings, RULES) if run else faults
    worst: dict[str, Fault] = {}
    faults = sort_by_rank([f for f in faults if f.stake >= THRESHOLD or f.bytes_per_step])
    for fault in sorted(faults, key=lambda f: (-(f.bytes_per_step or 0), -f.lost_ns * f.avoidable)):
        worst.setdefault(fault.id, fault)
    # Of a rank's GPUs, the worst has its edit made.
    edits = {(f.id, f.file, f.rank): f.edit for f in sorted(rows, key=lambda f: f.lost_ns)}
    forecaster, findings = Forecaster(job[SAMPLES], job[PACE]), []
    for rule in RULES:
        if rule.id in worst:
            finding = _state(worst[rule.id], job, names_place=not rule.is_symptom)
            mends = tuple(edit for key, edit in edits.items() if edit and key[0] == rule.id)
            findings.append(forecaster.add_prediction(finding, rule, mends))

    def weigh(finding: Finding) -> float:
        """As a share of the run, of which the steps that a capture stands for are only a part."""
        part = 1 if finding.of_whole_run or not run else run.ordinary_share
        if finding.gain_ns is None or not finding.baseline_step_ns:
            return part * worst[finding.id].stake
        return part * finding.gain_ns / finding.baseline_step_ns

    findings.sort(key=lambda f: (-(f.bytes_per_step or 0), -weigh(f), -f.lost_ns, f.id))
    return _put_symptoms_first(findings)


def _state(fault: Fault, job: Conclusions, *, names_place: bool) -> Finding:
    steps = {row.rank: row.steps for row in job[budget.SECTION]}
    rank = "a process without a rank" if fault.rank is None else f"rank {fault.rank}"
    place = [rank] if len(steps) > 1 else []
    if Counter(row.rank for row in job[budget.SECTION])[fault.rank] > 1:
        place.append(f"GPU {fault.device}")
    where = f"On {', '.join(place)}: " if place and names_place else ""
    shared = {key: value for key, value in vars(fault).items() if hasattr(Finding, key)}
    per_step = fault.lost_ns / steps[fault.rank] if steps[fault.rank] else None
    if fault.of_whole_run:
        per_step = fault.lost_ns / job[whole_run.SECTION][0].steps
    shared["evidence"] = where + fault.evidence
    return Finding(**shared, per_step_ns=per_step)


def _put_symptoms_first(findings: list[Finding]) -> list[Finding]:
    """A symptom goes before its cause, which is as large but for noise."""
    symptoms = {rule.id for rule in RULES if rule.is_symptom}
    for symptom in [finding for finding in findings if finding.id in symptoms]:
        nearby = [f for f in findings if f.rank == symptom.rank]
        nearby = [f for f in nearby if 0 < f.lost_ns < _ALIKE * symptom.lost_ns]
        place, advice = findings.index(nearby[0]), symptom.advice
        for cause in reversed(nearby):
            if cause is not symptom and _ALIKE * cause.lost_ns > symptom.lost_ns:
                advice = (
                    f"Start with `{cause.id}` on that rank: its gain and this are one. "
                    f"{symptom.advice}"
                )
        findings.remove(symptom)
        findings.insert(place, msgspec.structs.replace(symptom, advice=advice))
    return findings


def _join_files(rows: list[Fault], job: Conclusions) -> list[Fault]:
    """The time is that of all a rank's files, and the evidence that of the worst."""
    several = {row.rank for row in job[ranks.SECTION] if len(row.files) > 1}
    joined: dict[tuple[str, int | None, int | None], Fault] = {}
    for fault in sorted(rows, key=lambda row: -row.lost_ns):
        if first := joined.get(key := (fault.id, fault.rank, fault.device)):
            joined[key] = replace(first, lost_ns=first.lost_ns + fault.lost_ns)
        else:
            origin = f" These figures are from {Path(fault.file).name}."
            evidence = fault.evidence + origin if fault.rank in several else fault.evidence
            joined[key] = replace(fault, evidence=evidence)
    return list(joined.values())


SECTION = Section("findings", _observe, _conclude)
