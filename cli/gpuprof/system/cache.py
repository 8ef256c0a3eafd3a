"""A private, bounded folder of results that were slow to make. It may fail, and nobody minds.

An entry is one file, `KEY-CHECKSUM.clean`, which gets its name only when it is whole.
"""

import hashlib
import os
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import xxhash

from gpuprof.errors import GpuprofError

_DEFAULT_MIB = 4096
_SUFFIX = ".clean"  # entries that end in .entry may hold an environment, so they are deleted
_OURS = re.compile(r"[0-9a-f]{32}-([0-9a-f]{32}\.(clean|entry)|\w+\.draft)")
_ABANDONED_S = 24 * 3600


def folder() -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return Path(os.environ.get("GPUPROF_CACHE_DIR") or home / "gpuprof")


def limit() -> int:
    text = os.environ.get("GPUPROF_CACHE_MIB") or str(_DEFAULT_MIB)
    if not text.isdecimal():
        raise GpuprofError(f"GPUPROF_CACHE_MIB is {text!r}. Set it to a whole number of MiB.")
    return int(text) << 20


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def key(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def fetch(entry_key: str) -> Path | None:
    """The entry, if it is there, whole and the user's own."""
    with suppress(OSError):
        for path in folder().glob("*.entry"):
            if _OURS.fullmatch(path.name):
                path.unlink()
    with suppress(OSError):
        for path in folder().glob(f"{entry_key}-*{_SUFFIX}"):
            if path.stat().st_uid == os.getuid() and path.stem.endswith(checksum(path)):
                with suppress(OSError):
                    os.utime(path)  # the least recently used go first
                return path
            path.unlink()
    return None


def store(entry_key: str, write: Callable[[Path], object], *, size: int) -> None:
    """Keep what `write` puts in a file, which will be about `size` bytes."""
    if size > limit() // 2:
        return
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, name = tempfile.mkstemp(".draft", f"{entry_key}-", folder())  # mode 600
        os.close(descriptor)
        draft = Path(name)
        try:
            write(draft)
            draft.replace(draft.with_name(f"{entry_key}-{checksum(draft)}{_SUFFIX}"))
        finally:
            draft.unlink(missing_ok=True)
        _evict()


def remove(entry_key: str) -> None:
    with suppress(OSError):
        for path in folder().glob(f"{entry_key}-*{_SUFFIX}"):
            path.unlink()


def entries() -> dict[Path, os.stat_result]:
    found: dict[Path, os.stat_result] = {}
    with suppress(FileNotFoundError, NotADirectoryError):
        for path in folder().iterdir():
            with suppress(FileNotFoundError):  # another command has just evicted it
                found |= {path: path.stat()} if _OURS.fullmatch(path.name) else {}
    return found


def clear() -> None:
    for path in entries():
        path.unlink(missing_ok=True)


def _evict() -> None:
    room = limit()
    for path, facts in sorted(entries().items(), key=lambda entry: -entry[1].st_mtime_ns):
        is_draft = path.suffix == ".draft"
        room -= 0 if is_draft else facts.st_size
        if (time.time() - facts.st_mtime > _ABANDONED_S) if is_draft else room < 0:
            path.unlink(missing_ok=True)
