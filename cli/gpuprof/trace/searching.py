"""Searching many names for a pattern at once."""

import re
from collections.abc import Sequence

import polars as pl

_WORTH_POLARS = 2000  # it is much quicker for each name, but slow to start
_LOOKAROUND = re.compile(r"\(\?<?[!=][^()]*\)")


def search_all(pattern: str, names: Sequence[str]) -> list[int]:
    """The positions of those in which it is found."""
    search, positions = re.compile(pattern).search, range(len(names))
    if len(names) < _WORTH_POLARS:
        return [position for position in positions if search(names[position])]
    # Polars has no lookarounds. Without them it finds too many, which Python then looks through.
    looser = _LOOKAROUND.sub("", pattern)
    found: list[int] = pl.Series(names).str.contains(looser).arg_true().to_list()
    return found if looser == pattern else [own for own in found if search(names[own])]


def find_first_matches(patterns: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """For each name, the position of the first pattern that is found in it."""
    first: list[int | None] = [None] * len(names)
    left = list(range(len(names)))
    for number, pattern in enumerate(patterns):
        for position in search_all(pattern, [names[own] for own in left]):
            first[left[position]] = number
        left = [own for own in left if first[own] is None]
    return first
