"""Small helpers for messages."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from contextvars import ContextVar

is_for_command = ContextVar("is_for_command", default=False)  # or else for a caller in Python
# Where an option's twin in Python is not just an argument of the same name.
_IN_PYTHON = {
    **dict.fromkeys(
        ("--step, --from, --range and the like", "--step A:B, --range NAME or --device N"),
        "select()",
    ),
    "--step A:B": "load(lazy=True).select(step=(A, B))",
    "--step-marker": "select(step_marker=...)",
    "--device": "select(device=...)",
    **{f"--{name}": f"{name}=True" for name in ("graphs", "strict", "force", "shapes", "yes")},
    "--allow precision": 'allow=["precision"]',
    "--full": "render(full=True)",
    "--no-fold": "fold=False",
    "--format json": "to_dict()",
    "--whole": "warmup=0",
    "-o": "output=",
    **dict.fromkeys(("summary", "summary --format csv"), "summary()"),
    "summary --table ranges": 'summary(tables=["ranges"])',
    "summary --table gpu": 'load(lazy=True).summary(tables=["gpu"])',
}


def spell(term: str) -> str:
    """An option or a command, as the reader of a message would write it."""
    if is_for_command.get():
        return term if term.startswith("-") else f"`gpuprof {term}`"
    option, _, value = term.partition(" ")
    argument = f"{option.lstrip('-').replace('-', '_')}={value}"
    return _IN_PYTHON.get(term) or (f"render(rows={value})" if option == "--top" else argument)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def first_few(items: Sequence[object], count: int = 3) -> str:
    more = f" and {len(items) - count:,} more" if items[count:] else ""
    return ", ".join(map(str, items[:count])) + more


def quote_command(*words: str) -> str:
    """A gpuprof command that can be pasted into a shell as it stands."""
    return f"`{shlex.join(['gpuprof', *words])}`"


def list_shares(times: Mapping[str, int]) -> str:
    """The largest few."""
    shares = {name: ns / (sum(times.values()) or 1) for name, ns in Counter(times).most_common()}
    return ", ".join([f"{name} {share:.0%}" for name, share in shares.items() if share >= 0.01][:4])


def list_ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {first_few(ranks, 8)}"
