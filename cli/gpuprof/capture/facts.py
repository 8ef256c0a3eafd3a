"""What goes into `.run.json`."""

import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from gpuprof.capture import explain
from gpuprof.capture.job import Job
from gpuprof.capture.request import Outcome
from gpuprof.protocol.journal import Journal
from gpuprof.system.secrets import mask_command
from gpuprof.system.tools import version_of
from gpuprof.trace.model import Trace
from gpuprof.version import VERSION

SCHEMA = 1


def describe_run(
    job: Job,
    outcome: Outcome,
    traces: Sequence[Trace],
    checksums: Mapping[str, str],
    journals: Sequence[Journal],
) -> str:
    processes = outcome.workers
    reported = processes[0].facts if processes else {}
    versions = {"gpuprof": VERSION, **{key: reported.get(key) for key in ("python", "torch")}}
    if job.tool:
        versions[job.backend.name] = version_of(job.tool)
    devices = {index: device for trace in traces for index, device in trace.devices.items()}
    warmup = job.plan.warmup
    if job.plan.on_demand and processes:
        warmup = processes[0].steps_seen - processes[0].steps_captured
    facts = {
        "schema": SCHEMA,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": platform.node(),
        "command": mask_command(job.program.command),
        "backend": job.backend.name,
        "mode": job.mode,
        "window": None if job.plan.whole else {"warmup": warmup, "steps": job.plan.steps},
        "fixes": job.plan.fixes or {},
        "exit_status": outcome.status,
        "complete": explain.is_whole(job, outcome),
        "versions": versions,
        "devices": [
            {"id": index, "name": device.name, "capability": device.capability}
            for index, device in devices.items()
        ],
        "workload": reported.get("workload"),
        "images_per_s": reported.get("images_per_s"),
        "processes": [
            {"rank": p.rank, "pid": p.pid, "steps_captured": p.steps_captured} for p in processes
        ],
        "files": checksums,
    }
    # Each journal is one line, which would otherwise be thousands.
    lines = ",\n  ".join(msgspec.json.encode(journal).decode() for journal in journals)
    return json.dumps(facts, indent=1).removesuffix("\n}") + f',\n "journals": [{lines}]\n}}\n'


def read_journals(folder: Path, outcome: Outcome) -> list[Journal]:
    journals = []
    for process in outcome.workers:
        with suppress(OSError, msgspec.MsgspecError):  # it had no agent, or the disk is full
            journals.append(
                msgspec.json.decode(process.file(folder, "journal").read_bytes(), type=Journal)
            )
    return journals
