"""The log of Kineto, the library behind torch.profiler. A trace may hold it too."""

from __future__ import annotations

import re
from collections.abc import Iterable

LOG_LINE = re.compile(r"(?:V\d|VERBOSE|INFO|WARNING|ERROR|STAGE|USDT):\S+ \S+ \d+:\d+ \S+\] ")
_LOSS = re.compile(
    r"Exceeded max GPU buffer|stopped by GPU profiler|stopped early(?!\? = 0)"
    r"|Dropped \d+ activity|CUPTI initialization failed"
)


def find_losses(lines: Iterable[str]) -> list[str]:
    """The messages that mean that records are missing, each once."""
    lost = (LOG_LINE.sub("", line).strip()[:200] for line in lines if _LOSS.search(line))
    return list(dict.fromkeys(lost))
