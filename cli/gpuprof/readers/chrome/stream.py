"""The events of a Chrome trace, a chunk at a time, recovering what it can from damaged JSON."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import msgspec

from gpuprof.readers import limits
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.trace.model import Notice
from gpuprof.wording import counted


class Event(msgspec.Struct, gc=False):
    """Times stay text, since a float cannot hold their digits. Arguments are decoded on demand."""

    ph: str = ""
    cat: str | None = None
    name: str | None = None
    pid: int | float | str | None = None
    tid: int | float | str | None = None
    id: msgspec.Raw = msgspec.Raw(b"")
    id2: msgspec.Raw = msgspec.Raw(b"")
    ts: msgspec.Raw = msgspec.Raw(b"null")
    dur: msgspec.Raw = msgspec.Raw(b"null")
    args: msgspec.Raw = msgspec.Raw(b"{}")

    def as_slice(self, duration: Decimal | None) -> "Event":
        text = "null" if duration is None else str(duration)
        return msgspec.structs.replace(self, ph="X", dur=msgspec.Raw(text.encode()))


OPENING = re.compile(
    r'\A\s*\[(?=\s*(?:\{[^\0]{0,2000}?"(?:ph|ts)"\s*:|\]\s*\Z))|"traceEvents"\s*:\s*\['
)

_KEY = r'"(?:ph|cat|name|pid|tid|ts|dur|id|args)"\s*:'
BETWEEN_EVENTS = re.compile(rf"\}}\s*,\s*(?=\{{\s*{_KEY})")
_NEXT_EVENT = re.compile(rf"(?:,|\n)\s*(?=\{{\s*{_KEY})")
_SEPARATORS = re.compile(r"[\s,\0]*")
# A string value ends at the first quote that the next key, or the end of an object, follows.
_STRING_VALUE = re.compile(
    r'(?s)(":\s*")(.*?)(?="\s*(?:,\s*"[^"\n]{1,80}"\s*:|\}\s*(?:[,}\]]|\Z)))'
)
# Strings are matched too, so that what is inside them is left alone.
_NOT_A_NUMBER = re.compile(r'(?i)("(?:[^"\\]|\\.)*+"?)|-?\b(?:N/A|nan|inf|infinity)\b')
_NEEDS_ESCAPE = re.compile(r'(\\["\\]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4})|["\\\0-\x1f]')

_HOLE = "\0" * 16
_SLICE_CHARACTERS = 1 << 18  # few enough for their events to stay in the processor's cache

_decode_events = msgspec.json.Decoder(list[Event]).decode
_decode_event = msgspec.json.Decoder(Event).decode
_scan_value = json.JSONDecoder(strict=False).raw_decode


@dataclass
class Faults:
    lost: int = 0
    repaired: int = 0
    has_holes: bool = False
    is_cut: bool = False
    trailing_bytes: int = 0

    def __add__(self, later: "Faults") -> "Faults":
        """Join one stretch of a file to the next, which alone can hold the file's end."""
        lost, repaired = self.lost + later.lost, self.repaired + later.repaired
        has_holes = self.has_holes or later.has_holes
        return replace(later, lost=lost, repaired=repaired, has_holes=has_holes)

    @property
    def notices(self) -> list[Notice]:
        lost, repaired = counted(self.lost, "event"), counted(self.repaired, "event")
        cut = "the trace is cut short, so whatever came after the cut is missing."
        followed = (
            f"did not read {counted(self.trailing_bytes, 'byte')} after the end of the trace. They "
            "may be another trace, or what is left of an older file that this one overwrote."
        )
        holes = "parts of the file are zeros, as after a crash. Any events there are missing."
        return [
            Notice("zeros", self.has_holes, holes, loss=True),
            Notice("cut-short", self.is_cut, cut, loss=True),
            Notice("trailing-bytes", self.trailing_bytes, followed, loss=True),
            Notice("unreadable", self.lost, f"lost {lost} that could not be read.", loss=True),
            Notice("repaired", self.repaired, f"repaired stray characters in {repaired}."),
        ]


class EventStream:
    """Iterate for lists of events; afterwards, `metadata` and `faults` are complete.

    `start` and `end` are byte offsets, each that of an event, for reading only a stretch.
    """

    def __init__(self, source: Source, start: int = 0, end: int | None = None) -> None:
        self._source, self._start, self._end = source, start, end
        self._closed = False  # the array's closing bracket has been passed
        self.metadata: dict[str, Any] = {}
        self.faults = Faults()

    def __iter__(self) -> Iterator[list[Event]]:
        try:
            yield from self._batches()
        except RecursionError as error:
            raise BadProfileError(
                self._source,
                "is JSON nested past the limit of about 1,000 levels, which no profiler writes. "
                "Check that it is the right file.",
            ) from error

    def _batches(self) -> Iterator[list[Event]]:
        chunks = _in_slices(self._source.text_chunks(self._start, self._end))
        pending, retry_at = "" if self._start else self._read_header(chunks), 0
        for chunk in chunks:
            pending += chunk
            if len(pending) >= retry_at:
                events, pending = self._take(pending, at_end=False)
                retry_at = 2 * len(pending)  # or a huge event would be scanned once per chunk
                yield events
            if self._closed:
                break
            self._check_size(pending)
        if not self._closed:
            events, pending = self._take(pending, at_end=True)
            yield events
        if self._end is not None:
            if self._closed or self.faults.lost:
                raise BadProfileError(self._source, f"has no event at byte {self._end}.")
            return
        for chunk in chunks:
            pending += chunk if len(pending) < limits.RECORD_BYTES else ""
        # The format lets a bare array go without its closing bracket.
        is_bare = (opening := OPENING.match(self._source.head_text)) and '"' not in opening[0]
        self.faults.is_cut |= not self._closed and not is_bare
        if self._closed:
            rest = pending if is_bare else self._read_footer(pending)
            self.faults.trailing_bytes = len(rest.strip(" \t\r\n\0\x1a").encode())

    def _read_footer(self, text: str) -> str:
        """Read the metadata that follows the events, and return the text after that."""
        rest = self._read_metadata("{" + text.lstrip().removeprefix(","))
        if rest is None:  # it is cut short, or else the events did not really end
            self.faults.is_cut |= bool(text.strip())
            return text if '"ph"' in text else ""
        return rest

    def _read_header(self, chunks: Iterator[str]) -> str:
        """Read up to the first event, and return the text that follows."""
        text = ""
        for chunk in chunks:
            text += chunk
            if opening := OPENING.search(text, max(0, len(text) - len(chunk) - 100)):
                header = text[: opening.start()]
                self._read_metadata(header[header.find("{") :].rstrip().removesuffix(",") + "}")
                return text[opening.end() :]
            self._check_size(text)
        raise BadProfileError(
            self._source,
            'is JSON with no "traceEvents" list: not a trace, or one cut short before its first '
            "event. Give the file that the profiler exported.",
        )

    def _read_metadata(self, text: str) -> str | None:
        """The text after the object, or None if it cannot be read."""
        for attempt in (str, _with_strings_escaped):
            try:
                found, end = _scan_value(repaired := attempt(text))
                self.metadata |= found
                return repaired[end:]
            except (ValueError, TypeError):
                continue
        return None

    def _check_size(self, text: str) -> None:
        if len(text) > limits.RECORD_BYTES:
            raise BadProfileError(
                self._source,
                f"has a JSON value past the limit of {limits.RECORD_BYTES >> 20} MiB, which no "
                "profiler writes. Check that it is the right file.",
            )

    def _take(self, text: str, *, at_end: bool) -> tuple[list[Event], str]:
        """The whole events at the front of `text`, and what is left."""
        events: list[Event] = []
        if border := _last_border(text, 2048) or _last_border(text, 32_768):
            try:  # a border inside a string or an event cannot decode, so this is safe
                events = _decode_events(f"[{text[: border.start() + 1]}]")
            except msgspec.DecodeError:
                pass
            else:
                text = text[border.end() :]
                if not at_end:
                    return events, text
        rest = self._scan(text, events, at_end=at_end)
        self.faults.has_holes |= text.find(_HOLE, 0, len(text) - len(rest)) >= 0
        return events, rest

    def _scan(self, text: str, events: list[Event], *, at_end: bool) -> str:
        """The slow way, one event at a time. Returns the text that was not used."""
        position = 0
        while (position := _after_separators(text, position)) < len(text):
            if text[position] == "]":
                self._closed = True
                return text[position + 1 :]
            try:
                end = _scan_value(text, position)[1]
                events.append(_decode_event(text[position:end]))
            except (ValueError, msgspec.DecodeError) as error:
                following = _NEXT_EVENT.search(text, position + 1)
                if not at_end and (not following or _ran_out(error)):
                    break
                end = following.start() if following else len(text)
                if rest := self._recover(text[position:end], events, is_last=not following):
                    return self._scan(rest + text[end:], events, at_end=at_end)
            position = end
        return text[position:]

    def _recover(self, piece: str, events: list[Event], *, is_last: bool) -> str:
        """Repair one event or count it lost. If it ended the array, return the text from there."""
        # Escaping a hole would join the head of one event to the tail of another.
        repaired = _with_strings_escaped(piece.partition(_HOLE)[0])
        repaired = _NOT_A_NUMBER.sub(lambda bare: bare[0] if bare[1] else "null", repaired)
        try:
            end = _scan_value(repaired)[1]
            events.append(_decode_event(repaired[:end]))
            self.faults.repaired += 1
        except (ValueError, msgspec.DecodeError):
            self.faults.lost += 1
            closing = re.search(r'\}\s*(?=\]\s*(?:,\s*"\w+"\s*:[^\[\]]*)?\}?\s*\Z)', repaired)
            self.faults.is_cut |= is_last and not closing
            end = closing.end() if closing else len(repaired)
        rest = repaired[end:].lstrip()
        return rest if rest.startswith("]") else ""


def _in_slices(chunks: Iterator[str]) -> Iterator[str]:
    for chunk in chunks:
        for start in range(0, len(chunk), _SLICE_CHARACTERS):
            yield chunk[start : start + _SLICE_CHARACTERS]


def _last_border(text: str, reach: int) -> re.Match[str] | None:
    borders = list(BETWEEN_EVENTS.finditer(text, max(0, len(text) - reach)))
    return borders[-1] if borders else None


def _ran_out(error: Exception) -> bool:
    """Whether the text ended in mid-value, so that the next chunk may complete it."""
    if not isinstance(error, json.JSONDecodeError):
        return False
    return error.msg.startswith("Unterminated") or error.pos > len(error.doc) - 16


def _after_separators(text: str, position: int) -> int:
    match = _SEPARATORS.match(text, position)
    return match.end() if match else position


def _with_strings_escaped(text: str) -> str:
    """Escape the quotes, backslashes and control characters that a writer left raw."""

    def escaped(match: re.Match[str]) -> str:
        return match[1] or json.dumps(match[0])[1:-1]

    return _STRING_VALUE.sub(lambda value: value[1] + _NEEDS_ESCAPE.sub(escaped, value[2]), text)
