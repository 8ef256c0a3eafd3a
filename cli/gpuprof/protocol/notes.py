"""What the agent notes in a window beside its ranges, and how that gets into any profiler's file.

Each profiler keeps the names of ranges, so the notes travel as the names of brief ones. Others give
the agent's clock, by which their times move to the trace's.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable
from typing import Any

PREFIX, CLOCK_PREFIX = "gpuprof-notes ", "gpuprof-clock "
# A stack is lines of text: what the innermost frame calls, then the program's own frames from the
# inside out. In place of a call, this says that the frame was certainly running Python itself.
IN_PYTHON = "(Python)"
# The same, but the sample was kept waiting by an operation at or before that line.
HELD_UP = "(held up)"

# After them, each with this in front, come the frames of any framework that the innermost called.
FRAMEWORK = "> "
_NAME_LENGTH, _MOST_BYTES = 3000, 256 << 20


def name_frame(file: str, line: int, function: str) -> str:
    """As torch does."""
    return f"{file}({line}): {function}".replace("\n", " ")


def pack(notes: dict[str, Any]) -> list[str]:
    """Names that need no escaping, which some profilers forget."""
    data = zlib.compress(json.dumps(notes, separators=(",", ":")).encode())
    text = base64.b64encode(data).decode()
    return [PREFIX + text[at : at + _NAME_LENGTH] for at in range(0, len(text), _NAME_LENGTH)]


def unpack(names: Iterable[str]) -> bytes:
    """The JSON. Raises ValueError or zlib.error if some is missing."""
    data = base64.b64decode("".join(name[len(PREFIX) :] for name in names))
    return zlib.decompressobj().decompress(data, _MOST_BYTES)
