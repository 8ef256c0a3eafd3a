"""Staging folders for captures, which outlive a gpuprof that is killed until the next one looks."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import psutil

from gpuprof.capture.backends import BACKENDS
from gpuprof.capture.backends.base import Backend
from gpuprof.capture.job import Job
from gpuprof.capture.output_names import REPORT_SUFFIX, OutputNames
from gpuprof.capture.ownership import find_foreign_files
from gpuprof.errors import GpuprofError
from gpuprof.protocol.status import Status
from gpuprof.system import disks, owners, tools
from gpuprof.system.outputs import NameTakenError, Staging, check, claim
from gpuprof.system.owners import Owner
from gpuprof.wording import spell

Say = Callable[[str], object]

# The suffix of each staged file that is a capture, and the one that it gets.
_CAPTURES = {
    **{suffix: suffix for b in BACKENDS.values() if b.is_external for suffix in b.suffixes},
    ".trace": ".json",
    ".tmp": ".json",
    ".qdrep": ".qdrep",
    ".qdstrm": ".qdstrm",
}


@contextmanager
def stage(
    job: Job, outputs: list[Path] | None = None, *, force: bool, warn: Say
) -> Iterator[Staging]:
    """Claim the job's names, or just `outputs`, with a folder that throws no capture away."""
    inputs = [*job.config.files, *job.program.files, *job.kernels.files]
    ranks = job.names.existing_per_process() if outputs is None else []
    outputs = outputs or job.outputs
    if foreign := find_foreign_files(job, [*outputs, *ranks]):
        raise NameTakenError(
            f"This run would replace {', '.join(map(str, foreign))}, which gpuprof did not write "
            f"or which has changed since. Choose another name with {spell('-o')}."
        )
    check(ranks, force=force, inputs=inputs)
    owner = msgspec.structs.replace(
        Owner.of_this_process(),
        stem=job.names.stem,
        temporary_folder=str(disks.temporary_folder()) if job.backend.needs_relay else "",
        keeps_report=job.names.suffix == REPORT_SUFFIX,
    )
    discard = partial(_rescue, owner=owner, warn=warn)
    with claim(outputs, force=force, inputs=inputs, discard=discard) as staging:
        if disks.is_full(staging.folder):
            raise GpuprofError(f"{disks.explain_full(job.names.folder)} Make room there.")
        owner.sign(staging.folder)
        yield staging


def recover(parent: Path, warn: Say) -> None:
    """Publish the captures that earlier runs left in this folder, or say where they are."""
    for folder in owners.list_staging_folders(parent):
        with suppress(OSError, GpuprofError):
            _recover_folder(folder, warn)


def _recover_folder(folder: Path, warn: Say) -> None:
    owner, captures = owners.read_owner(folder), _find_captures(folder)
    if owner is None and captures:
        warn(f"An earlier run seems to have left a capture: {', '.join(map(str, captures))}")
        _warn_of_secrets(captures, warn)
    elif not owners.is_abandoned(folder, owner):
        return
    elif owner is None:  # the program emptied it, or it is not gpuprof's at all
        for path in folder.glob("*.status"):
            path.unlink()
        folder.rmdir()
    elif not owner.stem:
        shutil.rmtree(folder, ignore_errors=True)
    elif _is_being_written(folder):
        warn(
            f"An earlier gpuprof was killed, and its capture is still being written in {folder}. "
            "The next run here will recover it."
        )
    else:
        _rescue(folder, owner, warn)
        _warn_of_secrets(_protect_streams(owner), warn)


def _protect_streams(owner: Owner) -> list[Path]:
    """An nsys that is killed leaves its raw stream in the temporary folder, for anyone to read."""
    if not (owner.temporary_folder and owner.is_local):
        return []
    folder = Path(owner.temporary_folder)
    streams = [*folder.glob("nsys-report-*.qdstrm"), *folder.glob("nsys-*/nsys-report-*.qdstrm")]
    found = [
        p for p in streams if p.stat().st_uid == os.getuid() and p.stat().st_mtime >= owner.started
    ]
    for path in found:
        path.chmod(0o600)
    return found


def _is_being_written(folder: Path) -> bool:
    if any(p.is_local and p.is_running and not p.finished for p in Status.all_in(folder)):
        return True
    commands = (process.info["cmdline"] or () for process in psutil.process_iter(["cmdline"]))
    return any(f"/{folder.name}/" in word for command in commands for word in command)


def _find_captures(folder: Path) -> list[Path]:
    files = (path for path in folder.iterdir() if path.suffix in _CAPTURES)
    return sorted(path for path in files if path.stat().st_size)


def _rescue(folder: Path, owner: Owner, warn: Say) -> None:
    """Remove a staging folder, after giving any capture in it a visible name."""
    try:
        statuses = Status.all_in(folder)
        writers = {status.file(folder, "trace"): status for status in statuses}
        # A launcher's trace, or a DataLoader worker's, is no loss.
        idle = [status for status in statuses if not status.active]
        has_worker = len(idle) < len(statuses)
        found = [
            path
            for path in _find_captures(folder)
            if not (has_worker and (writers.get(path) in idle or _is_idles(path, idle)))
        ]
        captures = dict(_clean(path, owner) for path in found)
        names = OutputNames(folder.parent, owner.stem, "").unused("recovered")
        assigned = names.assign(list(map(writers.get, captures)), several=len(captures) > 1)
        files = {
            replace(own, suffix=_CAPTURES[path.suffix]).profile: path
            for own, path in zip(assigned, captures, strict=True)
        }
        Staging(folder, force=False).publish(files)
    except FileNotFoundError:
        return
    except OSError as error:
        warn(f"A capture is still in {folder}, and could not be moved: {error.strerror}.")
        _warn_of_secrets(_find_captures(folder), warn)
        return
    if files:
        warn(f"Recovered a capture that had not been published: {', '.join(map(str, files))}")
        _warn_of_secrets([name for name, path in files.items() if not captures[path]], warn)
    shutil.rmtree(folder, ignore_errors=True)


def _clean(capture: Path, owner: Owner) -> tuple[Path, bool]:
    """The file to keep, and whether it is clean."""
    backend = _find_backend(capture)
    if backend is None:
        return capture, True
    if not (owner.keeps_report and capture.suffix == REPORT_SUFFIX):
        with suppress(GpuprofError, OSError):
            return backend.clean(tools.find_tool(backend.name), capture, capture.parent), True
    capture.chmod(0o600)
    return capture, False


def _find_backend(capture: Path) -> Backend | None:
    """The NVIDIA tool that wrote it."""
    suffix = REPORT_SUFFIX if capture.suffix in (".qdrep", ".qdstrm") else capture.suffix
    return next((b for b in BACKENDS.values() if b.secrets and suffix in b.suffixes), None)


def _warn_of_secrets(raw: list[Path], warn: Say) -> None:
    for path in raw:
        if backend := _find_backend(path):
            warn(backend.warn_of_secrets(path))


def _is_idles(path: Path, idle: list[Status]) -> bool:
    return any(path.stem.endswith(f".pid{status.pid}") for status in idle)
