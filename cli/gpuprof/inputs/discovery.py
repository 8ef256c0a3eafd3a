"""From files, folders, archives and globs to the files to read, so that no run counts twice."""

import glob
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gpuprof import readers
from gpuprof.errors import GpuprofError
from gpuprof.inputs import patterns
from gpuprof.inputs.duplicates import Found, copies_among, is_made_by_run
from gpuprof.inputs.pipes import SavedPipe
from gpuprof.readers.formats import FORMATS
from gpuprof.readers.source import Source
from gpuprof.wording import first_few

_DEEPEST = 3
_DATED_RUNS = "plugins/profile"  # where TensorBoard's layout has a folder for each
# Checkpoints and workbooks are zip files too, so in a folder the name must agree.
_ARCHIVE_SUFFIX = re.compile(r"(?i)\.(zip|tar(\.\w+)?|tgz|txz|tbz2?|tzst)$")
_JOB_OUTPUT = re.compile(r"\.(err|out|log|txt|[eo]\d*)$|^[^.]*$")

_Groups = list[list[Found]]  # of files that lie together


def discover(given: Iterable[Path]) -> tuple[list[Found], list[str]]:
    """The files, each once, and notes on those that were passed over."""
    found: dict[tuple[str, str], Found] = {}
    search = _Search()
    for path in {os.path.realpath(path): path for path in given}.values():
        for group in search.expand(path):
            for entry in search.drop_copies(group):
                leader = _find_leader(entry)
                key = os.path.realpath(leader.path), entry.error
                found.setdefault(key, leader if entry.kind else entry)
    notes, named = search.notes, [entry for entry in found.values() if entry.kind is None]
    if 1 < len(named) <= 100:  # as from the shell's own globbing
        typed = [replace(entry, kind=readers.format_of(entry.path)) for entry in named]
        for copy, original in copies_among(typed).items():
            if copy.path.name.partition(".")[0] == original.path.name.partition(".")[0]:
                notes.append(f"{copy.name} seems to repeat {original.name}, and both are counted.")
    return list(found.values()), notes


def _find_leader(entry: Found) -> Found:
    """Of files that are one profile, the largest stands for all."""
    for known in FORMATS.values():
        siblings = known.list_siblings(entry.path)
        if siblings and readers.format_of(entry.path) == known.name:
            path = max([entry.path, *siblings], key=lambda own: (own.stat().st_size, own))
            return replace(entry, path=path, name=str(Path(entry.name).with_name(path.name)))
    return entry


def files_in(given: Iterable[Path]) -> list[Path]:
    """What must not be overwritten: also the skipped copies, but for timelines of the others."""
    found = [
        entry.path
        for path in given
        if path.exists() or glob.has_magic(str(path))  # it may have gone since it was read
        for group in _Search(unpacks=False).expand(path)
        for entry in group
        if entry.kind != "timeline" or all(other.kind == "timeline" for other in group)
    ]
    return found + [
        own for p in found for known in FORMATS.values() for own in known.list_siblings(p)
    ]


@dataclass(frozen=True)
class _Listing:
    profiles: list[Found]
    damaged: list[Found]
    below: list[Found]  # folders and archives
    snapshots: list[Found]  # which are no ranks, so they count only where there is nothing else


class _Search:
    def __init__(self, *, unpacks: bool = True) -> None:
        self.notes: list[str] = []
        self._unpacks = unpacks
        self._skipped: list[Found] = []

    def expand(self, path: Path) -> _Groups:
        place, self._skipped = Found(path.absolute(), str(path)), []
        if self._unpacks and (path.is_fifo() or path.is_socket()):
            pipe = SavedPipe(path)
            place = replace(place, path=pipe.path, keeper=pipe)
        if path.is_dir():
            groups, problem = self._search(place, _DEEPEST), "is a folder with no profile in it"
        elif _is_archive(place.path):
            groups, problem = self._search(place, _DEEPEST), "is an archive with no profile in it"
        elif path.exists():
            return [[place]]
        elif archive := next(filter(_is_archive, path.parents), None):
            groups, problem = self._take_from(archive, path), f"is not in {archive}"
        else:
            listing = self._list([Found(m.absolute(), str(m)) for m in patterns.match(path)])
            archives = [entry for entry in listing.below if entry.kind]
            groups = self._choose(replace(listing, below=archives), f"that match {path}", _DEEPEST)
            problem = "matches no profile" if glob.has_magic(str(path)) else "does not exist"
        if not any(groups):
            reasons = filter(None, map(_explain, self._skipped))
            raise GpuprofError(f"{path} {problem}. {next(reasons, 'Check the path.')}")
        return groups

    def drop_copies(self, group: list[Found]) -> list[Found]:
        copies = copies_among(group)
        self.notes += [
            f"Skipped {copy.name}, which seems to repeat {original.name}. Name it to read it."
            for copy, original in copies.items()
            if not is_made_by_run(copy, group)
        ]
        return [entry for entry in group if entry not in copies]

    def _search(self, place: Found, depth: int) -> _Groups:
        """A folder or an archive."""
        damaged: list[Found] = []
        if not place.path.is_dir():
            if not self._unpacks:
                return [[place]]
            place, damaged = _unpack(place)
        entries = _list_folder(place)
        while place.keeper and len(entries) == 1 and entries[0].path.is_dir():
            place, entries = entries[0], _list_folder(entries[0])  # tar keeps the whole path
        return [damaged, *self._choose(self._list(entries), f"in {place.name}", depth)]

    def _choose(self, listing: _Listing, where: str, depth: int) -> _Groups:
        groups = self._choose_profiles(listing, where, depth)
        names = [entry.name for entry in listing.snapshots]
        if any(groups) and names:
            self.notes.append(
                f"Skipped {first_few(names)}: give a snapshot to `gpuprof memory` by name."
            )
        return groups if any(groups) else [listing.snapshots]

    def _choose_profiles(self, listing: _Listing, where: str, depth: int) -> _Groups:
        """Take a folder's profiles, or else those below it: jobs keep a folder for each node."""
        own = _in_natural_order([*listing.profiles, *listing.damaged])
        if listing.profiles and listing.below:
            self.notes.append(
                f"Read the profiles {where}, and not the folders or archives beside them "
                f"({listing.below[0].path.name})."
            )
        if listing.profiles or not depth:
            return [own]
        if len(listing.below) > 1 and (latest := listing.below[-1]).path.parent.match(_DATED_RUNS):
            self.notes.append(f"Read only the latest run {where}: {latest.path.name}.")
            return self._search(latest, depth - 1)
        groups, folders = [own], {entry.path for entry in listing.below if not entry.kind}
        for below in listing.below:
            if below.kind and Path(_ARCHIVE_SUFFIX.sub("", str(below.path))) in folders:
                self.notes.append(f"Skipped {below.name}, which is unpacked beside it.")
                continue
            try:
                groups += self._search(below, depth - 1)
            except GpuprofError as error:
                groups.append([replace(below, kind=readers.DAMAGED, error=str(error))])
        return groups

    def _list(self, entries: list[Found]) -> _Listing:
        listing, others = _Listing([], [], [], []), []
        for entry in _in_natural_order(entries):
            if entry.path.is_dir():
                listing.below.append(entry)
            elif entry.path.is_file() and not _is_by_product(entry.path):
                entry = replace(entry, kind=readers.format_of(entry.path))
                if entry.kind == readers.ARCHIVE and _ARCHIVE_SUFFIX.search(entry.name):
                    listing.below.append(entry)
                elif entry.kind in FORMATS and not FORMATS[entry.kind].has_times:
                    listing.snapshots.append(entry)
                elif entry.kind in (None, readers.ARCHIVE, readers.FOREIGN):
                    others.append(entry)
                else:
                    is_damaged = entry.kind == readers.DAMAGED
                    (listing.damaged if is_damaged else listing.profiles).append(entry)
        self._skipped += others
        for is_foreign, what in ((False, "is not a profile"), (True, "gpuprof does not read")):
            if names := [e.name for e in others if (e.kind == readers.FOREIGN) == is_foreign]:
                self.notes.append(f"Skipped what {what}: {first_few(names)}.")
        return listing

    def _take_from(self, archive: Path, path: Path) -> _Groups:
        """Messages name a file in an archive as if that were a folder, so that path must work."""
        folder, _ = _unpack(Found(archive.absolute(), str(archive)))
        inside = path.relative_to(archive)
        place = replace(folder, path=folder.path / inside, name=str(path))
        if ".." in inside.parts or not place.path.exists():
            return []
        is_container = place.path.is_dir() or _is_archive(place.path)
        return self._search(place, _DEEPEST) if is_container else [[place]]


def _is_archive(path: Path) -> bool:
    with suppress(OSError, GpuprofError):  # reading it will name the fault
        return path.is_file() and readers.is_archive(Source(path))
    return False


def _unpack(packed: Found) -> tuple[Found, list[Found]]:
    """Returns the unpacked folder, and the archive itself if some of it was lost."""
    from gpuprof.inputs.archives import Archive

    outer = packed.keeper if isinstance(packed.keeper, Archive) else None
    archive = Archive(packed.path, packed.name, outer)
    damaged = replace(packed, kind=readers.DAMAGED, error=archive.damage)
    return Found(archive.folder, packed.name, keeper=archive), [damaged] if archive.damage else []


def _list_folder(folder: Found) -> list[Found]:
    return _in_natural_order(
        Found(path, str(Path(folder.name, path.name)), keeper=folder.keeper)
        for path in folder.path.iterdir()
    )


def _in_natural_order(entries: Iterable[Found]) -> list[Found]:
    """The visible ones."""
    visible = (entry for entry in entries if not entry.path.name.startswith((".", "__")))
    return sorted(visible, key=lambda e: re.sub(r"\d+", lambda n: n[0].zfill(20), e.name))


def _is_by_product(path: Path) -> bool:
    """A job may print nothing, and `nsys stats` leaves an empty file for a report without data."""
    may_be_empty = path.name.endswith(("sum.csv", "trace.csv")) or _JOB_OUTPUT.search(path.name)
    is_empty = may_be_empty and not path.stat().st_size
    return bool(is_empty) or path.name.endswith((".run.json", ".conf"))


def _explain(skipped: Found) -> str:
    """Why it is of no use, if it is another profiler's file or a profiler's log without tables."""
    if skipped.kind == readers.ARCHIVE:
        return ""
    try:
        readers.read(skipped.path, name=skipped.name)
    except GpuprofError as error:
        return str(error) if skipped.kind or "nvprof log" in str(error) else ""
    return ""
