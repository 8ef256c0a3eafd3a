"""rocprofv3's `results.json`."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from gpuprof.readers import limits
from gpuprof.readers.logs.records import Record
from gpuprof.readers.rocprof.tables import COPIES, DISPATCHES, REGIONS, build_trace
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.system import memory
from gpuprof.system.lenient import Count
from gpuprof.trace.model import BLOCK, GRID, Device, Notice, Part, Trace, from_rows
from gpuprof.wording import counted

_MEMORY_PER_BYTE = 5
_BETWEEN_RECORDS = re.compile(r'\}\s*,\s*\{\s*"size"')
_CLOSING = "}]}}]}"  # a record, its list, the lists, the process, the processes and the file
_GPU = 2


class _Id(msgspec.Struct, frozen=True):
    handle: Count = 0
    internal: Count = 0


class _Size(msgspec.Struct):
    x: Count
    y: Count
    z: Count


class _Dispatch(msgspec.Struct):
    agent_id: _Id
    queue_id: _Id
    kernel_id: Count
    workgroup_size: _Size
    grid_size: _Size
    group_segment_size: Count | None = None


class _Record(msgspec.Struct):
    start_timestamp: Count
    end_timestamp: Count
    kind: Count = 0
    operation: Count = 0
    thread_id: Count = 0
    correlation_id: _Id = _Id()
    stream_id: _Id = _Id()
    dispatch_info: _Dispatch | None = None
    src_agent_id: _Id = _Id()
    dst_agent_id: _Id = _Id()
    bytes: Count | None = None


class _Agent(msgspec.Struct):
    id: _Id
    type: Count
    logical_node_type_id: int = 0
    product_name: str = ""


class _Symbol(msgspec.Struct):
    kernel_id: Count
    kernel_name: str = ""
    formatted_kernel_name: str = ""
    arch_vgpr_count: Count | None = None


class _Kind(msgspec.Struct):
    kind: str
    operations: list[str]


class _Message(msgspec.Struct):
    key: Count
    value: str


class _Strings(msgspec.Struct):
    buffer_records: list[_Kind] = []
    marker_api: list[_Message] = []


class _Node(msgspec.Struct, frozen=True):
    hostname: str | None = None


class _Metadata(msgspec.Struct, frozen=True):
    pid: Count = 0
    node: _Node = _Node()


class _Process(msgspec.Struct):
    metadata: _Metadata = _Metadata()
    agents: list[_Agent] = []
    strings: _Strings = msgspec.field(default_factory=_Strings)
    kernel_symbols: list[_Symbol] = []
    buffer_records: dict[str, list[msgspec.Raw]] = {}  # so that a damaged one loses no other


class _File(msgspec.Struct):
    processes: list[_Process] = msgspec.field(name="rocprofiler-sdk-tool")


def recognises(source: Source) -> bool:
    return bool(re.match(r'\s*\{\s*"rocprofiler-sdk-tool"', source.head_text))


def read(source: Source, parts: Part) -> Trace:
    text = "".join(source.text_chunks())
    memory.require_room(_MEMORY_PER_BYTE * len(text), source.name, limits.advise_on_size(Part(0)))
    processes, is_cut = _parse(text, source)
    rows: dict[str, list[Record]] = {"dispatches": [], "copies": [], "regions": [], "lost": []}
    for process in processes:
        for table, record in _translate(process):
            rows[table].append(record)
    agents = [own for process in processes for own in process.agents if own.type == _GPU]
    gpus = {
        own.id.handle: (own.logical_node_type_id % limits.AMOUNT, Device(own.product_name))
        for own in agents
    }
    host = next((process.metadata.node.hostname for process in processes), None)
    frames = (
        from_rows(DISPATCHES, rows["dispatches"]),
        from_rows(COPIES, rows["copies"]),
        from_rows(REGIONS, rows["regions"]),
    )
    lost, cut = len(rows["lost"]), "it is cut short, so whatever came after the cut is missing."
    return build_trace(*frames, gpus, host).noting(
        Notice("cut-short", is_cut, cut, loss=True),
        Notice(
            "unreadable", lost, f"lost {counted(lost, 'record')} that could not be read.", loss=True
        ),
    )


def _parse(text: str, source: Source) -> tuple[list[_Process], bool]:
    """And whether it is cut short. Names come before records, so the whole records can be kept."""
    decode = msgspec.json.Decoder(_File, strict=False).decode
    try:
        return decode(text).processes, False
    except (msgspec.DecodeError, RecursionError) as error:
        borders = list(_BETWEEN_RECORDS.finditer(text, max(len(text) - limits.MIB, 0)))
        try:
            return decode(text[: borders[-1].start()] + _CLOSING).processes, True
        except (msgspec.DecodeError, RecursionError, IndexError):
            problem = f"is rocprofv3's JSON, but damaged or cut short ({error}). Copy it again."
            raise BadProfileError(source, problem) from error


def _translate(process: _Process) -> Iterator[tuple[str, Record]]:
    decode = msgspec.json.Decoder(_Record, strict=False).decode
    symbols = {own.kernel_id: own for own in process.kernel_symbols}
    messages = {own.key: own.value for own in process.strings.marker_api}

    def describe(listed: str, own: _Record) -> tuple[str, dict[str, Any]]:
        if dispatch := own.dispatch_info:
            symbol, sizes = (
                symbols[dispatch.kernel_id],
                (dispatch.grid_size, dispatch.workgroup_size),
            )
            return "dispatches", {
                "name": symbol.formatted_kernel_name or symbol.kernel_name.removesuffix(".kd"),
                "agent": dispatch.agent_id.handle,
                "queue": dispatch.queue_id.handle,
                "registers": symbol.arch_vgpr_count,
                "shared_bytes": dispatch.group_segment_size,
                **dict(
                    zip(
                        GRID + BLOCK,
                        (n for size in sizes for n in (size.x, size.y, size.z)),
                        strict=True,
                    )
                ),
            }
        kind = process.strings.buffer_records[own.kind]
        name = kind.operations[own.operation]
        if listed == "memory_copy":
            agents = {
                "source_agent": own.src_agent_id.handle,
                "target_agent": own.dst_agent_id.handle,
            }
            return "copies", {"name": name, "bytes": own.bytes, **agents}
        name = messages.get(own.correlation_id.internal, name) if listed == "marker_api" else name
        return "regions", {"name": name, "category": kind.kind, "tid": own.thread_id}

    for listed in ("kernel_dispatch", "memory_copy", "hip_api", "marker_api", "rccl_api"):
        for text in process.buffer_records.get(listed, ()):
            try:
                table, record = describe(listed, own := decode(text))
            except (msgspec.DecodeError, LookupError):
                yield "lost", {}
                continue
            record |= {
                "start": own.start_timestamp,
                "end": own.end_timestamp,
                "pid": process.metadata.pid,
            }
            yield (
                table,
                record
                | {"correlation": own.correlation_id.internal, "stream": own.stream_id.handle},
            )
