"""The timeline's clock: each trace's starts at its first event, unless it overlaps others."""

from collections.abc import Mapping
from typing import TypeVar

_Key = TypeVar("_Key")
Capture = tuple[int | None, int]  # its origin on the wall clock, and its length


def find_offsets(captures: Mapping[_Key, Capture]) -> dict[_Key, int]:
    """What to add to each one's times, so that it keeps its place among those that it overlaps."""
    offsets = dict.fromkeys(captures, 0)
    dated = [(origin, ns, key) for key, (origin, ns) in captures.items() if origin is not None]
    group_start, group_end = 0, None
    for origin, length, key in sorted(dated, key=lambda row: row[0]):
        if group_end is None or origin > group_end:
            group_start, group_end = origin, origin
        group_end = max(group_end, origin + length)
        offsets[key] = origin - group_start
    return offsets
