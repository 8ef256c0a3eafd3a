from pathlib import Path

import click

from gpuprof.commands import console, options


@click.command()
@options.files
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    required=True,
    help="The file to write, gzipped if it ends in .gz; or for several, a folder.",
)
@options.force
@options.reading
def scrub(files: tuple[Path, ...], output: Path, force: bool, load: options.Loader) -> None:
    """Copy a profile for sharing, without host names, users or folders.

    The copy is a timeline, and every command gives the same figures for it.
    """
    from gpuprof.api.scrub import REMAINS

    with console.working(f"Writing {output}"):
        written = load(*files).scrub(output, force=force)
    console.warn(written.warnings)
    console.say(f"Wrote {output}. {REMAINS}")
