from pathlib import Path

import click

from gpuprof.commands import console, options
from gpuprof.protocol.choices import TOLERANCE_PERCENT


@click.command()
@click.argument("pair", metavar="BEFORE AFTER", nargs=-1, type=options.PATH)
@click.option("--before", multiple=True, type=options.PATH, help="One more run before; repeatable.")
@click.option("--after", multiple=True, type=options.PATH, help="One more run after; repeatable.")
@options.fail_above
@options.top
@options.brief
@options.form
@options.scheduler
@options.reading
def diff(
    pair: tuple[Path, ...],
    before: tuple[Path, ...],
    after: tuple[Path, ...],
    fail_above: dict[str, float],
    top: int | None,
    brief: bool,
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
        tolerance = fail_above.get("step") or TOLERANCE_PERCENT
        comparison = load(*before).diff(load(*after), tolerance=tolerance, fail_above=fail_above)
    console.show(comparison, form, top=top, brief=brief)
    console.close_gates(comparison.gates, comparison.status)
