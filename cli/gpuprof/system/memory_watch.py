"""Under a limit on memory, a command runs in a child, so that its death can be told in one line.

No estimate is exact. Native code that runs out aborts, or panics and hangs, and the kernel kills.
"""

import errno
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO, NoReturn

from gpuprof import units
from gpuprof.system import memory

_PR_SET_PDEATHSIG, _M_ARENA_MAX = 1, -8
_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
_DEATHS = (signal.SIGABRT, signal.SIGKILL, signal.SIGSEGV, signal.SIGBUS)
_OUT_OF_MEMORY = 99  # the child's status
_LEAST_BYTES = 128 << 20  # that loading Polars takes
_BYTES_PER_THREAD = 512 << 20  # each of Polars' has a stack, and heaps that it never gives back
_SIGNS = re.compile(
    r"(?i)out of memory|memory allocation|(cannot|failed to|unable to) (allocate|map|spawn|create "
    r"thread)"
    r"|start new thread|MemoryError|SystemError|binary is missing|bad_alloc|(code:|error) "
    rf"({errno.ENOMEM}|{errno.EAGAIN})\b|pthread_create"
    r"|^OSError $"  # how Polars passes on a file object's MemoryError
)
_is_watched = ContextVar("is_watched", default=False)


@contextmanager
def watched() -> Iterator[None]:
    """Enter it before Polars is imported. Only the child does."""
    if (limit := memory.find_limit()) is None:
        yield
        return
    import ctypes
    import tempfile

    threads = min(max(limit // _BYTES_PER_THREAD, 1), len(os.sched_getaffinity(0)))
    os.environ.setdefault("POLARS_MAX_THREADS", str(threads))
    with tempfile.TemporaryFile() as native_log:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        if limit < _LEAST_BYTES:
            _end_as(_OUT_OF_MEMORY, native_log, limit)
        if child := os.fork():
            _end_as(_wait_for(child, native_log), native_log, limit)
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if hasattr(libc, "mallopt"):  # glibc's, which reserves 64 MiB of addresses for each thread
            libc.mallopt(_M_ARENA_MAX, threads)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        sys.stderr = os.fdopen(os.dup(2), "w", 1, errors="backslashreplace")
        os.dup2(native_log.fileno(), 2)
    _is_watched.set(True)
    warnings.filterwarnings("error", "Polars binary is missing")  # if it could not be mapped
    try:
        yield
    except BaseException as error:
        end_if_out_of_memory(error)
        raise


def end_if_out_of_memory(error: BaseException | None) -> None:
    """Libraries report that in all sorts of ways, such as a failed import or a damaged database."""
    while _is_watched.get() and error and not isinstance(error, SystemExit):
        sign = _SIGNS.search(f"{type(error).__name__} {error}")
        if sign and not any(sign[0] in argument for argument in sys.argv):  # which it may quote
            os._exit(_OUT_OF_MEMORY)
        error = error.__cause__ or error.__context__


def _wait_for(child: int, log: IO[bytes]) -> int:
    """Its status, or less than zero for a signal."""
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        came = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, 0.2)
        # A terminal, which has no pid, tells the child itself.
        if came and came.si_signo in _PASSED_ON and came.si_pid:
            os.kill(child, came.si_signo)
        if "panicked" in (said := _read(log)) and _SIGNS.search(said):
            os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(ended[1])


def _end_as(status: int, log: IO[bytes], limit: int) -> NoReturn:
    said = _read(log)
    if status == _OUT_OF_MEMORY or -status in _DEATHS or (status and _SIGNS.search(said)):
        status = 1
        said = (
            f"Error: This needs more memory than the limit of {units.size(limit)} leaves. Raise "
            "that limit, or ask for less: fewer files, `summary --table gpu`, or an nsys "
            "profile's --step A:B.\n"
        )
    elif not status and _SIGNS.search(said):
        said = ""  # a worker's last words, whose work was done without it
    with suppress(OSError):
        os.write(2, said.encode())
    os._exit(status if status >= 0 else 128 - status)


def _read(log: IO[bytes]) -> str:
    return os.pread(log.fileno(), 1 << 16, 0).decode(errors="replace")
