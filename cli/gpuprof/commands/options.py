"""Options that several commands share."""

import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import click

from gpuprof import units
from gpuprof.protocol.choices import FORMATS, METRICS, SORT_COLUMNS

if TYPE_CHECKING:
    from gpuprof.api.profiles import Profile

Command = Callable[..., None]

PATH = click.Path(path_type=Path, readable=False)

files = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=PATH)
force = click.option(
    "--force", is_flag=True, help="Replace the named file and gpuprof's own, after success."
)
form = click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS, case_sensitive=False),
    default="table",
    show_default=True,
    help="Only `table` shortens names and cuts rows.",
)
sort = click.option(
    "--sort",
    type=click.Choice(list(SORT_COLUMNS), case_sensitive=False),
    help="Largest first: by total, or in the terminal by own time. `default` is by first end.",
)
brief = click.option(
    "--brief", is_flag=True, help="Only the gist, for a program or a pull request."
)
top = click.option("--top", type=click.IntRange(min=1), metavar="N", help="Rows per table.")
config_lines = click.option(
    "--option", "lines", multiple=True, metavar="LINE", help="One more config line; repeatable."
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Read the files on a Dask cluster.")


yes = click.option("--yes", is_flag=True, help="Go on even where some writes cannot be stopped.")


def budget(seconds: int) -> Callable[[Command], Command]:
    kind = click.FloatRange(min=0, min_open=True)
    return click.option(
        "--budget",
        type=kind,
        default=seconds,
        metavar="SECONDS",
        help=f"The longest that it may take [{seconds}].",
    )


def choose_sort(sort: str | None, form: str) -> str:
    return sort or ("own" if form == "table" else "total")


def _limits(
    _ctx: click.Context, _param: click.Parameter, texts: tuple[str, ...]
) -> dict[str, float]:
    limits = {}
    for text in texts:
        found = re.fullmatch(rf"(?:({'|'.join(METRICS)})=)?(\d{{1,8}}\.?\d*|\.\d+)%?", text)
        if not found:
            raise click.BadParameter(
                f"give a percentage, such as 5 or launches=0. The metrics are {', '.join(METRICS)}."
            )
        limits[found[1] or "step"] = float(found[2])
    return limits


fail_above = click.option(
    "--fail-above",
    multiple=True,
    callback=_limits,
    metavar="[METRIC=]PERCENT",
    help="Exit 3 if the step or METRIC rose by more, or 4 if that may be noise; repeatable.",
)


def _name(_ctx: click.Context, _param: click.Parameter, text: str | None) -> str | None:
    if text == "":
        raise click.BadParameter("the name is empty. If it is a shell variable, that is not set.")
    return text


def _steps(
    _ctx: click.Context, _param: click.Parameter, text: str | None
) -> tuple[int, int | None] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,9})|(\d{0,9}):(\d{0,9})", text)
    if not match:
        raise click.BadParameter("give a step such as 2, or the first and last, such as 2:4.")
    first, last = int(match[1] or match[2] or 0), match[1] or match[3]
    if last and int(last) < first:
        raise click.BadParameter("the last step comes before the first.")
    return first, int(last) if last else None


def _time(_ctx: click.Context, _param: click.Parameter, text: str | None) -> int | None:
    if (ns := units.parse_time(text or "")) is None and text is not None:
        raise click.BadParameter("give a time with its unit, such as 1.5s, 20ms, 300us or 10ns.")
    return ns


_READING = (
    click.option(
        "--step", callback=_steps, metavar="A[:B]", help="Only step A, or A to B; the first is 0."
    ),
    click.option(
        "--from",
        "start",
        callback=_time,
        metavar="TIME",
        help="Only from this time on, such as 1.5s.",
    ),
    click.option("--to", "end", callback=_time, metavar="TIME", help="Only up to this time."),
    click.option(
        "--range",
        "within",
        metavar="NAME",
        callback=_name,
        help="Only this range, operator or module, and its work.",
    ),
    click.option("--device", type=click.IntRange(min=0), metavar="N", help="Only this GPU."),
    click.option("--step-marker", metavar="NAME", callback=_name, help="The range that is a step."),
    click.option("--strict", is_flag=True, help="Fail if any record is lost."),
    click.option("--no-cache", is_flag=True, help="Neither use nor fill the cache."),
)


class Loader(Protocol):
    def __call__(self, *paths: Path) -> "Profile": ...


def reading(command: Command) -> Command:
    """The options of every command that reads traces. It gets a `load` that follows them."""

    @functools.wraps(command)
    def with_loader(
        *,
        step: tuple[int, int | None] | None,
        start: int | None,
        end: int | None,
        within: str | None,
        device: int | None,
        step_marker: str | None,
        strict: bool,
        no_cache: bool,
        scheduler: str | None = None,
        **others: object,
    ) -> None:
        if end is not None and end <= (start or 0):
            raise click.UsageError("--to must come after --from, which is 0 by default.")
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's pool, slow to start and unused
        import gpuprof.api.profiles as api

        def load(*paths: Path) -> "Profile":
            opened = api.load(
                *paths, strict=strict, cache=not no_cache, lazy=True, scheduler=scheduler
            )
            return opened.select(
                step=step,
                start=start,
                end=end,
                range=within,
                device=device,
                step_marker=step_marker,
            )

        command(load=load, **others)

    return functools.reduce(lambda f, option: option(f), reversed(_READING), with_loader)
