"""Bounds far above real use, so that a hostile or broken file fails fast and in little memory."""

from gpuprof.trace.model import Part
from gpuprof.wording import spell

MIB = 1 << 20

EXPANDED_BYTES = 256 << 30
# Real traces shrink 10 to 30 times. Small files may shrink more, and are harmless.
EXPANSION_RATIO = 200
EXPANSION_ALLOWANCE = 32 * MIB
RECORD_BYTES = 64 * MIB  # one JSON event, or one line of text
NAME_BYTES = MIB
ARCHIVE_MEMBERS = 10_000
# Beyond these, a record cannot be real, and sums could overflow.
DURATION_NS = 365 * 86_400 * 10**9
TOTAL_NS = 2 * DURATION_NS  # of one file's records of one sort
AMOUNT = 1 << 44  # a copy's bytes, or a row's calls
TIME_NS = 1 << 62  # the year 2116: differences between smaller times fit in 64 bits


def advise_on_size(parts: Part) -> str:
    """For a file that can only be read whole, and does not fit in memory."""
    least = f" {spell('summary --table gpu')} needs the least." if Part.SPANS in parts else ""
    return f"Capture fewer steps.{least}"
