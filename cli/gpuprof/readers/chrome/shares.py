"""Reading one large trace on several cores, each taking a stretch of the file.

A stretch starts at what looks like an event. That guess is known to be right once the stretch
before it has ended with a whole event; if one does not, the file is read in one piece instead.
"""

import re
from contextlib import suppress
from functools import partial
from pathlib import Path

from gpuprof.errors import GpuprofError
from gpuprof.readers import limits
from gpuprof.readers.chrome.collector import Collection, collected
from gpuprof.readers.chrome.stream import BETWEEN_EVENTS, EventStream
from gpuprof.readers.source import Source, identity_of
from gpuprof.trace.model import Part

# About what is read while another process starts. This one takes that much more than the others.
HEAD_START_BYTES = 48 * limits.MIB
_MOST_SHARES = 8


def collected_in_shares(source: Source, parts: Part) -> Collection:
    borders = _borders(source) if source.may_share and not source.compressed else []
    if borders:
        # If the fault is the file's, reading it whole will name it.
        with suppress(GpuprofError, OSError, EOFError):
            return _shared(source, parts, borders)
    return collected(EventStream(source), parts)


def _shared(source: Source, parts: Part, borders: list[int]) -> Collection:
    from gpuprof.system import processes

    path = source.path.resolve()  # /dev/fd/3 is something else to another process
    stretches = zip(borders, [*borders[1:], None], strict=True)
    later = [partial(_share, path, source.identity, parts, *stretch) for stretch in stretches]
    with processes.alongside(later) as shares:
        whole = collected(EventStream(source, 0, borders[0]), parts)
        for share in shares:
            whole.extend(share)
    return whole


def _share(
    path: Path, identity: tuple[int, ...], parts: Part, start: int, end: int | None
) -> Collection:
    share = collected(EventStream(Source(path), start, end), parts)
    if identity_of(path) != identity:
        raise OSError(f"{path} is no longer the file that was divided")
    return share


def _borders(source: Source) -> list[int]:
    """Where each share but the first starts."""
    size = source.path.stat().st_size
    if size < 2 * HEAD_START_BYTES or b"\0" in source.head[:8]:  # only its start says it is UTF-16
        return []
    from gpuprof.system import memory, processes

    # Their results are in memory twice, as they are handed over.
    room = memory.count_affordable_workers(0, kept_bytes=size)
    count = min(processes.cores(), size // HEAD_START_BYTES, _MOST_SHARES, room)
    pattern, found = re.compile(BETWEEN_EVENTS.pattern.encode()), set()
    with source.path.open("rb") as file:
        for index in range(1, count):
            near = file.seek(HEAD_START_BYTES + index * (size - HEAD_START_BYTES) // count)
            if border := pattern.search(file.read(limits.MIB)):
                found.add(near + border.end())
    return sorted(found)
