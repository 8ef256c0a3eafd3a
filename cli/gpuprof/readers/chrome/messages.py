"""What torch records of its collectives: on a span around the launch, and on the kernel."""

import re
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from functools import lru_cache
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import polars as pl

from gpuprof.readers import limits
from gpuprof.readers.chrome.columns import Ids, loose_arguments
from gpuprof.readers.chrome.stream import Event
from gpuprof.system import lenient
from gpuprof.system.lenient import Count, Integer
from gpuprof.trace.model import MESSAGES, from_rows

_BEARERS = re.compile(r"record_param_comms$|[nr]ccl|gloo:|symm_mem::|_C_custom_ar::")
# In both of torch's spellings. The first match wins.
_WIDTHS = {
    r"complex": None,
    r"float8|char|byte|bool": 1,
    r"half|float16|short": 2,
    r"double|long": 8,
    r"float|int": 4,
}


class _Arguments(msgspec.Struct):
    kind: str | None = msgspec.field(default=None, name="Collective name")
    sent: Count | None = msgspec.field(default=None, name="In msg nelems")
    received: Count | None = msgspec.field(default=None, name="Out msg nelems")
    group_size: Count | None = msgspec.field(default=None, name="Group size")
    group: str = msgspec.field(default="", name="Process Group Ranks")
    sent_parts: str = msgspec.field(default="", name="In split size")
    received_parts: str = msgspec.field(default="", name="Out split size")
    dtype: str = ""
    correlation: Integer | None = None
    # All that older traces have, on the span of the process group's own call.
    shapes: list[Any] = msgspec.field(default=[], name="Input Dims")
    types: list[str] = msgspec.field(default=[], name="Input type")

    @property
    def is_full(self) -> bool:
        return bool(self.kind) and self.sent is not None


class Message(NamedTuple):
    pid: object
    tid: object
    start: Decimal  # in the file's unit
    length: Decimal
    given: _Arguments
    name: str


def pick(events: Sequence[Event]) -> list[Message]:
    """This sees every event, so it looks at each name once."""
    names = set(filter(_may_bear, set(map(attrgetter("name"), events))))
    bearers = [event for event in events if event.name in names] if names else []
    return list(filter(None, map(_read, bearers)))


def tabulate(
    messages: Sequence[Message],
    ids: Ids,
    ns_per_unit: int,
    rank: int | None,
    world_size: int | None,
) -> pl.DataFrame:
    return from_rows(
        MESSAGES,
        (
            {"pid": ids[m.pid], "tid": ids[m.tid], "group_size": world_size}
            | {"start": int(m.start * ns_per_unit), "end": int((m.start + m.length) * ns_per_unit)}
            | _describe(m.name, m.given, rank)
            for m in messages
            if (abs(m.start) + abs(m.length)) * ns_per_unit < limits.TIME_NS
        ),
    )


@lru_cache(maxsize=1 << 14)
def _may_bear(name: str | None) -> bool:
    return bool(_BEARERS.match(name or ""))


def _read(event: Event) -> Message | None:
    if event.ph != "X" or event.cat == "gpu_user_annotation":
        return None
    given = lenient.convert(loose_arguments(event), _Arguments)
    if not (given.is_full or (":" in (event.name or "") and given.correlation is None)):
        return None
    try:
        start, length = (
            Decimal(bytes(time).strip(b'"').decode()) for time in (event.ts, event.dur)
        )
    except (InvalidOperation, UnicodeError):
        return None
    is_sane = all(time.is_finite() and time.adjusted() < 20 for time in (start, length))
    return (
        Message(event.pid, event.tid, start, length, given, event.name or "") if is_sane else None
    )


def _describe(name: str, given: _Arguments, rank: int | None) -> dict[str, Any]:
    if not given.is_full:
        return {"name": name, "own_bytes": _measure_inputs(name, given)}
    are_uneven = any(
        len(set(text.strip("[]").split(", "))) > 1
        for text in (given.sent_parts, given.received_parts)
    )
    return {
        "name": given.kind,
        "bytes": _measure(max(given.sent or 0, given.received or 0), given.dtype),
        "are_uneven": are_uneven,
        "link_bytes": _measure_link(given, rank) if are_uneven else None,
        "group": given.group,
        "group_size": given.group_size,
        "correlation": given.correlation,
    }


def _measure_link(given: _Arguments, rank: int | None) -> int | None:
    """A rank's own part stays where it is. None if the lists were cut short, as long ones are."""
    try:
        members, *sides = (
            msgspec.json.decode(text, type=list[Count])
            for text in (given.group, given.sent_parts, given.received_parts)
        )
        own = members.index(-1 if rank is None else rank)
        moved = [
            (whole or 0) - (whole or 0) * parts[own] // (sum(parts) or 1)
            for whole, parts in zip((given.sent, given.received), sides, strict=True)
            if parts
        ]
    except (ValueError, IndexError):
        return None
    return _measure(max(moved), given.dtype)


def _measure_inputs(name: str, given: _Arguments) -> int | None:
    """Most calls have one tensor to send, which comes first."""
    count = None if re.search(r"^\w+ccl:.*(coalesced|all_to_all)|ccl:scatter", name) else 1
    sizes = [
        _measure(prod(shape), dtype) if _is_shape(shape) else None
        for shape, dtype in list(zip(given.shapes, given.types, strict=False))[:count]
    ]
    whole = sum(filter(None, sizes))
    return whole if sizes and None not in sizes and whole < limits.AMOUNT else None


def _is_shape(shape: Any) -> bool:
    return isinstance(shape, list) and len(shape) <= 64 and all(type(n) is int for n in shape)


def _measure(elements: int, dtype: str) -> int | None:
    width = next((n for signs, n in _WIDTHS.items() if re.search(signs, dtype.lower())), None)
    return elements * width if width and 0 <= elements * width < limits.AMOUNT else None
