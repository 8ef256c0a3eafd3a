"""Which files gpuprof wrote. `--force` replaces those and the one that the user names, no other."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from gpuprof.capture.backends import BACKENDS
from gpuprof.capture.job import Job
from gpuprof.capture.output_names import OutputNames
from gpuprof.system.cache import checksum


class _Versions(msgspec.Struct):
    gpuprof: str


class _Facts(msgspec.Struct):
    versions: _Versions
    backend: str
    files: dict[str, str] | None = None


def list_own_files(names: OutputNames) -> dict[str, str] | None:
    """The checksum of each file that `.run.json` vouches for. None if that is not gpuprof's."""
    try:
        facts = msgspec.json.decode(names.facts.read_bytes(), type=_Facts)
        return _infer_files(names, facts.backend) if facts.files is None else facts.files
    except (OSError, ValueError, RecursionError):
        return None


def find_foreign_files(job: Job, paths: Iterable[Path]) -> list[Path]:
    existing = [path for path in paths if path.is_file() and path != job.output]
    if not existing or (own := list_own_files(job.names)) is None:
        return existing
    others = (path for path in existing if path != job.names.facts)
    return [path for path in others if not _is_unchanged(path, own.get(path.name))]


def _is_unchanged(path: Path, recorded: str | None) -> bool:
    with suppress(OSError):
        return recorded is not None and checksum(path) == recorded
    return False


def _infer_files(names: OutputNames, backend: str) -> dict[str, str]:
    """A `.run.json` without a list of files was the last that its run wrote."""
    paths = [names.config, names.timeline]
    for suffix in BACKENDS[backend].suffixes if backend in BACKENDS else ():
        own = OutputNames(names.folder, names.stem, suffix)
        paths += [own.profile, *own.existing_per_process()]
    finished = names.facts.stat().st_mtime_ns
    return {p.name: checksum(p) for p in paths if p.is_file() and p.stat().st_mtime_ns <= finished}
