from dataclasses import asdict

import click

from gpuprof.commands import console
from gpuprof.render.safe import measure_width


@click.command()
@click.option("--format", "form", type=click.Choice(["table", "json"]), default="table")
def doctor(form: str) -> None:
    """Check the GPUs, driver and torch, try each profiler, and say how to get what is missing."""
    from gpuprof.capture.doctor import run_checks
    from gpuprof.render import data, tables

    with console.working("Checking"):
        found = run_checks()
    if form == "json":
        console.result(data.as_json([], checks=[asdict(check) for check in found]))
        return
    indent = " " * (max(len(check.subject) for check in found) + 2)
    for check in found:
        text = tables.wrapped(check.found, measure_width(), indent)
        console.result(click.style(check.subject, bold=True) + text[len(check.subject) :])
        if check.fix:
            fix = tables.wrapped(check.fix, measure_width(), indent)
            console.result(click.style(fix, fg="yellow"))
