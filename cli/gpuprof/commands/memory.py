from pathlib import Path

import click

from gpuprof.commands import console, options


@click.command()
@options.files
@options.top
@options.form
@options.scheduler
@options.reading
def memory(files: tuple[Path, ...], top: int | None, form: str, load: options.Loader) -> None:
    """Say what holds memory at its peak, and what leaks.

    Give a trace made with --memory, or a memory snapshot of PyTorch's.
    """
    with console.working("Reading"):
        found = load(*files).memory()
    console.show(found, form, top=top)
