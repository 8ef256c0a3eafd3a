from pathlib import Path

import click

from gpuprof.commands import console, options
from gpuprof.errors import GpuprofError
from gpuprof.protocol.choices import TOLERANCE_PERCENT

_SLOWER = 3


@click.command()
@click.argument("pair", metavar="BEFORE AFTER", nargs=-1, type=options.PATH)
@click.option("--before", multiple=True, type=options.PATH, help="One more run before; repeatable.")
@click.option("--after", multiple=True, type=options.PATH, help="One more run after; repeatable.")
@click.option(
    "--fail-above",
    type=click.FloatRange(min=0),
    metavar="PERCENT",
    help="Exit 3 if steps are really slower, by more than this.",
)
@options.top
@options.form
@options.scheduler
@options.reading
def diff(
    pair: tuple[Path, ...],
    before: tuple[Path, ...],
    after: tuple[Path, ...],
    fail_above: float | None,
    top: int | None,
    form: str,
    load: options.Loader,
) -> None:
    """Say whether a change helped, and where.

    Each side is a file, or a folder or glob of several runs, in any format.
    """
    before, after = pair[:1] + before, pair[1:] + after
    if len(pair) not in (0, 2) or not before or not after:
        raise click.UsageError("Give BEFORE and AFTER, or --before and --after.")
    with console.working("Comparing"):
        comparison = load(*before).diff(load(*after), tolerance=fail_above or TOLERANCE_PERCENT)
    if fail_above is not None and comparison.verdict == "unknown":
        comparison.warnings.append("--fail-above cannot fail without an estimate of noise.")
    if fail_above is not None and comparison.verdict == "inconclusive":
        comparison.warnings.append("--fail-above passes, but the steps cannot rule out a slowdown.")
    console.show(comparison, form, top=top)
    if fail_above is not None and (percent := comparison.find_slowdown_percent()) > fail_above:
        message = f"Steps are {percent:.1f}% slower, which is above --fail-above {fail_above:g}."
        raise GpuprofError(message, status=_SLOWER)
