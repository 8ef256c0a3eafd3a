"""Numbers with units, to four figures."""

import re
from collections.abc import Sequence
from decimal import Decimal

NS_PER = {
    **dict.fromkeys(("ns", "nsec"), 1),
    **dict.fromkeys(("us", "usec", "µs", "μs"), 10**3),
    **dict.fromkeys(("ms", "msec"), 10**6),
    **dict.fromkeys(("s", "sec"), 10**9),
}


def duration(ns: float) -> str:
    if abs(ns) < 999.5:
        return f"{ns:.0f} ns"
    return _scaled(ns / 1000, ("us", "ms", "s"), 1000)


def moment(ns: int) -> str:
    """A time on the timeline's clock, to the nanosecond."""
    unit, digits = ("s", 9) if abs(ns) >= 10**9 else ("ms", 6)
    return f"{Decimal(ns).scaleb(-digits):f} {unit}"


def parse_time(text: str) -> int | None:
    """Nanoseconds, from a number with its unit. Zero needs none."""
    found = re.fullmatch(r"(\d{1,18}\.?\d*|\.\d+) ?([a-zµμ]*)", text.strip())
    if not found or not (found[2] in NS_PER or not Decimal(found[1])):
        return None
    return round(Decimal(found[1]) * NS_PER.get(found[2], 0))


def size(count: float) -> str:
    if abs(count) < 1024:
        return f"{count:.0f} B"
    return _scaled(count / 1024, ("KiB", "MiB", "GiB", "TiB"), 1024)


def bandwidth(bytes_per_s: float) -> str:
    return _scaled(bytes_per_s, ("B/s", "kB/s", "MB/s", "GB/s", "TB/s"), 1000)


def percent(value: float) -> str:
    return f"{value:.1f}%"


def share(fraction: float) -> str:
    return percent(100 * fraction)


def flops(count: float) -> str:
    return _scaled(count, [f"{prefix}FLOP" for prefix in ("", "k", "M", "G", "T", "P")], 1000)


def flop_rate(per_s: float) -> str:
    return flops(per_s) + "/s"


def count(value: float) -> str:
    return f"{value:,.0f}"


def reading(value: float) -> str:
    """A number with no unit of its own."""
    return count(value) if abs(value) >= 1000 else f"{value:.4g}"


def _scaled(value: float, units: Sequence[str], step: int) -> str:
    index = 0
    while abs(value) >= step - 0.05 and index < len(units) - 1:
        value, index = value / step, index + 1
    decimals = 3 if abs(value) < 9.9995 else 2 if abs(value) < 99.995 else 1
    return f"{value:.{decimals}f} {units[index]}"
