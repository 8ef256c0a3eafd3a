from pathlib import Path

import click

from gpuprof.commands import console, options
from gpuprof.protocol.choices import BACKEND_MODULES


@click.command()
@click.argument("sources", metavar="[PRESET|FILE]...", nargs=-1)
@options.config_lines
@click.option("-o", "--output", type=options.PATH, help="Write here instead of printing.")
@click.option(
    "--backend",
    type=click.Choice(list(BACKEND_MODULES)),
    help="Also warn of the lines that this back end cannot honour.",
)
@options.force
def config(
    sources: tuple[str, ...],
    lines: tuple[str, ...],
    output: Path | None,
    backend: str | None,
    force: bool,
) -> None:
    """Merge presets, files and lines into one nvprof config, with each option once.

    The presets are default, memory and counters. With no preset or file, the default is used.
    """
    from gpuprof.capture.config.merging import merged
    from gpuprof.system.outputs import claim

    result = merged(sources, lines)
    console.warn([*result.warnings, *(result.unhonoured(backend) if backend else [])])
    if output is None:
        console.result(result.text.rstrip())
        return
    with claim([output], force=force, inputs=result.files) as staging:
        staging.path(output).write_text(result.text)
        staging.publish({output: staging.path(output)})
    console.say(f"Wrote {output}.")
    console.suggest("gpuprof", "run", "resnet", "--config", output)
