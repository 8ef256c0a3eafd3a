from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from gpuprof.commands import console, options, programs
from gpuprof.errors import GpuprofError
from gpuprof.protocol.choices import BACKEND_MODULES, DEFAULT_STEPS, DEFAULT_WARMUP, FIXES, MODES
from gpuprof.render.safe import measure_width
from gpuprof.system.signals import signals_deferred

if TYPE_CHECKING:
    from gpuprof.capture.job import Job
    from gpuprof.capture.runner import Capture

_COUNT = click.IntRange(min=1)
_ROWS = 5


def _mode(_ctx: click.Context, _param: click.Parameter, text: str) -> str:
    if text.lower() not in MODES:
        raise click.BadParameter(f"{text!r} is not one of kCPU, kCUDA, kAll.")
    return MODES[text.lower()]


@click.command()
@click.option(
    "--mode",
    default="kAll",
    callback=_mode,
    metavar="kCPU|kCUDA|kAll",
    help="Record the host; host and GPU; or whatever there is, with a timeline (the default).",
)
@click.option(
    "--backend",
    type=click.Choice(["auto", *BACKEND_MODULES]),
    default="auto",
    help="auto follows -o; else, with a GPU, an nsys or nvprof that works; else torch.profiler. "
    "Counters on a GPU since 2018 need ncu.",
)
@click.option("-o", "--output", type=options.PATH, help="The profile; other files share its stem.")
@options.force
@click.option(
    "--warmup", type=click.IntRange(min=0), help=f"Steps before the capture [{DEFAULT_WARMUP}]."
)
@click.option("--steps", type=_COUNT, help=f"Steps to capture [{DEFAULT_STEPS}].")
@click.option("--whole", is_flag=True, help="Capture everything, not a window of steps.")
@click.option("--stop-after", is_flag=True, help="End the program once the window closes.")
@click.option("--on-demand", is_flag=True, help="Capture only at each `gpuprof trigger`.")
@click.option(
    "--step-on",
    type=click.Choice(["auto", "optimizer", "module"]),
    default="auto",
    help="What ends a command's steps: its optimizer if it has one, or else its model.",
)
@click.option("--shapes", is_flag=True, help="Record operators' input shapes (for FLOPs).")
@click.option("--stacks", is_flag=True, help="Record Python stacks.")
@click.option("--memory", is_flag=True, help="Record allocations.")
@click.option(
    "--fix", "fixes", multiple=True, metavar="FIX[=N]", help="Apply a fix of `tune`'s; repeatable."
)
@click.option("--config", "configs", multiple=True, metavar="PRESET|FILE", help="Repeatable.")
@options.config_lines
@click.option("--backend-arg", multiple=True, metavar="ARG", help="For the profiler; repeatable.")
@click.option("--kernel", metavar="REGEX", help="ncu: only kernels whose names match.")
@click.option(
    "--hottest-of", type=options.PATH, metavar="PROFILE", help="ncu: its five costliest kernels."
)
@click.option("--launches", type=click.IntRange(1, 10**6), help="ncu: the most to replay [50].")
@programs.options
@options.sort
@options.top
@options.form
@click.option("--dry-run", is_flag=True, help="Print the profiler's command, and stop.")
@click.option("--verbose", is_flag=True, help="Show the profiler's own messages.")
def run(**given: Any) -> None:
    """Profile a built-in workload, or any command.

    \b
    gpuprof run resnet --mode kAll
    gpuprof run --warmup 5 --steps 3 -- python train.py --lr 0.1
    """
    from gpuprof.api import runs
    from gpuprof.api.timelines import draw_capture
    from gpuprof.capture.config.merging import merged
    from gpuprof.capture.launch import show_command
    from gpuprof.capture.planning import plan_job
    from gpuprof.protocol.plan import Plan

    if given["kernel"] is not None and given["hottest_of"]:
        raise click.UsageError("Give --kernel or --hottest-of, not both.")
    if given["kernel"] == "":
        raise click.UsageError("--kernel is empty. If it is a shell variable, that is not set.")
    switches = ("whole", "stop_after", "on_demand", "step_on", "shapes", "stacks", "memory")
    wishes = Plan(
        warmup=DEFAULT_WARMUP if given["warmup"] is None else given["warmup"],
        steps=given["steps"] or DEFAULT_STEPS,
        fixes=_read_fixes(given["fixes"]),
        **{name: given[name] for name in switches},
    )
    program = programs.choose(given, {"warmup": wishes.warmup, "steps": wishes.steps})
    # A workload ends with its window anyway, and has its throughput still to print.
    if program.built_in and (given["stop_after"] or given["on_demand"]):
        flag = "--stop-after" if given["stop_after"] else "--on-demand"
        raise click.UsageError(f"{flag} is for commands: a workload ends by itself.")
    planned = plan_job(
        program,
        wishes,
        merged(given["configs"], given["lines"]),
        mode=given["mode"],
        backend_name=given["backend"],
        output=given["output"],
        draw_timeline=draw_capture,
        window_given=given["warmup"] is not None
        or any(given[name] for name in ("steps", "stop_after", "on_demand")),
        backend_arguments=given["backend_arg"],
        verbose=given["verbose"],
        kernels=runs.choose_kernels(given["kernel"], given["hottest_of"], given["launches"]),
    )
    job = planned.job
    if given["dry_run"]:
        runs.announce(planned, console)
        console.result(show_command(job))
        return
    runs.recover_earlier(planned, console)
    # The program is told of a signal at once. gpuprof acts on it when the capture is published.
    with signals_deferred(until_repeated=True):
        if job.plan.on_demand:
            status = runs.serve(planned, console, force=given["force"])
        else:
            for_machines = job.program.built_in and given["form"] != "table"
            capture = runs.capture(
                planned, console, force=given["force"], keep_stdout_clean=for_machines
            )
            _report(job, capture, given)
            status = capture.outcome.status or (1 if capture.failures else 0)
    raise SystemExit(status)


def _read_fixes(texts: tuple[str, ...]) -> dict[str, int] | None:
    fixes = {}
    for name, _, number in (text.partition("=") for text in texts):
        if name not in FIXES or not (number or "0").isdecimal():
            raise click.UsageError(
                f"--fix takes one of {', '.join(FIXES)}; a number may follow, as in workers=8."
            )
        fixes[name] = int(number or 0)
    return fixes or None


def _report(job: "Job", capture: "Capture", given: dict[str, Any]) -> None:
    from gpuprof.api.profiles import Profile
    from gpuprof.render.analysis import render_findings
    from gpuprof.render.summary import render_after_run

    for line in capture.outcome.log.splitlines() if job.verbose else []:
        console.say(line)
    profile, form, width = Profile(capture.traces), given["form"], measure_width()
    sort = options.choose_sort(given["sort"], form)
    tables = profile.summary(sort, top=given["top"], fold=form == "table")
    tables.warnings = warnings = capture.warnings
    if form == "table":
        console.result(
            render_after_run(tables, job.mode, width=width, sort=sort, rows=given["top"] or _ROWS)
        )
        with suppress(GpuprofError):  # a log of counters, say, has tables but no events
            analysis = profile.analyze()
            console.result(f"\n{render_findings(analysis, width)}")
            warnings = list(dict.fromkeys([*warnings, *analysis.warnings]))
    else:
        console.result(tables.render(form))
    console.say("")
    console.warn(warnings)
    console.say(f"Wrote {', '.join(str(path) for path in capture.files if path.exists())}")
    for note in capture.notes:
        console.say(note)
    if job.backend.replays_kernels:
        console.suggest("gpuprof", "roofline", *capture.profiles)
    for failure in capture.failures:
        console.fail(failure)
