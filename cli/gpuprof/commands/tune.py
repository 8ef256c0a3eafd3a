import signal
from typing import Any

import click

from gpuprof.commands import console, options, programs
from gpuprof.protocol.choices import ALLOWANCES, FIXES, TUNE_BUDGET_S

_FIX = click.Choice(FIXES)


@click.command(epilog=f"The fixes: {', '.join(FIXES)}.")
@click.option("--only", type=_FIX, multiple=True, metavar="FIX", help="Try just this; repeatable.")
@click.option("--skip", type=_FIX, multiple=True, metavar="FIX", help="Never try this; repeatable.")
@click.option(
    "--allow",
    type=click.Choice(ALLOWANCES),
    multiple=True,
    help="Also keep TF32 and bfloat16, or keep fixes without checking their results.",
)
@options.budget(TUNE_BUDGET_S)
@click.option(
    "-o", "--output", type=options.PATH, metavar="PATCH", help="By default, SCRIPT.patch."
)
@options.force
@options.yes
@programs.options
@options.form
def tune(form: str, yes: bool, **given: Any) -> None:
    """Make a job faster, prove it, and write the patch.

    It tries the fixes that the job's findings call for, times each, and checks that the results
    stay the same. Your files stay as they are.

    \b
    gpuprof tune -- python train.py
    """
    from gpuprof.api import tune as api

    wishes = {name: given[name] for name in ("only", "skip", "allow", "budget", "output", "force")}
    program = programs.choose(given, api.ENDLESS)
    found = api.tune(program, yes=yes or console.confirm, progress=console.say, **wishes)
    console.say("")
    console.show(found, form)
    if found.was_interrupted:
        raise SystemExit(128 + signal.SIGINT)
