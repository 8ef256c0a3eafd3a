"""PyTorch's memory snapshots: the allocator's final state, and the history that led to it.

A snapshot is data. A pickle that names any global is refused, so nothing in it can run.
"""

import pickle
from typing import Any, NoReturn

import msgspec
import polars as pl

from gpuprof.protocol.notes import name_frame
from gpuprof.readers import limits
from gpuprof.readers.python_stacks import cut_down
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.system import memory
from gpuprof.system.lenient import Count
from gpuprof.trace.model import ALLOCATIONS, Part, Trace, from_rows

_MEMORY_PER_BYTE = 8


class _Frame(msgspec.Struct):
    filename: str = ""
    line: int = 0
    name: str = ""


class _Block(msgspec.Struct):
    size: Count
    state: str
    address: Count | None = None
    requested_size: Count | None = None
    frames: Any = None


class _Segment(msgspec.Struct):
    address: Count
    total_size: Count
    blocks: list[_Block]
    device: Count = 0
    stream: Count = 0
    segment_pool_id: tuple[Count, Count] = (0, 0)  # any other is private


class _Action(msgspec.Struct):
    action: str
    size: Count = 0
    addr: Count = 0
    stream: Count = 0
    time_us: Count | None = None
    frames: Any = None


class _Snapshot(msgspec.Struct):
    segments: list[_Segment]
    device_traces: list[list[_Action]] = []


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise PermissionError(f"{module}.{name}"[:100])


def recognises(source: Source) -> bool:
    return is_pickle(source.head) and b"segment" in source.head[:4096]


def is_pickle(head: bytes) -> bool:
    return head[:2] in (b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")


def read(source: Source, parts: Part) -> Trace:
    try:
        with source.plain_file() as path, path.open("rb") as file:
            fix = "Record fewer events, with max_entries."
            memory.require_room(_MEMORY_PER_BYTE * path.stat().st_size, source.name, fix)
            loaded = _Unpickler(file).load()
        snapshot = msgspec.convert(
            {"segments": loaded} if isinstance(loaded, list) else loaded, _Snapshot
        )
        devices = {segment.device for segment in snapshot.segments}
        devices |= {device for device, actions in enumerate(snapshot.device_traces) if actions}
        stacks = _Stacks()
        rows = [row for device in sorted(devices) for row in _follow(snapshot, device, stacks)]
        return Trace(allocations=from_rows(ALLOCATIONS, rows), profiler="a memory snapshot")
    except PermissionError as error:
        raise BadProfileError(
            source,
            f"is a pickle that names {error}, which a memory snapshot never does. It was not run. "
            "Give the file that torch.cuda.memory._dump_snapshot wrote.",
        ) from error
    except (
        *(pickle.UnpicklingError, EOFError, ValueError, TypeError, AttributeError, LookupError),
        *(OverflowError, MemoryError, RecursionError, pl.exceptions.PolarsError),
    ) as error:
        raise BadProfileError(
            source,
            f"is a memory snapshot that is damaged or cut short ({str(error)[:100]}). "
            "Copy it again.",
        ) from error


class _Stacks:
    """Events share their frames, so each of those is converted once."""

    def __init__(self) -> None:
        self._frames: dict[int, str] = {}
        self._stacks: dict[tuple[int, ...], str | None] = {}

    def name(self, frames: Any) -> str | None:
        key = tuple(map(id, frames or ()))
        if key not in self._stacks:
            self._stacks[key] = cut_down(list(filter(None, map(self._name_frame, frames or ()))))
        return self._stacks[key]

    def _name_frame(self, given: object) -> str:
        if id(given) not in self._frames:
            frame = msgspec.convert(given, _Frame)
            is_python = (
                frame.filename.endswith((".py", ">")) and len(frame.name) < limits.NAME_BYTES
            )
            self._frames[id(given)] = name_frame(frame.filename, frame.line, frame.name) * is_python
        return self._frames[id(given)]


def _follow(snapshot: _Snapshot, device: int, stacks: _Stacks) -> list[dict[str, Any]]:
    """History starts in mid-run, so the state before it is found backwards from the end."""
    segments = [segment for segment in snapshot.segments if segment.device == device]
    live: dict[int, tuple[int, Any]] = {}
    for segment in segments:
        address = segment.address
        for block in segment.blocks:
            if block.state != "inactive":
                live[block.address or address] = block.requested_size or block.size, block.frames
            address += block.size
    allocated = sum(size for size, _ in live.values())
    reserved = sum(segment.total_size for segment in segments)
    place: dict[str, Any] = {"pid": 0, "tid": 0, "device": device}
    rows: list[dict[str, Any]] = []
    actions = snapshot.device_traces[device] if device < len(snapshot.device_traces) else []
    for position, action in reversed(list(enumerate(actions))):
        time = position if action.time_us is None else 1000 * action.time_us
        after = place | {"time": time, "allocated": allocated, "reserved": reserved}
        after |= {"address": action.addr, "event": "change", "bytes": action.size}
        if action.action == "alloc":
            allocated -= action.size
            live.pop(action.addr, None)
            rows.append(after | {"stack": stacks.name(action.frames)})
        elif action.action == "free_completed":
            allocated += action.size
            live[action.addr] = action.size, None  # its frames may be those of the release
            rows.append(after | {"bytes": -action.size})
        elif action.action == "oom":
            after["private"] = _measure_private(segments, live, action.stream)
            rows.append(after | {"event": "failure", "stack": stacks.name(action.frames)})
        elif action.action.startswith("segment_"):
            reserved -= action.size * (1 if action.action.endswith(("_alloc", "_map")) else -1)
            rows.append(after | {"bytes": 0})
            if action.action == "segment_alloc":
                segments = [segment for segment in segments if segment.address != action.addr]
    first = place | {"time": rows[-1]["time"] if rows else 0, "reserved": reserved}
    for address, (size, frames) in live.items():
        own = {"address": address, "bytes": size, "allocated": allocated, "event": "change"}
        rows.append(first | own | {"stack": stacks.name(frames)})
        allocated -= size
    return rows[::-1] or [first | {"bytes": 0, "allocated": 0, "event": "change"}]


def _measure_private(
    segments: list[_Segment], live: dict[int, tuple[int, Any]], stream: int
) -> int:
    """Only the stream on which a graph is being recorded draws on that graph's pool."""
    return sum(
        own.total_size
        - sum(size for at, (size, _) in live.items() if 0 <= at - own.address < own.total_size)
        for own in segments
        if any(own.segment_pool_id) and own.stream != stream
    )
