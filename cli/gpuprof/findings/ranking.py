"""Every rule's faults as findings: each once, where it is worst, with the largest gain first."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from gpuprof.findings import list_rules
from gpuprof.findings.base import Fault, Finding
from gpuprof.findings.gains import SAMPLES, Forecaster, is_replayable
from gpuprof.measure.rank import Rank
from gpuprof.measure.scale import THRESHOLD
from gpuprof.replay.changes import Edit
from gpuprof.sections import budget, devices, ranks
from gpuprof.sections.base import PACE, Conclusions, Section, sort_by_rank
from gpuprof.trace.arrays import np

_ALIKE = 1.25

_Seen = tuple[Fault, str]  # with its file


def _observe(rank: Rank) -> Iterator[_Seen]:
    has_one_process, idlest = len(np.unique(rank.steps.process)) <= 1, rank.idlest_gpu
    for rule in list_rules():
        claim = idlest.idle.claims.get(rule.part) if idlest else None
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
                file, source = rank.trace.source, fault.source or (claim.source if claim else None)
                edit = fault.edit if is_replayable(rank) else None
                edit = edit and replace(edit, file=file, rank=rank.number)
                yield (
                    replace(
                        fault, id=rule.id, rank=rank.number, device=device, source=source, edit=edit
                    ),
                    file,
                )


def _conclude(rows: list[_Seen], job: Conclusions) -> list[Finding]:
    """A job goes at the pace of its slowest part."""
    budgets = {(row.rank, row.device): row for row in job[budget.SECTION]}
    faults = [
        replace(f, analysed_ns=budgets[f.rank, f.device].total_ns) for f in _join_files(rows, job)
    ]
    if job[devices.SECTION]:  # a rank that lacks GPU work has lost it, and is warned of
        faults = [fault for fault in faults if fault.device is not None]
    for rule in list_rules():
        faults = rule.on_job(faults, job) if rule.on_job else faults
    worst: dict[str, Fault] = {}
    for fault in sorted(
        sort_by_rank(faults), key=lambda f: (-(f.bytes_per_step or 0), -f.lost_ns * f.avoidable)
    ):
        if fault.stake >= THRESHOLD or fault.bytes_per_step:
            worst.setdefault(fault.id, fault)
    edits: defaultdict[str, dict[tuple[str, int | None], Edit]] = defaultdict(dict)
    for fault, file in sorted(rows, key=lambda row: row[0].lost_ns):
        if fault.edit:
            edits[fault.id][file, fault.rank] = fault.edit  # that of the worst GPU stays
    forecaster, findings = Forecaster(job[SAMPLES], job[PACE]), []
    for rule in list_rules():
        if rule.id in worst:
            finding = _state(worst[rule.id], job, names_place=not rule.is_symptom)
            findings.append(
                forecaster.add_prediction(finding, rule, tuple(edits[rule.id].values()))
            )

    def weigh(finding: Finding) -> float:
        if finding.gain_ns is None or not finding.baseline_step_ns:
            return worst[finding.id].stake
        return finding.gain_ns / finding.baseline_step_ns

    findings.sort(key=lambda f: (-(f.bytes_per_step or 0), -weigh(f), -f.lost_ns, f.id))
    return _put_symptoms_first(findings)


def _state(fault: Fault, job: Conclusions, *, names_place: bool) -> Finding:
    steps = {row.rank: row.steps for row in job[budget.SECTION]}
    rank = "a process without a rank" if fault.rank is None else f"rank {fault.rank}"
    place = [rank] if len(steps) > 1 else []
    if Counter(row.rank for row in job[budget.SECTION])[fault.rank] > 1:
        place.append(f"GPU {fault.device}")
    where = f"On {', '.join(place)}: " if place and names_place else ""
    shared = {
        name: value for name, value in vars(fault).items() if name in Finding.__struct_fields__
    }
    per_step = fault.lost_ns / steps[fault.rank] if steps[fault.rank] else None
    shared["evidence"] = where + fault.evidence
    return Finding(**shared, per_step_ns=per_step)


def _put_symptoms_first(findings: list[Finding]) -> list[Finding]:
    """A symptom goes before its cause, which is as large but for noise."""
    symptoms = {rule.id for rule in list_rules() if rule.is_symptom}
    for symptom in [finding for finding in findings if finding.id in symptoms]:
        is_cause = [
            f.rank == symptom.rank and 0 < f.lost_ns < _ALIKE * symptom.lost_ns for f in findings
        ]
        findings.insert(is_cause.index(True), findings.pop(findings.index(symptom)))
    return findings


def _join_files(rows: list[_Seen], job: Conclusions) -> list[Fault]:
    """The time is that of all a rank's files, and the evidence that of the worst."""
    several = {row.rank for row in job[ranks.SECTION] if len(row.files) > 1}
    joined: dict[tuple[str, int | None, int | None], Fault] = {}
    for fault, file in sorted(rows, key=lambda row: -row[0].lost_ns):
        if first := joined.get(key := (fault.id, fault.rank, fault.device)):
            joined[key] = replace(first, lost_ns=first.lost_ns + fault.lost_ns)
        else:
            origin = f" These figures are from {Path(file).name}." if fault.rank in several else ""
            joined[key] = replace(fault, evidence=fault.evidence + origin)
    return list(joined.values())


SECTION = Section("findings", _observe, _conclude)
