from pathlib import Path

import click

from gpuprof.commands import console, options


@click.command()
@options.files
@click.option("--full", is_flag=True, help="Every table, not one screen.")
@options.brief
@options.form
@options.scheduler
@options.reading
def analyze(
    files: tuple[Path, ...], full: bool, brief: bool, form: str, load: options.Loader
) -> None:
    """Say where the time went, and what to do about it.

    Several files are taken for the ranks of one job.
    """
    if full and brief:
        raise click.UsageError("Give --full or --brief, not both.")
    with console.working("Analysing"):
        analysis = load(*files).analyze()
    console.show(analysis, form, full=full, brief=brief)
