from pathlib import Path
from typing import Any

import click

from gpuprof.commands import console, options


@click.command()
@options.files
@click.option("-o", "--output", type=options.PATH, required=True, metavar="FILE.html")
@click.option(
    "--baseline", multiple=True, type=options.PATH, help="Also compare with this; repeatable."
)
@click.option(
    "--source", is_flag=True, help="Quote the findings' lines of code, from this machine."
)
@options.force
@options.scheduler
@options.reading
def report(
    files: tuple[Path, ...], baseline: tuple[Path, ...], load: options.Loader, **given: Any
) -> None:
    """Write the analysis as one web page, which needs no network."""
    with console.working("Analysing"):
        before = load(*baseline) if baseline else None
        written = load(*files).report(given.pop("output"), baseline=before, **given)
    console.warn(written.warnings)
    console.say(f"Wrote {written.path}. Open it in a browser.")
