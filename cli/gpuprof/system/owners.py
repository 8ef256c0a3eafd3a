"""Whose a staging folder is, so that what a killed gpuprof left can be told from work in hand."""

import os
import platform
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

STAGING_PREFIX = ".gpuprof-"
_FILE = "owner"
# A running capture touches its folder all the time, and no other command takes this long.
_FORSAKEN_S = 3600


class Owner(msgspec.Struct):
    host: str
    pid: int
    started: float
    stem: str = ""  # of a capture's files
    temporary_folder: str = ""  # where its nsys records
    keeps_report: bool = False

    @classmethod
    def of_this_process(cls) -> "Owner":
        return cls(platform.node(), os.getpid(), psutil.Process().create_time())

    @property
    def is_local(self) -> bool:
        return self.host == platform.node()

    @property
    def is_alive(self) -> bool:
        try:
            process = psutil.Process(self.pid)
            is_same = abs(process.create_time() - self.started) < 2
            return is_same and process.status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def sign(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(msgspec.msgpack.encode(self))


def read_owner(folder: Path) -> Owner | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode((folder / _FILE).read_bytes(), type=Owner)
    return None


def list_staging_folders(parent: Path) -> Iterator[Path]:
    """The user's own."""
    for folder in sorted(parent.glob(f"{STAGING_PREFIX}*")):
        with suppress(OSError):
            if folder.is_dir() and not folder.is_symlink() and folder.stat().st_uid == os.getuid():
                yield folder


def is_abandoned(folder: Path, owner: Owner | None) -> bool:
    """Only its age can tell, if it has no owner or one on another host, such as a container."""
    if owner and owner.is_local:
        return not owner.is_alive
    changed = max(path.lstat().st_mtime for path in (folder, *folder.iterdir()))
    return time.time() - changed > _FORSAKEN_S
