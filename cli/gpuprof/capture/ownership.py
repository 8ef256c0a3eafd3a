"""Which files gpuprof wrote. `--force` replaces those and the one that the user names, no other."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from gpuprof.capture.backends import BACKENDS
from gpuprof.capture.job import Job
from gpuprof.capture.output_names import OutputNames
from gpuprof.system.cache import checksum

_PUBLISHING_S = 600  # at most, from a profile to its config


class _Versions(msgspec.Struct):
    gpuprof: str


class _Facts(msgspec.Struct):
    versions: _Versions
    backend: str
    mode: str
    files: dict[str, str] | None = None


def list_own_files(names: OutputNames) -> dict[str, str] | None:
    """The checksum of each file that `.run.json` vouches for. None if that is not gpuprof's."""
    try:
        facts = msgspec.json.decode(names.facts.read_bytes(), type=_Facts)
        return _infer_files(names, facts) if facts.files is None else facts.files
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


def _infer_files(names: OutputNames, facts: _Facts) -> dict[str, str]:
    """For a `.run.json` that lists none: those that its run would have written, just before it."""
    paths = [names.config, *([names.timeline] if facts.mode == "kAll" else [])]
    for suffix in BACKENDS[facts.backend].suffixes if facts.backend in BACKENDS else ():
        own = OutputNames(names.folder, names.stem, suffix)
        paths += [own.profile, *own.existing_per_process()]
    times = {path: path.stat().st_mtime for path in paths if path.is_file()}
    earliest, finished = times.get(names.config, 0) - _PUBLISHING_S, names.facts.stat().st_mtime
    written = [path for path, time in times.items() if earliest <= time <= finished]
    return {
        path.name: checksum(path) for path in written if path == names.config or _is_profile(path)
    }


def _is_profile(path: Path) -> bool:
    from gpuprof import readers
    from gpuprof.readers.formats import FORMATS

    return readers.format_of(path) in FORMATS
