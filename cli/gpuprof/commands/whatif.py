import math
from pathlib import Path
from typing import Any

import click

from gpuprof.commands import console, options
from gpuprof.protocol.choices import REMOVABLE


def _split_factors(
    _ctx: click.Context, _param: click.Parameter, texts: tuple[str, ...]
) -> list[tuple[str, float]]:
    pairs = []
    for text in texts:
        pattern, _, number = text.rpartition("=")
        try:
            factor = float(number)
        except ValueError:
            factor = math.nan
        if not pattern or not 0 < factor < math.inf:
            raise click.BadParameter(
                f"{text!r} is not REGEX=FACTOR with a factor above 0. For example, 'gemm|conv=2' "
                "halves those kernels' time, and '.=2' that of all."
            )
        pairs.append((pattern, factor))
    return pairs


@click.command()
@options.files
@click.option(
    "--faster",
    multiple=True,
    callback=_split_factors,
    metavar="REGEX=FACTOR",
    help="Divide the time of the kernels that match; repeatable.",
)
@click.option(
    "--without",
    multiple=True,
    type=click.Choice(REMOVABLE, case_sensitive=False),
    help="Make this cost nothing; repeatable.",
)
@click.option(
    "--workers", type=click.IntRange(min=1), metavar="N", help="Load data in N worker processes."
)
@click.option("--graphs", is_flag=True, help="Launch each step as a CUDA graph.")
@options.top
@options.form
@options.scheduler
@options.reading
def whatif(
    files: tuple[Path, ...], top: int | None, form: str, load: options.Loader, **changes: Any
) -> None:
    """Find the critical path, and what a change would gain.

    Changes combine. With none, the usual ones are ranked. Several files are taken for the ranks
    of one job.
    """
    with console.working("Replaying"):
        answer = load(*files).whatif(**changes)
    console.show(answer, form, top=top)
