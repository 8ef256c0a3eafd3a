from pathlib import Path

import click

from gpuprof.commands import console, options, profile_paths


@click.command()
@click.argument("files", metavar="[FILE...]", nargs=-1, type=options.PATH)
@click.option("--open", "opens", is_flag=True, help="Show it in Perfetto, in your browser.")
@click.option(
    "--profile_path",
    "--profile-path",
    "profiles",
    metavar="[NAME=]FILE,...",
    multiple=True,
    help="More profiles, each with a name for its tracks; repeatable.",
)
@click.option(
    "--timeline_path",
    "--timeline-path",
    "-o",
    "output",
    type=options.PATH,
    help="The file to write; gzipped if it ends in .gz.",
)
@options.force
@options.reading
def timeline(
    files: tuple[Path, ...],
    opens: bool,
    profiles: tuple[str, ...],
    output: Path | None,
    force: bool,
    load: options.Loader,
) -> None:
    """Draw a timeline, for ui.perfetto.dev or chrome://tracing."""
    named = [(name, [path]) for text in profiles for name, path in profile_paths.parse(text)]
    if not (files or named):
        raise click.UsageError("Name a profile, as FILE or with --profile_path.")
    if not (output or opens):
        raise click.UsageError("Add --open to see it, or -o (--timeline_path) to write a file.")
    named = [("", list(files)), *named] if files else named
    (name, first), *others = [(name, load(*paths)) for name, paths in named]
    if opens:
        first.open_timeline(output, name=name, beside=others, force=force, say=console.say)
    elif output:
        with console.working(f"Writing {output}"):
            written = first.timeline(output, name=name, beside=others, force=force)
        console.warn(written.warnings)
        console.say(f"Wrote {output}. Open it at https://ui.perfetto.dev or in chrome://tracing.")
