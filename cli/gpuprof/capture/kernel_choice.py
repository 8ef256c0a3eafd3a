"""Which launches ncu replays. Each takes dozens of passes, so there is always a bound."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprof.errors import GpuprofError
from gpuprof.wording import first_few

if TYPE_CHECKING:
    import polars as pl

DEFAULT_LAUNCHES = 50

_HOTTEST, _MOST_LAUNCHES = 5, 200
# Words in template arguments that profilers spell differently, or that tell no kernels apart.
_COMMON = re.compile(
    r"void|bool|char|short|int|long|float|double|const|(un)?signed|true|false|lambda|operator"
    r"|instance|anonymous|namespace|unnamed|array|Array|T\d+"
)


@dataclass(frozen=True)
class KernelChoice:
    pattern: str = ""  # searched for in demangled names
    launches: int = DEFAULT_LAUNCHES
    description: str = "any kernel but collectives"
    files: tuple[Path, ...] = ()  # that it was made from, and that the run must not replace


def match_all_but_collectives() -> str:
    """A collective that is replayed on one rank waits for the others for ever."""
    from gpuprof.trace.families import COMMUNICATION_KERNELS

    return f"(?i)^(?!(?:[^<]|<unnamed>)*(?:{COMMUNICATION_KERNELS}))"  # not in template arguments


def choose_by_pattern(pattern: str) -> KernelChoice:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise GpuprofError(
            f"--kernel is not a regular expression ({error}). Put a backslash before brackets "
            "and the like.",
            status=2,
        ) from error
    return KernelChoice(pattern, description=f"kernels that match {pattern}")


def choose_hottest(
    totals: "pl.DataFrame | None", launched: list[str], source: Path
) -> KernelChoice:
    """`totals` is a summary's table, longest first, and `launched` the kernels' names in order."""
    from gpuprof.trace.families import COMMUNICATION, classify_kernel
    from gpuprof.trace.spelling import base_name

    names = [] if totals is None else totals.filter(kind="kernel")["name"].to_list()
    names = [name for name in names if classify_kernel(name) != COMMUNICATION][:_HOTTEST]
    if not names:
        raise GpuprofError(
            f"{source} has no kernels to choose from. Give one with GPU work, or use --kernel."
        )
    pattern = "|".join(dict.fromkeys(_match_spellings(base_name(name), name) for name in names))
    # Enough to reach the last of them, if the window starts as that profile did.
    matching = set(filter(re.compile(pattern).search, set(launched)))
    order = [name for name in launched if name in matching]
    needed = max((order.index(name) + 1 for name in names if name in order), default=0)
    short = first_few(list(dict.fromkeys(map(base_name, names))), _HOTTEST)
    launches = min(max(needed, DEFAULT_LAUNCHES), _MOST_LAUNCHES)
    description = f"the costliest kernels of {source} ({short})"
    return KernelChoice(pattern, launches, description, (source,) if source.is_file() else ())


def _match_spellings(base: str, name: str) -> str:
    """Profilers agree only on a kernel's own name and the first types in its template."""
    from gpuprof.trace.names import without_parameters

    _, bracket, arguments = without_parameters(name).partition(f"{base}<")
    words = re.findall(r"\b[A-Za-z_]\w*\b(?!::|=)", arguments[:2000])
    telling = [word for word in words if not _COMMON.fullmatch(word)][:2]
    escaped = re.sub(r"[^\w]", ".", base)
    return ".*".join([rf"\b{escaped}" + ((bracket and "<") or r"\b"), *telling])
