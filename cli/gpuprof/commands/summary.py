import re
from pathlib import Path
from typing import Any

import click

from gpuprof.commands import console, options
from gpuprof.protocol.choices import TABLES


def _regex(
    _ctx: click.Context, _param: click.Parameter, text: str | None
) -> re.Pattern[str] | None:
    try:
        return None if text is None else re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise click.BadParameter(
            f"not a regular expression ({error}). Put a backslash before brackets and the like."
        ) from error


@click.command()
@options.files
@click.option(
    "--table", "tables", type=click.Choice(TABLES), multiple=True, help="Only this one; repeatable."
)
@options.sort
@options.top
@click.option("--filter", "pattern", metavar="REGEX", callback=_regex, help="Only matching names.")
@click.option(
    "--kernel", metavar="REGEX", callback=_regex, help="Only these kernels, and what launched them."
)
@click.option(
    "--fold/--no-fold", default=None, help="One row for like blocks, as in the terminal by default."
)
@click.option("--by-shape", is_flag=True, help="A row for each operator and its inputs' shapes.")
@click.option(
    "--module-depth", type=click.IntRange(min=0), metavar="N", help="0 is the model; 1 its parts."
)
@options.form
@options.scheduler
@options.reading
def summary(files: tuple[Path, ...], form: str, load: options.Loader, **given: Any) -> None:
    """Print sorted tables of kernels, copies, API calls, operators and ranges.

    Files, folders and globs are merged into one set of tables. To list the kernels of one operator
    or range, add: --range NAME --table gpu
    """
    sort = options.choose_sort(given.pop("sort"), form)
    if given["fold"] is None:
        given["fold"] = form == "table" and not given["pattern"]
    with console.working("Reading"):
        found = load(*files).summary(sort, **given)
    console.show(found, form)
