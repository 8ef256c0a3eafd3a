"""Starts a command that can write only in some folders: `python confine.py SETTINGS COMMAND...`

Where this process may mount, the working folder gets an overlay, so that any program's writes there
succeed and are then thrown away. Landlock denies what is left. With no command, it prints what it
could do. It is run by path, with nothing but the standard library.
"""

import ctypes
import json
import os
import signal
import struct
import sys
from contextlib import suppress
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_NEW_MOUNTS, _NEW_USERS, _RECURSIVE_AND_PRIVATE = 0x20000, 0x10000000, 0x4000 | 0x40000
_CREATE_RULES, _ADD_RULE, _RESTRICT = 444, 445, 446
_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
# Landlock's rights to write, remove and make; from version 2, to move; from 3, to truncate.
_RIGHTS = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}


def _call(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _lay_over(folder: str, scratch: str) -> None:
    user, group, options = os.getuid(), os.getgid(), "redirect_dir=on"
    if _LIBC.unshare(_NEW_MOUNTS):
        _call(_LIBC.unshare(_NEW_USERS | _NEW_MOUNTS))
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
        options = "userxattr"
    _call(_LIBC.mount(None, b"/", None, _RECURSIVE_AND_PRIVATE, None))
    layers = {"lowerdir": folder, "upperdir": f"{scratch}/upper", "workdir": f"{scratch}/work"}
    for name, path in layers.items():
        Path(path).mkdir(exist_ok=True)
        # By descriptor, since options cannot hold every character.
        options += f",{name}=/proc/self/fd/{os.open(path, os.O_PATH)}"
    _call(_LIBC.mount(b"overlay", os.fsencode(folder), b"overlay", 0, options.encode()))
    os.chdir(folder)


def _deny_writes_outside(folders: list[str]) -> int:
    """Returns Landlock's version, or 0 without it."""
    if (version := _LIBC.syscall(_CREATE_RULES, None, 0, 1)) < 1:
        return 0
    rights = _RIGHTS[min(version, max(_RIGHTS))]
    rules = _call(_LIBC.syscall(_CREATE_RULES, struct.pack("Q", rights), 8, 0))
    for folder in folders:
        with suppress(FileNotFoundError, PermissionError):
            beneath = struct.pack("=Qi", rights, os.open(folder, os.O_PATH))
            _call(_LIBC.syscall(_ADD_RULE, rules, 1, beneath, 0))
    _call(_LIBC.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    _call(_LIBC.syscall(_RESTRICT, rules, 0))
    return int(version)


def _main(settings: str, *command: str) -> None:
    given = json.loads(settings)
    if given["overlay"]:
        _lay_over(given["overlay"], given["scratch"])
    version = _deny_writes_outside(given["direct"])
    if not command:
        print(version)
        return
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    _main(*sys.argv[1:])
