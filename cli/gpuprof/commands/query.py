import os
from pathlib import Path

import click

from gpuprof.commands import console, options


@click.command(context_settings={"ignore_unknown_options": True})  # SQL may open with a -- comment
@click.argument("words", metavar="['SQL' FILE...]", nargs=-1)
@options.top
@options.form
@options.reading
def query(words: tuple[str, ...], top: int | None, form: str, load: options.Loader) -> None:
    """Ask your own question of the events, in SQL.

    The tables are activities, calls, spans and steps. With no SQL, this lists their columns.

    \b
    gpuprof query "SELECT name, operator, shapes, duration_ns FROM activities
                   WHERE name LIKE '%gemm%' ORDER BY duration_ns DESC LIMIT 5" trace.json
    """
    if not words or not words[0].strip() or all(map(os.path.exists, words)):
        from gpuprof.api.query import list_tables

        return console.result(list_tables(form))
    if not words[1:] or os.path.exists(words[0]):  # noqa: PTH110 (SQL may be too long for a path)
        raise click.UsageError("Give the SQL in quotes, and then the files.")
    with console.working("Reading"):
        answer = load(*map(Path, words[1:])).query(words[0])
    return console.show(answer, form, top=top)
