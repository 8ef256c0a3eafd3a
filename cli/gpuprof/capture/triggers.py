"""How `gpuprof trigger` talks to a `gpuprof run --on-demand`.

Through a Unix socket in the abstract namespace: it is no network port, leaves no file behind, needs
no TMPDIR in common, and lets each side learn from the kernel who the other is.
"""

import os
import re
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from gpuprof.errors import GpuprofError

_START_ONE = "Start one with `gpuprof run --on-demand -- COMMAND`, on this machine."


class Request(msgspec.Struct):
    steps: int | None = None


class Reply(msgspec.Struct):
    """The last one has files, an error, or both."""

    notes: list[str] = []
    warnings: list[str] = []
    files: list[str] = []
    profiles: list[str] = []
    error: str = ""
    log: str = ""


def listen() -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_address(os.getpid()))
    listener.listen()
    listener.setblocking(False)
    return listener


def accept(listener: socket.socket) -> tuple[socket.socket, Request] | None:
    """The next request from the job's owner, if one is waiting."""
    try:
        connection = listener.accept()[0]
    except OSError:
        return None
    with suppress(OSError, msgspec.DecodeError):
        if _identify_peer(connection)[1] == os.geteuid():
            connection.settimeout(2)
            return connection, msgspec.json.decode(connection.recv(4096), type=Request)
    connection.close()
    return None


def send(connection: socket.socket, message: Request | Reply) -> bool:
    """False if the other side has gone."""
    try:
        connection.sendall(msgspec.json.encode(message) + b"\n")
    except OSError:
        return False
    return True


def trigger(pid: int | None, steps: int | None) -> Iterator[Reply]:
    pid = _find_only_job() if pid is None else pid
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(_address(pid))
        except OSError as error:
            others = f"Yours: {_describe(jobs)}." if (jobs := _find_jobs()) else _START_ONE
            message = f"Process {pid} is not a `gpuprof run --on-demand`. {others}"
            raise GpuprofError(message) from error
        if _identify_peer(connection)[1] != os.geteuid():
            raise GpuprofError(f"Job {pid} belongs to another user. Only its owner can trigger it.")
        send(connection, Request(steps))
        with suppress(ConnectionError), connection.makefile("rb") as lines:
            for line in lines:
                reply = msgspec.json.decode(line, type=Reply)
                yield reply
                if reply.files or reply.error:
                    return
    raise GpuprofError(f"Job {pid} ended before it had captured anything. Its output may say why.")


def _address(pid: int) -> str:
    return f"\0gpuprof-on-demand-{pid}"


def _identify_peer(connection: socket.socket) -> tuple[int, ...]:
    """The process, user and group at the other end."""
    return struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))


def _find_jobs() -> list[psutil.Process]:
    listing = Path("/proc/net/unix").read_text(errors="replace")
    jobs = []
    for pid in sorted(set(map(int, re.findall(r"(?m)@gpuprof-on-demand-(\d{1,9})$", listing)))):
        with suppress(psutil.Error):
            if (job := psutil.Process(pid)).uids().effective == os.geteuid():
                jobs.append(job)
    return jobs


def _find_only_job() -> int:
    jobs = _find_jobs()
    if not jobs:
        raise GpuprofError(f"You have no job that is waiting for a trigger. {_START_ONE}")
    if len(jobs) > 1:
        raise GpuprofError(
            f"You have several such jobs, so give the PID of one: {_describe(jobs)}."
        )
    return jobs[0].pid


def _describe(jobs: list[psutil.Process]) -> str:
    return ", ".join(f"{job.pid} (in {job.as_dict(['cwd'])['cwd']})" for job in jobs)
