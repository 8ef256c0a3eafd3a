"""Nsight Systems. One nsys watches the whole process tree, and writes one report."""

import hashlib
import os
import re
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprof import units
from gpuprof.capture.backends import nsys_choice
from gpuprof.capture.backends.base import Backend, Needs
from gpuprof.capture.output_names import REPORT_SUFFIX
from gpuprof.capture.request import Outcome, Recording, Request
from gpuprof.errors import GpuprofError
from gpuprof.protocol.labels import CAPTURE_RANGE
from gpuprof.protocol.status import Status
from gpuprof.system import disks, gpus, nsys, tools
from gpuprof.system.cleaning import clean_nsys_export

if TYPE_CHECKING:
    from gpuprof.trace.model import Trace

_SHORT_FLAGS = {"-t": "--trace", "-s": "--sample", "-c": "--capture-range", "-p": "--nvtx-capture"}
_ADVISED_TEMPORARY_BYTES = 200 << 20  # by nsys itself
_FOLLOW_FORKS = "--trace-fork-before-exec"
_FORKED = (
    "nsys does not follow a process that is forked without exec, as the workers here are. Start "
    f"them with spawn, use --backend torch, or add --backend-arg={_FOLLOW_FORKS}=true, which can "
    "deadlock."
)


class Nsys(Backend):
    name = title = "nsys"
    suffixes = (".sqlite", REPORT_SUFFIX)
    secrets = "the command line, and the environment variables of every process on this machine"
    is_external = needs_export = needs_relay = True

    def choose_tool(self, needs: Needs, *, asked_for: bool) -> Path:
        return nsys_choice.choose_nsys(needs, asked_for=asked_for)

    def forget_trials(self) -> None:
        for tool in tools.find_tools(self.name):
            nsys_choice.forget_trials(tool)

    def remember_gpu_fault(self, tool: Path, fault: str) -> None:
        nsys_choice.remember_gpu_fault(tool, fault)

    def list_doubts(self, job: Request) -> list[str]:
        tool, doubts = _tool_of(job), [_explain_short_temporary_folder()]
        if fault := nsys_choice.explain_unsupported(
            tool, gpus.visible_gpus() if job.plan.gpu else ()
        ):
            doubts.append(f"{tool} {fault} Expect no GPU work, or use --backend torch.")
        passed = set(map(_name_flag, _choose_flags(job)))
        for wish, flag in (("stacks", "--python-sampling"), ("memory", "--cuda-memory-usage")):
            if flag in map(_name_flag, _list_wanted_flags(job)) and flag not in passed:
                doubts.append(f"This nsys has no {flag}, so --{wish} has no effect.")
        return list(filter(None, doubts))

    def build_command(self, job: Request, folder: Path) -> list[str]:
        if job.plan.on_demand:  # `profile` cannot both repeat and write at once before 2026
            return [
                str(job.tool),
                "launch",
                f"--session-new={_name_session(folder)}",
                *_split(job)[0],
            ]
        return [str(job.tool), "profile", *_choose_flags(job), _name_output(job, folder)]

    def build_variables(self, job: Request) -> dict[str, str]:
        """torch does not register its NVTX strings. As a flag, this would clash with the user's."""
        return {} if job.plan.whole else {"NSYS_NVTX_PROFILER_REGISTER_ONLY": "0"}

    def arm(self, job: Request, job_folder: Path, folder: Path) -> None:
        flags = [
            f"--session={_name_session(job_folder)}",
            *_split(job)[1],
            _name_output(job, folder),
        ]
        status, log = nsys.call([job.tool, "start", *flags], timeout_s=60)
        if status:
            raise GpuprofError("nsys could not start a capture. Its message is above.", log=log)

    def check_health(self) -> None:
        if disks.is_full(disks.temporary_folder()):
            raise GpuprofError(f"nsys could not finish. {self.explain_disk_fault('')}")

    def explain_disk_fault(self, log: str) -> str:
        if "interprocess_exception" in log and (cause := nsys.explain_missing_locks(log)):
            return f"nsys did not start: {cause}"
        return _explain_short_temporary_folder() if disks.is_full(disks.temporary_folder()) else ""

    def collect(self, job: Request, folder: Path, outcome: Outcome) -> list[Recording]:
        log = outcome.log
        for stream in folder.glob("*.qdstrm"):  # nsys found no importer, or no locks here
            with suppress(nsys.ConversionError, OSError):
                nsys.import_stream(_tool_of(job), stream, stream.with_suffix(".nsys-rep"))
                stream.unlink()
        # Releases before 2021.4 write .qdrep, whatever name they are given.
        suffixes = {".nsys-rep": ".nsys-rep", ".qdrep": ".nsys-rep", ".qdstrm": ".qdstrm"}
        found = sorted(path for path in folder.iterdir() if path.suffix in suffixes)
        if not found and (stranded := _find_stranded(log)):
            stranded.chmod(0o600)
            raise GpuprofError(
                f"nsys could not write its report. {_explain_write_failure(folder, log)} "
                f"The capture is kept as {stranded}. {self.warn_of_secrets(stranded)} "
                f"{_explain_import(job.tool, stranded)}".strip(),
                log=log,
            )
        return [Recording(path, suffixes[path.suffix], is_raw=True) for path in found]

    def clean(self, tool: Path | None, profile: Path, folder: Path) -> Path:
        from gpuprof.readers import nsys_report
        from gpuprof.readers.source import Source

        if profile.suffix == ".sqlite":
            clean_nsys_export(profile)
            return profile
        if profile.suffix == ".qdstrm":
            has_importer = tool and nsys.find_importer(tool)
            cause = "its importer failed" if has_importer else "it has no QdstrmImporter"
            raise GpuprofError(
                f"nsys recorded the program, but cannot write a report: {cause}. "
                f"{_explain_import(tool, profile)} Or use --backend torch."
            )
        export = folder / profile.with_suffix(".sqlite").name
        nsys_report.export(Source(profile), export, tool)
        return export

    def list_leftovers(self, outcome: Outcome) -> list[Path]:
        if outcome.status is None or not (stranded := _find_stranded(outcome.log)):
            return []
        stranded.chmod(0o600)
        return [stranded]

    def compare_with_record(self, outcome: Outcome, traces: Sequence["Trace"]) -> Outcome:
        steps = (trace.spans.filter(kind="step", unclosed=False) for trace in traces)
        counts = Counter(pid for own in steps for pid in own["pid"].to_list())
        # In a container, nsys may know the processes by other numbers.
        if not any(counts[process.pid] for process in outcome.processes):
            return outcome

        def correct(process: Status) -> Status:
            if counts[process.pid] >= process.steps_captured:
                return process
            missed = (
                f"Process {process.pid} reached its steps after nsys had stopped, since nsys "
                "captures only once. Profile that command by itself, or use --whole or "
                "--backend torch."
            )
            if process.triggered_at is not None:
                missed = f"{process.title} took its steps while nsys was off. Trigger again."
            if process.forked and not any(counts[p.pid] for p in outcome.processes if p.forked):
                missed = f"Process {process.pid} is missing: {_FORKED}"
            warnings = [*process.warnings, missed]
            return replace(process, steps_captured=counts[process.pid], warnings=warnings)

        return replace(outcome, processes=list(map(correct, outcome.processes)))

    def explain_silence(self, job: Request, outcome: Outcome) -> str:
        if job.plan.starter and any(
            p.is_starter and p.pid != job.plan.starter for p in outcome.processes
        ):
            return (
                f"Process {job.plan.starter} started the last capture and took no part in this "
                "one, and nsys ignores another process the first time. Trigger again."
            )
        return _FORKED if any(p.forked and p.opened for p in outcome.processes) else ""


def _list_wanted_flags(job: Request) -> list[str]:
    plan = job.plan
    flags = [f"--trace={'cuda,nvtx' if plan.gpu else 'nvtx'}", "--sample=none", "--cpuctxsw=none"]
    if not plan.whole:
        # An NVTX range, unlike cudaProfilerStart, also works without a GPU. By default, nsys
        # would kill the program at the range's end.
        flags += ["--capture-range=nvtx", f"--nvtx-capture={CAPTURE_RANGE}"]
        flags.append("--capture-range-end=stop")
        if plan.gpu:  # too costly for a whole run
            flags.append("--cuda-graph-trace=node")
    if plan.memory and plan.gpu:
        flags.append("--cuda-memory-usage=true")
    if plan.stacks:
        flags.append("--python-sampling=true")
    return [*flags, "--wait=primary", *job.config.flags(Nsys.name)]


def _choose_flags(job: Request) -> list[str]:
    """Ours that this nsys has, and the user's. It refuses a flag that is given twice."""
    flags, known = _list_wanted_flags(job), nsys.list_flags(_tool_of(job), "profile")
    if known and "--capture-range-end" not in known:
        flags.append("--kill=none")
    if "--discard-environment" in known:
        flags.append("--discard-environment=true")
    theirs = set(map(_name_flag, job.backend_arguments))
    ours = [flag for flag in flags if _name_flag(flag) in known or not known]
    return [*(flag for flag in ours if _name_flag(flag) not in theirs), *job.backend_arguments]


def _split(job: Request) -> tuple[list[str], list[str]]:
    """The flags for `nsys launch`, and those for `nsys start`."""
    for_start = nsys.list_flags(_tool_of(job), "start")
    launch: list[str] = []
    start: list[str] = []
    side = launch
    for word in _choose_flags(job):
        if word.startswith("-"):  # any other word is the value of the flag before it
            side = start if _name_flag(word) in for_start else launch
        side.append(word)
    return launch, start


def _name_flag(word: str) -> str:
    return _SHORT_FLAGS.get(word[:2], word.partition("=")[0])


def _name_output(job: Request, folder: Path) -> str:
    return "--output=" + str(folder / f"{job.names.stem}{REPORT_SUFFIX}").replace("%", "%%")


def _name_session(folder: Path) -> str:
    return f"gpuprof-{hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]}"


def _tool_of(job: Request) -> Path:
    return job.tool or Path(Nsys.name)


def _explain_short_temporary_folder() -> str:
    folder = disks.temporary_folder()
    free = disks.measure_free_bytes(folder)
    if free is None or free >= _ADVISED_TEMPORARY_BYTES:
        return ""
    return (
        f"nsys keeps its records in TMPDIR, and {folder} has only {units.size(free)} free. When "
        "that is full, nsys hangs or crashes the program. Set TMPDIR to a folder with more room."
    )


def _find_stranded(log: str) -> Path | None:
    """What nsys cannot put where it was told to, it leaves in the temporary folder."""
    streams = map(Path, re.findall(r"(?m)^Generating '(.+\.qdstrm)'", log)[-1:])
    found = (stream.with_suffix(s) for stream in streams for s in (".nsys-rep", ".qdstrm"))
    return next((path for path in found if path.is_file() and path.stat().st_size), None)


def _explain_write_failure(folder: Path, log: str) -> str:
    return disks.explain_full(folder.parent) if nsys.NO_ROOM.search(log) else "It says why above."


def _explain_import(tool: Path | None, capture: Path) -> str:
    if capture.suffix != ".qdstrm":
        return ""
    importer = tool and nsys.find_importer(tool)
    command = shlex.join(map(str, [importer or "QdstrmImporter", "-i", capture]))
    where = "" if importer else ", from a full install of the same Nsight Systems"
    return f"To make a report of it, run `{command}`{where}."


BACKEND = Nsys()
