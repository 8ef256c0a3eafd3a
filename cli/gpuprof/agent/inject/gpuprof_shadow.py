"""Sends Python's writes to a shadow of the file system, from which it also reads them back.

The shadow of /a/b is ROOT/a/b. When a folder is first written in, its shadow is made and filled
with a *stand-in* for each entry: a link to the real one. After that, creating, renaming, deleting
and listing are the system's own calls on the shadow, and all of a job's processes agree. A
stand-in is replaced by a copy when its file is changed.

This runs before any other import, since modules such as pathlib keep the functions they first see.
"""

from __future__ import annotations

import builtins
import errno
import fcntl
import io
import os
import posix
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

VARIABLE = "GPUPROF_SHADOW"  # the root, and then the folders that are written directly
_STAND_IN = "/./././"  # begins the target of one
_MOST_LINKS = 40
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
# Why a path is wanted: to read it, to add or remove its name, or to change some or all of it.
READ, ADD, REMOVE, CONTENT, REPLACE = range(5)
_real_open = io.open
_root, *_direct = os.environ.get(VARIABLE, "").split(os.pathsep)
_lock = f"{_root}.lock"  # it grows whenever a path may have come to lead elsewhere
_untouched: dict[str, tuple[int, bool]] = {}  # by folder, with the size of the lock then


def locate(path: Any, use: int = READ, *, follow: bool = True, dir_fd: int | None = None) -> Any:
    """Where a path really is. For any `use` but READ, it is then safe to change."""
    if path is None or isinstance(path, int) or path == "":
        return path
    given = os.fspath(path)
    text = given if isinstance(given, str) else os.fsdecode(given)
    if text[:1] != "/":
        base = posix.getcwd() if dir_fd is None else posix.readlink(f"/proc/self/fd/{dir_fd}")
        text = f"{base}/{text}"
    if use == READ and (_is_untouched(text) or not _exists(_root)):
        return path
    virtual = _resolve(_unmap(text), follow)
    if use != READ and not _is_direct(virtual):
        _prepare(virtual, use)
    if use == REMOVE and _exists(_root):
        _note_change()
    found = _map(virtual)
    return os.fsencode(found) if isinstance(given, bytes) else found


def _is_untouched(path: str) -> bool:
    """Whether it is a file of a folder that is still the real one. A job may read thousands in a
    step, so this takes two calls of the system, with or without a shadow."""
    folder, _, name = path.rpartition("/")
    try:
        changes = posix.stat(_lock).st_size
    except OSError:
        changes = 0
    known = _untouched.get(folder)
    if not known or known[0] != changes:
        try:
            seen = posix.stat(_map(_resolve(_unmap(folder), True)))
            is_real = _unmap(folder) == folder and os.path.samestat(seen, posix.stat(f"{folder}/"))
        except OSError:
            is_real = False
        known = _untouched[folder] = changes, is_real
    return known[1] and name not in ("", "..") and not _read_link(path)


def _is_direct(virtual: str) -> bool:
    return any(f"{virtual}/".startswith(f"{folder}/") for folder in _direct)


def _map(virtual: str) -> str:
    return virtual if _is_direct(virtual) or not _exists(_root) else _root + virtual


def _unmap(path: str) -> str:
    return path[len(_root) :] or "/" if f"{path}/".startswith(f"{_root}/") else path


def _exists(path: str) -> bool:
    return posix.access(path, os.F_OK)


def _read_link(path: Any) -> str:
    try:
        return os.fsdecode(posix.readlink(path))
    except OSError:
        return ""


def _is_stand_in(path: Any) -> bool:
    return not isinstance(path, int) and _read_link(path).startswith(_STAND_IN)


def _resolve(path: str, follow: bool) -> str:
    """Without the program's own links, as it sees them."""
    done, waiting, links = "", path.rstrip("/").split("/")[::-1], 0
    while waiting:
        name = waiting.pop()
        if name == "..":
            done = done.rpartition("/")[0]
        elif name not in ("", "."):
            is_followed = (follow or waiting) and not done.startswith(("/proc", "/dev"))
            target = _read_link(_map(f"{done}/{name}")) if is_followed else ""
            if not target or target.startswith(_STAND_IN):
                done += f"/{name}"
            elif (links := links + 1) > _MOST_LINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            else:
                done = "" if target.startswith("/") else done
                waiting += target.split("/")[::-1]
    return done or "/"


def _note_change() -> None:
    with _real_open(_lock, "ab") as lock:
        lock.write(b".")


def _prepare(virtual: str, use: int) -> None:
    with _real_open(_lock, "ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _exists(_root):
            _fill_folder(_root, "/")
        *folders, name = virtual.split("/")[1:]
        path = _root
        for folder in folders:
            path += f"/{folder}"
            if _is_stand_in(path) and stat.S_ISDIR(posix.stat(path).st_mode):
                _fill_folder(path, _read_link(path))
        if use != ADD and _is_stand_in(path := f"{path}/{name}"):
            _copy(path, use)


def _fill_folder(path: str, real: str) -> None:
    posix.mkdir(draft := f"{_root}.draft")
    for name in posix.listdir(real):
        entry = f"{real}/{name}"
        posix.symlink(_read_link(entry) or _STAND_IN + entry, f"{draft}/{name}")
    if _exists(path):
        posix.unlink(path)
    posix.rename(draft, path)
    _note_change()


def _copy(path: str, use: int) -> None:
    facts = posix.stat(path)
    if stat.S_ISDIR(facts.st_mode):
        _fill_folder(path, _read_link(path))
    elif stat.S_ISREG(facts.st_mode) and use != REMOVE:
        with _real_open(draft := f"{_root}.draft", "wb") as copy, _real_open(path, "rb") as file:
            while use == CONTENT and (chunk := file.read(1 << 24)):
                copy.write(chunk)
        posix.chmod(draft, stat.S_IMODE(facts.st_mode))
        posix.utime(draft, ns=(facts.st_atime_ns, facts.st_mtime_ns))
        posix.rename(draft, path)


class _Function:
    """Like a built-in function, it does not become a method when a class holds it."""

    def __init__(self, original: Any, replacement: Callable[..., Any]) -> None:
        self.__wrapped__, self._replacement = original, replacement
        self.__name__ = self.__qualname__ = original.__name__
        self.__module__ = "io" if original is _real_open else "os"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._replacement(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(self.__name__)


def _replace(name: str, replacement: Callable[..., Any]) -> None:
    original = getattr(os, name)
    setattr(os, name, function := _Function(original, replacement))
    for able in (os.supports_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(function)


def _redirect(name: str, use: int, *, follows: bool = True) -> None:
    original = getattr(posix, name)

    def redirected(path: Any = ".", *args: Any, **kwargs: Any) -> Any:
        follow = follows and kwargs.get("follow_symlinks", True)
        found = locate(path, use, follow=follow, dir_fd=kwargs.get("dir_fd"))
        if use == READ and not follow and found is not path and _is_stand_in(found):
            found = _read_link(found)
        try:
            return original(found, *args, **kwargs)
        except OSError as error:
            error.filename = path if isinstance(path, int) else os.fspath(path)
            raise

    _replace(name, redirected)


def _open_descriptor(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
    use = REPLACE if flags & os.O_TRUNC else CONTENT if flags & _WRITING else READ
    use = ADD if flags & os.O_EXCL and flags & os.O_CREAT else use
    found = locate(path, use, follow=not flags & os.O_NOFOLLOW, dir_fd=dir_fd)
    if flags & os.O_NOFOLLOW and _is_stand_in(found):
        flags &= ~os.O_NOFOLLOW
    try:
        return posix.open(found, flags, mode, dir_fd=dir_fd)
    except OSError as error:
        error.filename = os.fspath(path)
        raise


def _open_file(*args: Any, **kwargs: Any) -> Any:
    if len(args) < 8 and kwargs.get("opener") is None:
        kwargs["opener"] = lambda path, flags: _open_descriptor(path, flags, 0o666)
    return _real_open(*args, **kwargs)


def _rename(
    src: Any, dst: Any, *, src_dir_fd: int | None = None, dst_dir_fd: int | None = None
) -> None:
    old = locate(src, REMOVE, follow=False, dir_fd=src_dir_fd)
    new = locate(dst, REMOVE, follow=False, dir_fd=dst_dir_fd)
    try:
        posix.rename(old, new)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        import shutil  # an overlay cannot always rename a folder, and the shadow is elsewhere

        is_folder = os.path.isdir(src)
        shutil.copytree(src, dst, symlinks=True) if is_folder else shutil.copy2(src, dst)
        shutil.rmtree(src) if is_folder else os.unlink(src)


def _link(src: Any, dst: Any, **options: Any) -> None:
    posix.link(locate(src, CONTENT), locate(dst, ADD, follow=False), **options)


def _symlink(src: Any, dst: Any, *args: Any, dir_fd: int | None = None, **kwargs: Any) -> None:
    posix.symlink(src, locate(dst, ADD, follow=False, dir_fd=dir_fd), *args, **kwargs)


def _change_folder(path: Any) -> None:
    """Native code goes on reading the real one, if there is one."""
    found = locate(path)
    real = _unmap(found) if isinstance(found, str) and _exists(found) else found
    posix.chdir(real if isinstance(real, str) and _exists(real) else found)


class _Entry:
    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(folder, name)

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self.path).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())


class _Listing:
    def __init__(self, folder: Any) -> None:
        self._entries = iter([_Entry(folder, name) for name in os.listdir(folder)])

    def __iter__(self) -> Iterator[_Entry]:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Listing:
        return self

    def close(self, *_: object) -> None:
        pass

    __exit__ = close


def _scan(path: Any = ".") -> Any:
    """A folder that is still the real one is listed by the system, which is quicker."""
    path = "." if path is None else path
    if not isinstance(path, int) and _exists(_root):
        try:
            is_real = os.path.samestat(posix.stat(locate(path)), posix.stat(path))
        except OSError:
            is_real = False
        if not is_real:
            return _Listing(os.fspath(path))
    return posix.scandir(path)


def install() -> None:
    for name in ("stat", "access", "listdir", "listxattr", "getxattr", "statvfs"):
        _redirect(name, READ)
    for name in ("lstat", "readlink"):
        _redirect(name, READ, follows=False)
    for name in ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr"):
        _redirect(name, CONTENT)
    for name in ("mkdir", "mkfifo"):
        _redirect(name, ADD, follows=False)
    for name in ("unlink", "remove", "rmdir"):
        _redirect(name, REMOVE, follows=False)
    replacements: dict[str, Callable[..., Any]] = {
        "open": _open_descriptor,
        "rename": _rename,
        "replace": _rename,
        "link": _link,
        "symlink": _symlink,
        "scandir": _scan,
        "chdir": _change_folder,
        "getcwd": lambda: _unmap(posix.getcwd()),
    }
    for name, replacement in replacements.items():
        _replace(name, replacement)
    builtins.open = io.open = _Function(_real_open, _open_file)
