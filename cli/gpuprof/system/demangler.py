"""C++ names, demangled in a process of their own.

A name can overflow the demangler's stack, or expand to gigabytes, and only demangling it shows
which does.
"""

import subprocess
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

LONGEST_MANGLED, LONGEST_DEMANGLED = 32 << 10, 1 << 20
_MOST_FAILURES = 3  # after which the rest stay mangled, since each takes a moment

_PROGRAM = f"""
import resource, signal, sys
sys.path.append(sys.argv[1])
import pycxxfilt
for limit, most in ((resource.RLIMIT_CORE, 0), (resource.RLIMIT_DATA, 100 << 20)):
    hard = resource.getrlimit(limit)[1]
    resource.setrlimit(limit, (most if hard < 0 else min(most, hard), hard))
for name in sys.stdin:
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.25)
    try:
        plain = pycxxfilt.demangle(name.strip()) or name.strip()
    except ValueError:
        plain = name.strip()
    if len(plain) > {LONGEST_DEMANGLED}:
        break
    print(plain, flush=True)
"""


def is_mangled(name: str) -> bool:
    """A plain `f` would demangle to `float`."""
    return name.startswith("_Z") and name.isascii() and name.isprintable() and " " not in name


def demangle(names: Iterable[str]) -> dict[str, str]:
    """Demangle the names that are within the limits. One that makes no sense stays as it is."""
    waiting = sorted(name for name in names if len(name) <= LONGEST_MANGLED)
    found: dict[str, str] = {}
    for _ in range(_MOST_FAILURES):
        if waiting:
            answers = _ask(waiting)
            found |= zip(waiting, answers, strict=False)
            del waiting[: len(answers) + 1]
    return found


def _ask(names: list[str]) -> list[str]:
    """The answers up to the first name that ends the process."""
    spec = find_spec("pycxxfilt")
    site = Path(spec.origin).parents[1] if spec and spec.origin else ""
    command = [sys.executable, "-I", "-S", "-c", _PROGRAM, str(site)]
    done = subprocess.run(command, input="\n".join(names).encode(), capture_output=True)
    return done.stdout.decode(errors="replace").split("\n")[:-1]
