"""The one place that puts files on disk: whole or not at all, and over old ones only if forced."""

import errno
import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuprof.errors import GpuprofError
from gpuprof.system import disks, owners
from gpuprof.system.owners import STAGING_PREFIX, Owner
from gpuprof.system.signals import signals_deferred
from gpuprof.wording import spell


class NameTakenError(GpuprofError):
    """An output exists, or another gpuprof is writing it."""


@dataclass(frozen=True)
class Staging:
    """A hidden folder beside the outputs, where they are written before they get their names."""

    folder: Path
    force: bool

    def path(self, output: Path) -> Path:
        return self.folder / output.name

    def publish(self, files: Mapping[Path, Path]) -> None:
        """Give staged files (the values) their final names (the keys)."""
        with signals_deferred():
            for output, staged in files.items():
                if self.force:
                    shutil.move(staged, os.path.realpath(output))
                elif not _move_unless_taken(staged, output):
                    kept = self.folder.with_name(self.folder.name.lstrip("."))
                    self.folder.rename(kept)
                    raise GpuprofError(
                        f"{output} appeared while gpuprof was working, and was left as it is. "
                        f"The new files are in {kept}; use {spell('--force')} to replace files."
                    )


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def claim(
    outputs: Sequence[Path],
    *,
    force: bool,
    inputs: Iterable[Path] = (),
    discard: Callable[[Path], object] = _remove,
) -> Iterator[Staging]:
    """Reserve names in one folder, or refuse. In the end, `discard` gets the staging folder."""
    inputs = list(inputs)
    check(outputs, force=force, inputs=inputs)
    parent = outputs[0].parent
    with ExitStack() as stack:
        _sweep(parent)
        try:
            for output in sorted(outputs):
                stack.enter_context(_locked(output))
            folder = Path(tempfile.mkdtemp(prefix=STAGING_PREFIX, dir=parent)).resolve()
        except OSError as error:
            raise GpuprofError(
                f"Cannot write in {parent.resolve()}: {error.strerror}. Choose another folder."
            ) from error
        stack.callback(discard, folder)
        check(outputs, force=force, inputs=inputs)  # a rival may have finished before the lock
        try:
            Owner.of_this_process().sign(folder)
            yield Staging(folder, force)
        except OSError as error:
            # Polars reports a failed write without its errno.
            is_unnamed = error.filename is None or STAGING_PREFIX in str(error.filename)
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, None) and disks.is_full(folder)
            if not (is_unnamed and is_full):
                raise
            raise GpuprofError(
                f"Could not write {outputs[0]}. {disks.explain_full(parent)} Make room there, or "
                "choose another folder."
            ) from error


def _sweep(parent: Path) -> None:
    """Remove what killed commands left, but for captures, which the next run recovers."""
    for folder in owners.list_staging_folders(parent):
        with suppress(OSError):
            owner = owners.read_owner(folder)
            if owner and not owner.stem and owners.is_abandoned(folder, owner):
                _remove(folder)
    for lock in parent.glob(f"{STAGING_PREFIX}{'[0-9a-f]' * 16}.lock"):
        with suppress(OSError), lock.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if time.time() - lock.stat().st_mtime > 1:  # or its maker is about to take it
                lock.unlink()


def check(outputs: Sequence[Path], *, force: bool, inputs: Sequence[Path] = ()) -> None:
    """Refuse names that cannot or must not be written."""
    for output in outputs:
        if not output.parent.is_dir():
            raise GpuprofError(
                f"Cannot write {output}: there is no folder {output.parent}. Create it first."
            )
        if not output.exists():
            continue
        if not output.is_file():
            raise GpuprofError(f"{output} is a folder or a device. Name a file to write.")
        if any(source.exists() and output.samefile(source) for source in inputs):
            raise GpuprofError(
                f"{output} is also an input, and inputs are never replaced, even with "
                f"{spell('--force')}. Choose another output name."
            )
    taken = [str(output) for output in outputs if os.path.lexists(output)]
    if taken and not force:
        exist, them = ("exists", "it") if len(taken) == 1 else ("exist", "them")
        raise NameTakenError(
            f"{', '.join(taken)} already {exist}. "
            f"Add {spell('--force')} to replace {them}, or choose another output name."
        )


@contextmanager
def _locked(output: Path) -> Iterator[None]:
    """Hold a name against other gpuprof processes. The lock dies with its holder."""
    digest = hashlib.sha256(os.fsencode(output.name)).hexdigest()[:16]
    path = output.with_name(f"{STAGING_PREFIX}{digest}.lock")
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = os.path.samestat(os.fstat(lock.fileno()), path.stat())
        except (BlockingIOError, FileNotFoundError):
            held = False
        except OSError:
            held = True  # some cluster file systems have no locks; publishing still has one winner
        if not held:
            raise NameTakenError(
                f"Another gpuprof is writing {output}. Choose another output name, "
                f"or wait for it and then add {spell('--force')}."
            )
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def _move_unless_taken(source: Path, target: Path) -> bool:
    try:
        target.hardlink_to(source)  # unlike a rename, this fails if the name is taken
    except FileExistsError:
        return False
    except OSError:  # a file system without hard links
        try:
            target.touch(exist_ok=False)
        except FileExistsError:
            return False
        source.replace(target)
    source.unlink(missing_ok=True)
    return True
