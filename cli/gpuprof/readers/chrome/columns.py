"""Chrome trace events as columns, keeping only the arguments that mean something to gpuprof.

This runs for every event, so it leaves the looping to `map`, `join` and msgspec. Events are taken
apart a few at a time, while they are in the processor's cache; Polars gets many at a time, since
each call to it has a fixed cost.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
import polars as pl

from gpuprof.readers.chrome.stream import Event
from gpuprof.system import lenient
from gpuprof.trace.model import BLOCK, GRID, Name, Part

_NO_TEXT = msgspec.Raw(b"")
_MICROSECONDS = pl.Decimal(38, 3)
_VALUES = pl.Schema({"key": pl.String, "value": pl.Float64})
_ROWS_AT_ONCE, _SHORT_TEXT = 100_000, 20_000


def _key(name: str, default: Any = None) -> Any:
    return msgspec.field(name=name, default=default)


class _Nothing(msgspec.Struct, gc=False):
    pass


class _Links(msgspec.Struct, gc=False):
    correlation: Any = None
    paddle_correlation: Any = _key("correlation id")
    thread: Any = _key("gpuprof thread")  # the true thread of a slice moved to an extra lane


class _Gpu(_Links, gc=False):
    device: Any = None
    stream: Any = None
    bytes: Any = None
    process: Any = _key("gpuprof process")


class _GpuDetails(_Gpu, gc=False):
    source_memory: msgspec.Raw = _key("source memory", _NO_TEXT)
    target_memory: msgspec.Raw = _key("target memory", _NO_TEXT)


class _GpuLaunchShapes(_GpuDetails, gc=False):
    grid: msgspec.Raw = _NO_TEXT
    block: msgspec.Raw = _NO_TEXT
    registers: Any = _key("registers per thread")
    shared_bytes: Any = _key("shared memory")


class _Host(msgspec.Struct, gc=False):
    thread: Any = _key("gpuprof thread")
    sequence: Any = _key("Sequence number")
    module_class: msgspec.Raw = _key("module class", _NO_TEXT)
    unclosed: msgspec.Raw = _key("gpuprof unclosed", _NO_TEXT)


class _HostDetails(_Host, gc=False):
    shapes: msgspec.Raw = _key("Input Dims", _NO_TEXT)
    dtypes: msgspec.Raw = _key("Input type", _NO_TEXT)
    scalars: msgspec.Raw = _key("Concrete Inputs", _NO_TEXT)


class _HostStacks(_HostDetails, gc=False):
    call_stack: msgspec.Raw = _key("Call stack", _NO_TEXT)


class _Stack(msgspec.Struct, gc=False):
    thread: Any = _key("gpuprof thread")
    stack: msgspec.Raw = _key("gpuprof stack", _NO_TEXT)


class _Uncategorised(_HostDetails, gc=False):
    begin_ns: Any = _key("BeginNs")
    end_ns: Any = _key("EndNs")
    device: Any = _key("dev-id")
    correlation: Any = _key("correlation_id")


class _Wait(msgspec.Struct, gc=False):
    correlation: Any = None
    stream: Any = None
    event_stream: Any = _key("wait_on_stream")
    event_correlation: Any = _key("wait_on_cuda_event_record_corr_id")


class _Memory(msgspec.Struct, gc=False):
    change: Any = _key("Bytes")
    allocated: Any = _key("Total Allocated")
    device_type: Any = _key("Device Type")
    device: Any = _key("Device Id")
    address: Any = _key("Addr")
    reserved: Any = _key("Total Reserved")


# The arguments to keep for each group of events: the first whose part is wanted.
_ON_GPU = {Part.LAUNCH_SHAPES: _GpuLaunchShapes, Part.DETAILS: _GpuDetails, Part(0): _Gpu}
_ARGUMENTS: dict[str, Mapping[Part, type[msgspec.Struct]]] = {
    "activities": _ON_GPU,
    "paging": _ON_GPU,
    "calls": {Part(0): _Links},
    "stacks": {Part(0): _Stack},
    "spans": {Part.STACKS: _HostStacks, Part.DETAILS: _HostDetails, Part(0): _Host},
    "uncategorised": {Part(0): _Uncategorised},
    "waits": {Part(0): _Wait},
    "memory": {Part(0): _Memory},
}


class Ids(dict[object, int]):
    """Numbers for process and thread ids, which the format also allows to be any text."""

    def __init__(self, first: Iterable[object] = ()) -> None:
        self.labels: dict[int, str] = {}
        self.update((given, self[given]) for given in first)

    def __missing__(self, given: object) -> int:
        # Paddle splits one thread into "123(Python)" and "123(C++)".
        text = str(given or 0).removesuffix("(Python)").removesuffix("(C++)")
        if number := re.fullmatch(r"(?:stream )?(\d{1,18})(?:\.0+)?", text):
            self[given] = int(number[1])
        else:
            self[given] = -1 - len(self.labels)
            self.labels[self[given]] = text
        return self[given]


class _Numbering(dict[Any, int]):
    def __missing__(self, key: object) -> int:
        self[key] = len(self)
        return self[key]


class Columns:
    """Collects events of one group: their names, places and times, and the group's arguments."""

    def __init__(self, ids: Ids, group: str = "", parts: Part = Part.ALL) -> None:
        self._ids, self._has_values = ids, group == "counters"
        kinds = _ARGUMENTS.get(group, {}).items()
        self._kind = next((kind for part, kind in kinds if part in parts), _Nothing)
        self._frames: list[pl.DataFrame] = []
        self.misfits: Counter[str] = Counter()
        self._clear()

    def add(self, events: Sequence[Event]) -> None:
        if self._has_values:
            events = self._one_for_each_value(events)
        if not events:
            return
        identities = map(attrgetter("name", "cat", "pid", "tid"), events)
        self._rows += map(self._distinct.__getitem__, identities)
        for time in ("ts", "dur"):
            self._texts[time].append(b"\0".join(map(attrgetter(time), events)))
        if fields := _fields(self._kind):
            texts = list(map(attrgetter("args"), events))
            arguments = _decoded(texts, self._kind, self.misfits)
            for field, is_raw in fields:
                values = map(attrgetter(field), arguments)
                if is_raw:
                    self._texts[field].append(b"\0".join(values))
                else:
                    self._integers[field] += values
        if len(self._rows) >= _ROWS_AT_ONCE:
            self._flush()

    def frames(self) -> list[pl.DataFrame]:
        self._flush()
        return self._frames

    def _one_for_each_value(self, counters: Sequence[Event]) -> list[Event]:
        found = [
            (event, key, float(value))
            for event in counters
            for key, value in loose_arguments(event).items()
            if type(value) in (int, float) and abs(value) < 1e300
        ]
        self._values += [(key, value) for _, key, value in found]
        return [event for event, _, _ in found]

    def _clear(self) -> None:
        self._distinct, self._rows = _Numbering(), list[int]()
        self._values: list[tuple[str, float]] = []
        self._texts: defaultdict[str, list[bytes]] = defaultdict(list)
        self._integers: defaultdict[str, list[Any]] = defaultdict(list)

    def _flush(self) -> None:
        if not self._rows:
            return
        ids = self._ids
        identities = pl.DataFrame(
            [(name or "", cat or "", ids[pid], ids[tid]) for name, cat, pid, tid in self._distinct],
            schema={"name": Name, "cat": Name, "pid": pl.Int64, "tid": pl.Int64},
            orient="row",
        )
        frame = identities[pl.Series(self._rows, dtype=pl.UInt32)].hstack(
            [
                *(_as_texts(field, pieces) for field, pieces in self._texts.items()),
                *(self._as_integers(field, values) for field, values in self._integers.items()),
            ]
        )
        if self._has_values:
            frame = frame.hstack(pl.DataFrame(self._values, schema=_VALUES, orient="row"))
        self._frames.append(_interpreted(frame))
        self._clear()

    def _as_integers(self, field: str, values: list[Any]) -> pl.Series:
        try:
            return pl.Series(field, msgspec.convert(values, list[int | None]), dtype=pl.Int64)
        except (msgspec.ValidationError, TypeError, OverflowError, pl.exceptions.PolarsError):
            numbers = pl.Series(field, list(map(lenient.to_integer, values)), dtype=pl.Int64)
            self.misfits[field] += numbers.null_count() - values.count(None)
            return numbers


def frame_of(events: Sequence[Event], ids: Ids) -> pl.DataFrame:
    columns = Columns(ids)
    columns.add(events)
    return pl.concat(columns.frames())


def _interpreted(frame: pl.DataFrame) -> pl.DataFrame:
    """Turn the columns that are still JSON into values."""
    changes = [pl.col("ts", "dur").str.strip_chars('"').cast(_MICROSECONDS, strict=False)]
    if "paddle_correlation" in frame.columns:
        changes.append(pl.coalesce(pl.col("correlation", "paddle_correlation").replace(0, None)))
    if "unclosed" in frame.columns:
        changes.append(pl.col("unclosed") == "true")
        changes.append(pl.col("module_class").str.strip_chars('"').replace("", None).cast(Name))
    if "shapes" in frame.columns:
        inputs = pl.col("shapes", "dtypes", "scalars").str.replace_all(r"\s+", "")
        changes.append(inputs.replace("", None).cast(Name))
    changes += [
        pl.col(c).replace("", None).cast(Name) for c in ("call_stack", "stack") if c in frame
    ]
    if "grid" in frame.columns:
        frame = _with_sizes(_with_sizes(frame, "grid", GRID), "block", BLOCK)
    if "source_memory" in frame.columns:
        changes.append(pl.col("source_memory", "target_memory").str.extract(r'^"(\w+)"$'))
    elif "stream" in frame.columns:
        frame = frame.with_columns(source_memory=None, target_memory=None)
    return frame.with_columns(changes).drop("paddle_correlation", strict=False)


def _with_sizes(frame: pl.DataFrame, field: str, names: Sequence[str]) -> pl.DataFrame:
    three = r"^\[\s*(?<x>\d+)\s*,\s*(?<y>\d+)\s*,\s*(?<z>\d+)\s*\]"
    shapes = frame.select(pl.col(field).unique())
    sizes = shapes[field].str.extract_groups(three).struct.rename_fields(names).struct.unnest()
    known = shapes.hstack(sizes.cast(pl.Int64, strict=False))
    return frame.join(known, on=field, how="left", maintain_order="left").drop(field)


def loose_arguments(event: Event) -> dict[str, Any]:
    try:
        return msgspec.json.decode(event.args, type=dict[str, Any])
    except msgspec.DecodeError:
        return {}


@cache
def _fields(kind: type[msgspec.Struct]) -> list[tuple[str, bool]]:
    """Each one's name, and whether it is kept as JSON. The others are integers."""
    return [(field.name, field.type is msgspec.Raw) for field in msgspec.structs.fields(kind)]


@cache
def _decoder(kind: type[msgspec.Struct]) -> msgspec.json.Decoder[list[Any]]:
    return msgspec.json.Decoder(list[kind])  # type: ignore[valid-type]


def _decoded(
    texts: list[msgspec.Raw], kind: type[msgspec.Struct], misfits: Counter[str]
) -> list[Any]:
    try:
        return _decoder(kind).decode(b"[%b]" % b",".join(texts))
    except msgspec.DecodeError:  # some are not objects, or hold a number out of range
        if len(texts) == 1:
            misfits["args"] += bytes(texts[0]) != b"null"
            return [kind()]
        half = len(texts) // 2
        return _decoded(texts[:half], kind, misfits) + _decoded(texts[half:], kind, misfits)


def _as_texts(field: str, pieces: list[bytes]) -> pl.Series:
    """Values that NULs separate as a text column, without making a Python string of each."""
    text = b"\0".join(pieces).decode()
    if len(text) < _SHORT_TEXT:
        return pl.Series(field, text.split("\0"))
    texts: pl.Series = pl.Series([text]).str.split("\0")[0]
    return texts.alias(field)
