from pathlib import Path
from typing import Any

import click

from gpuprof.commands import console, options


@click.command()
@options.files
@click.option("--peak-flops", type=float, metavar="N", help="In TFLOP/s or FLOP/s: 989 or 989e12.")
@click.option("--peak-bandwidth", type=float, metavar="N", help="In GB/s or B/s: 3350 or 3.35e12.")
@options.top
@options.form
@options.scheduler
@options.reading
def roofline(
    files: tuple[Path, ...], top: int | None, form: str, load: options.Loader, **peaks: Any
) -> None:
    """Say how far each operator or kernel is from the GPU's limits, and give the MFU.

    Give a trace with shapes (run --shapes), a report or log of Nsight Compute, or both.
    """
    with console.working("Analysing"):
        found = load(*files).roofline(**peaks)
    console.show(found, form, top=top)
