"""A tar or zip file as a temporary folder."""

import os
import posixpath
import shutil
import stat
import tarfile
import tempfile
import time
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO
from weakref import finalize

from gpuprof.errors import GpuprofError
from gpuprof.readers import is_tar, limits
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.wording import first_few

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, ValueError, RecursionError)
_ENCRYPTED = 1  # a bit of a zip member's flags
# zipfile expands the other methods without any bound.
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class Archive:
    """An archive, unpacked for as long as this lasts. One inside another shares its limits.

    Links are made last, and only to its own files, so none can lead out of the folder.
    """

    def __init__(self, path: Path, name: str, outer: "Archive | None" = None) -> None:
        self.damage = ""  # why some of it is missing
        self._outer = outer
        self._links: dict[str, str] = {}
        self._members = self._expanded = 0
        try:
            self._source = Source(path, name)
            self.folder = Path(tempfile.mkdtemp(prefix="gpuprof-"))
            finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
            self._unpack()
        except OSError as error:
            fix = "Check its permissions, and that the temporary folder (TMPDIR) has room."
            raise GpuprofError(f"Cannot unpack {name}: {error.strerror}. {fix}") from error

    def _unpack(self) -> None:
        try:
            with self._source.plain_file() as path:
                (self._untar if is_tar(self._source.head) else self._unzip)(path)
        except _DAMAGE as error:
            self._note_damage(f"is damaged or cut short ({error}). Copy it again.")
        self._make_links()

    def _make_links(self) -> None:
        targets = {name: self._follow(name) for name in self._links}
        for name, target in targets.items():
            if target and target.is_file() and not os.path.lexists(place := self._place(name)):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(target)
        if missing := [name for name, target in targets.items() if not target]:
            self._note_damage(
                f"has links to what is not in it ({first_few(missing)}). Pack it again with "
                "`tar --dereference`, or with zip and no -y."
            )

    def _follow(self, link: str) -> Path | None:
        name = posixpath.normpath(posixpath.join(posixpath.dirname(link), self._links[link]))
        is_inside = not name.startswith(("/", "../")) and self._place(name).exists()
        return self._place(name) if is_inside else None

    def _untar(self, path: Path) -> None:
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                self._count(member.size)
                place = self._place(member.name)
                if member.isfile() and (content := tar.extractfile(member)):
                    _write(place, content, member.mtime)
                elif member.issym():
                    self._links[member.name] = member.linkname
                elif (
                    member.islnk()
                    and not place.exists()
                    and (original := self._place(member.linkname)).is_file()
                ):
                    self._count(original.stat().st_size)
                    _write(place, original.open("rb"), member.mtime)
            file.seek(tar.offset)  # tarfile takes a cut, or a bad header, for the end
            if set(file.read(limits.MIB)) != {0}:
                self._note_damage(
                    "is cut short or damaged, so files may be missing. Copy it again."
                )

    def _unzip(self, path: Path) -> None:
        refused, damaged = [], []
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                self._count(member.file_size)
            for member in archive.infolist():
                if member.filename.endswith(("/", "\\")):
                    continue
                if member.flag_bits & _ENCRYPTED or member.compress_type not in _ZIP_METHODS:
                    refused.append(member.filename)
                    continue
                place = self._place(member.filename)
                try:
                    if stat.S_ISLNK(member.external_attr >> 16):
                        self._links[member.filename] = os.fsdecode(archive.open(member).read(4096))
                        continue
                    _write(place, archive.open(member), time.mktime((*member.date_time, 0, 0, -1)))
                except (*_DAMAGE, NotImplementedError):
                    place.unlink(missing_ok=True)  # its digits may be wrong
                    damaged.append(member.filename)
        if damaged:
            self._note_damage(f"has damaged files ({first_few(damaged)}). Copy it again.")
        if refused:
            self._note_damage(
                f"has files that are encrypted, or compressed other than by deflate "
                f"({first_few(refused)}). Unpack it first."
            )

    def _count(self, size: int) -> None:
        if self._outer:
            self._outer._count(size)
        self._members += 1
        self._expanded += size
        self._source.check_expansion(self._source.identity[0], self._expanded)
        if self._members > limits.ARCHIVE_MEMBERS:
            raise BadProfileError(
                self._source,
                f"holds more than the limit of {limits.ARCHIVE_MEMBERS:,} files. Unpack it first.",
            )

    def _place(self, member: str) -> Path:
        parts = PurePosixPath(member.replace("\\", "/").lstrip("/")).parts
        return self.folder.joinpath(*(part for part in parts if part != ".."))

    def _note_damage(self, problem: str) -> None:
        self.damage = f"{self.damage} {self._source.name} {problem}".lstrip()


def _write(path: Path, content: IO[bytes], changed: float) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with content, path.open("wb") as file:
        shutil.copyfileobj(content, file)
    os.utime(path, (0, min(max(changed, 0), time.time())))  # it tells a stale export
