"""The protobuf's messages (`XSpace` in XLA's xplane.proto), with their names looked up."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from gpuprof.readers import limits, protobuf

# Planes stay bytes at first, so that a damaged one loses no other.
SCHEMA = protobuf.Schema(
    Space={
        1: "repeated bytes planes",
        2: "repeated bytes errors",
        3: "repeated bytes warnings",
        4: "repeated bytes hosts",
    },
    Plane={
        2: "bytes name",
        3: "repeated Line lines",
        4: "repeated Entry events",
        5: "repeated Entry stats",
        6: "repeated Stat facts",
    },
    Entry={1: "int64 key", 2: "Metadata value"},
    Metadata={2: "bytes name", 5: "repeated Stat stats"},
    Line={1: "int64 id", 2: "bytes name", 3: "int64 start_ns", 4: "repeated Event events"},
    Event={1: "int64 key", 2: "int64 offset_ps", 3: "int64 length_ps", 4: "repeated Stat stats"},
    Stat={
        1: "int64 key",
        3: "uint64 unsigned",
        4: "int64 signed",
        5: "bytes text",
        7: "uint64 reference",
    },
)

Stats = dict[str, int | str]


class Event(NamedTuple):
    name: str
    start: int | None  # None if absurd
    end: int | None
    stats: Stats

    def integer(self, stat: str) -> int | None:
        value = self.stats.get(stat)
        return value if isinstance(value, int) and abs(value) < limits.TIME_NS else None

    def text(self, stat: str) -> str:
        return str(self.stats.get(stat, ""))


class Plane:
    def __init__(self, message: Any) -> None:
        self.name, self.lines = decode(message.name), [own for own in message.lines if own.events]
        self._stats = {entry.key: decode(entry.value.name) for entry in message.stats}
        self._events = {
            entry.key: (decode(entry.value.name), self._read_stats(entry.value.stats))
            for entry in (message.events if self.lines else ())
        }
        self.facts = self._read_stats(message.facts)

    def list_events(self, line: Any) -> Iterator[Event]:
        is_sane = abs(line.start_ns) < limits.TIME_NS
        for event in line.events:
            name, shared = self._events.get(event.key, ("", {}))
            start = line.start_ns + event.offset_ps // 1000
            end = start + (event.length_ps + 500) // 1000
            yield Event(
                name or "(unnamed)",
                start if is_sane else None,
                end if is_sane else None,
                shared | self._read_stats(event.stats),
            )

    def _read_stats(self, stats: Iterable[Any]) -> Stats:
        """A text that recurs is stored once, as if it were the name of a stat."""
        names = self._stats
        return {
            names.get(stat.key, ""): names.get(stat.reference, "")
            if stat.reference
            else decode(stat.text)
            if stat.text
            else stat.signed or stat.unsigned
            for stat in stats
        }


def decode(text: bytes) -> str:
    return text.decode(errors="replace")
