"""Nsight Compute's reports (.ncu-rep, and .ncu-repz, which is the same under zstd).

After the signature come messages, each behind its length: the file's header, and then blocks. A
block is a header and a payload, which holds the cubins and then the launches.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gpuprof.readers import limits, protobuf
from gpuprof.readers.ncu.records import Advice, Record
from gpuprof.readers.ncu.traces import build_trace
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.system import memory
from gpuprof.trace.model import Notice, Part, Trace
from gpuprof.wording import counted

SUFFIXES = (".ncu-rep", ".ncu-repz", ".nsight-cuprof-report")

_SIGNATURE, _VERSION = b"NVR\0", 7
_LENGTH = struct.Struct("<I")
_WARNINGS, _OF_THE_KERNEL = (2, 4), 2  # types of a rule's message, and of its estimate
_GET_AGAIN = "Copy it again from where it was made, or profile again."
_SCHEMA = protobuf.Schema(
    File={1: "uint32 version"},
    Block={
        1: "uint32 sources",
        2: "uint32 results",
        3: "Session session",
        4: "Strings table",
        5: "uint32 size",
        7: "uint32 ranges",
        8: "uint32 lists",
        9: "uint32 graphs",
    },
    Session={9: "Executable executable", 11: "bytes command_line"},
    Executable={3: "bytes arguments", 4: "bytes environment"},
    Strings={1: "repeated bytes strings"},
    Result={
        5: "bytes mangled",
        6: "bytes function",
        7: "bytes demangled",
        10: "Size grid",
        11: "Size block",
        13: "repeated Metric metrics",
        19: "repeated Rule rules",
    },
    Size={1: "uint64 x", 2: "uint64 y", 3: "uint64 z"},
    Metric={1: "uint32 name", 2: "Value value"},
    Value={1: "bytes text", 2: "float single", 3: "double real", 4: "uint32 low", 5: "uint64 wide"},
    Rule={3: "Body body"},
    Body={1: "repeated Item items"},
    Item={1: "Message message", 10: "Speedup speedup"},
    Message={1: "bytes text", 2: "uint32 type"},
    Speedup={1: "uint32 kind", 2: "double percent"},
)


def recognises(source: Source) -> bool:
    """By name too, if it is binary, so that one without its signature is called damaged."""
    is_named = source.path.name.lower().endswith(SUFFIXES) and b"\0\0" in source.head[:8]
    return source.head.startswith(_SIGNATURE) or is_named


def read(source: Source, parts: Part) -> Trace:
    memory.require_room(source.path.stat().st_size, source.name, "Profile fewer launches.")
    data = memoryview(b"".join(source.chunks()))
    names: list[str] = []
    results: list[memoryview] = []
    skipped: Counter[str] = Counter()
    try:
        for block, payload in _split_blocks(_skip_header(data, source)):
            names += map(_decode, block.table.strings)  # a name may follow the launch that uses it
            skipped["whole"] += block.ranges + block.lists + block.graphs
            for position in range(block.sources + block.results):
                message, payload = _take(payload)
                if position >= block.sources:
                    results.append(message)
    except EOFError:
        skipped["cut"] = 1
    if not (results and names):
        raise BadProfileError(source, _explain_emptiness(skipped))
    trace = build_trace(_list_records(results, names, skipped), parts)
    cut = "the report is cut short or damaged; whatever came after that is missing."
    damaged = f"left out {counted(skipped['damaged'], 'damaged launch', 'damaged launches')}."
    whole = f"left out {counted(skipped['whole'], 'result')} for whole ranges or graphs."
    return (
        trace.noting(Notice("cut-short", skipped["cut"], cut, loss=True))
        .noting(Notice("unreadable", skipped["damaged"], damaged, loss=True))
        .noting(Notice("replayed-ranges", skipped["whole"], whole, loss=True))
    )


def drop_command_lines(source: Source) -> Iterator[bytes | memoryview]:
    """The report without command lines and environments. Protobuf keeps the fields unknown here."""
    data = memoryview(b"".join(source.chunks()))
    try:
        blocks = _skip_header(data, source)
        yield data[: len(data) - len(blocks)]
        for block, payload in _split_blocks(blocks):
            if block.session.HasField("executable"):
                block.session.executable.ClearField("arguments")
                block.session.executable.ClearField("environment")
            if block.HasField("session"):
                block.session.ClearField("command_line")
            header = block.SerializeToString()
            yield from (_LENGTH.pack(len(header)), header, payload)
    except EOFError as error:
        raise BadProfileError(source, "is cut short.") from error


def _skip_header(data: memoryview, source: Source) -> memoryview:
    if data[:4] != _SIGNATURE:
        raise BadProfileError(
            source, f"is a damaged Nsight Compute report: it has no file header. {_GET_AGAIN}"
        )
    header, rest = _take(data[4:])
    if (version := _SCHEMA.parse("File", bytes(header))[0].version) != _VERSION:
        raise BadProfileError(
            source,
            f"is an Nsight Compute report of format version {version}, and gpuprof knows only "
            f"{_VERSION}. Give it the output of `ncu --import REPORT --page raw --csv`.",
        )
    return rest


def _take(data: memoryview) -> tuple[memoryview, memoryview]:
    """The next message, and the rest."""
    if len(data) < _LENGTH.size or (end := _LENGTH.size + _LENGTH.unpack_from(data)[0]) > len(data):
        raise EOFError
    return data[_LENGTH.size : end], data[end:]


def _split_blocks(data: memoryview) -> Iterator[tuple[Any, memoryview]]:
    while data:
        header, data = _take(data)
        block, is_whole = _SCHEMA.parse("Block", bytes(header))
        if not (is_whole and header):
            raise EOFError
        yield block, data[: block.size]
        if block.size > len(data):
            raise EOFError
        data = data[block.size :]


def _explain_emptiness(skipped: Counter[str]) -> str:
    if skipped["cut"]:
        return (
            "is a damaged Nsight Compute report: it is cut short before its first launch is "
            f"complete. {_GET_AGAIN}"
        )
    if skipped["whole"]:
        return (
            "holds results for whole ranges or graphs, and gpuprof reads only kernels. Profile "
            "with ncu's defaults, --replay-mode kernel and --graph-profiling node."
        )
    return (
        "is an Nsight Compute report with no launch in it. Check ncu's filters, and run it again."
    )


def _list_records(
    results: list[memoryview], names: list[str], skipped: Counter[str]
) -> Iterator[Record]:
    for message in results:
        result, is_whole = _SCHEMA.parse("Result", bytes(message))
        name = _decode(result.demangled or result.function or result.mangled)
        if not (is_whole and name) or any(metric.name >= len(names) for metric in result.metrics):
            skipped["damaged"] += 1
            continue
        grid, block = (
            (size.x, size.y, size.z) if max(size.x, size.y, size.z) < limits.AMOUNT else None
            for size in (result.grid, result.block)
        )
        record = Record(name, _decode(result.mangled) or None, grid=grid, block=block)
        for metric in result.metrics:
            for _, value in metric.value.ListFields():
                if not isinstance(value, bytes):
                    record.note(names[metric.name], value)
                elif names[metric.name] == "device__attribute_display_name":
                    record.device_name = _decode(value)
        record.advice = [advice for rule in result.rules for advice in _list_advice(rule)]
        yield record


def _list_advice(rule: Any) -> list[Advice]:
    """An estimate is in the item of its message, or in one that follows."""
    found: list[Advice] = []
    is_warning = False
    for item in rule.body.items:
        if item.HasField("message") and (is_warning := item.message.type in _WARNINGS):
            found.append(Advice(_decode(item.message.text)))
        if is_warning and item.speedup.kind == _OF_THE_KERNEL:
            found[-1] = found[-1]._replace(percent=item.speedup.percent)
    return found


def _decode(text: bytes) -> str:
    return text.decode(errors="replace")
