from typing import Any

import click

from gpuprof.commands import console, options
from gpuprof.protocol.choices import BENCH_BUDGET_S


@click.command()
@click.argument("commands", metavar="'COMMAND' ['COMMAND']", nargs=-1, required=True)
@click.option(
    "--runs", type=click.IntRange(min=1), metavar="N", help="Of each; by default, enough."
)
@options.fail_above
@options.budget(BENCH_BUDGET_S)
@click.option(
    "-o", "--output", type=options.PATH, help="Save the last command's runs as a baseline."
)
@options.force
@options.yes
@options.form
def bench(commands: tuple[str, ...], yes: bool, form: str, **given: Any) -> None:
    """Time a job's steps without a profiler, or say which of two jobs is faster.

    Your files stay as they are. A saved baseline can stand for a command.

    \b
    gpuprof bench 'python old.py' 'python new.py' --fail-above 5
    """
    from gpuprof.api import bench as api

    found = api.bench(*commands, yes=yes or console.confirm, progress=console.say, **given)
    console.show(found, form)
    if given["output"]:
        console.say(f"Wrote {given['output']}.")
    console.close_gates(found.gates, found.status)
