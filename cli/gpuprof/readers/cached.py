"""Traces in the cache: a zip of Arrow tables, keyed by the file's content and gpuprof's code."""

import io
import zipfile
from collections.abc import Callable
from dataclasses import fields, replace
from functools import cache as once
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import xxhash

from gpuprof.protocol.journal import Journal
from gpuprof.protocol.timed_run import TimedRun
from gpuprof.readers.source import Source
from gpuprof.system import cache
from gpuprof.trace.model import Device, Notice, Part, Trace
from gpuprof.trace.replays import Replay

_SMALLEST_BYTES = 1 << 20  # below this, parsing is hardly slower than fetching
_TABLES = [field.name for field in fields(Trace) if field.type is pl.DataFrame]


class _Facts(msgspec.Struct):
    devices: dict[int, Device]
    process_names: dict[int, str]
    process_ranks: dict[int, int]
    thread_names: dict[tuple[int, int], str]
    notices: tuple[Notice, ...]
    diagnostics: tuple[str, ...]
    replays: list[Replay]
    journals: tuple[Journal, ...]
    timed_runs: tuple[TimedRun, ...]
    plain: dict[str, Any]


def read(source: Source, parts: Part, parse: Callable[[], Trace]) -> Trace:
    if not source.may_cache or source.likely_bytes < _SMALLEST_BYTES:
        return parse()
    for stored in dict.fromkeys(
        [parts, Part.EVENTS | parts, Part.EVENTS | Part.LAUNCH_SHAPES | parts, Part.ALL]
    ):
        if (path := cache.fetch(_key(source, stored))) and (trace := _unpacked(path)):
            return replace(trace, source=source.name)
    trace = parse()
    size = sum(int(getattr(trace, name).estimated_size()) for name in _TABLES)
    if source.is_unchanged:
        cache.store(_key(source, parts), partial(_pack, trace), size=size // 4)
    return trace


def _key(source: Source, parts: Part) -> str:
    return cache.key(source.checksum, parts.value, _code_version())


@once
def _code_version() -> list[str]:
    """Any change to gpuprof's code is a new version, with nothing to remember."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return [pl.__version__, xxhash.xxh3_128_hexdigest(b"".join(map(Path.read_bytes, files)))]


def _pack(trace: Trace, path: Path) -> None:
    others = {f.name: getattr(trace, f.name) for f in fields(Trace) if f.name not in _TABLES}
    structured = {name: others.pop(name) for name in _Facts.__struct_fields__[:-1]}
    structured["notices"] = [replace(n, count=int(n.count)) for n in trace.notices]
    with zipfile.ZipFile(path, "w") as archive:
        try:
            archive.writestr("facts", msgspec.msgpack.encode(_Facts(**structured, plain=others)))
        except (UnicodeError, OverflowError) as error:
            raise OSError("the trace has facts that cannot be stored") from error
        for name in (name for name in _TABLES if getattr(trace, name).height):
            table = io.BytesIO()
            getattr(trace, name).write_ipc(table, compression="lz4")
            archive.writestr(name, table.getbuffer())


def _unpacked(path: Path) -> Trace | None:
    try:
        with zipfile.ZipFile(path) as archive:
            facts = msgspec.structs.asdict(
                msgspec.msgpack.decode(archive.read("facts"), type=_Facts)
            )
            tables = {
                name: pl.read_ipc(archive.read(name)) for name in {*_TABLES} & {*archive.namelist()}
            }
    except (OSError, zipfile.BadZipFile, msgspec.DecodeError):
        return None
    return Trace(**tables, **facts.pop("plain"), **facts)  # type: ignore[arg-type]
