"""A benchmark in each output format."""

import msgspec

from gpuprof import units
from gpuprof.analysis.experiments import Benchmark
from gpuprof.render import data
from gpuprof.render.blocks import Item, Prose, lay_out
from gpuprof.render.display import Column, Table, as_rows, count, duration
from gpuprof.render.gates import OPENINGS, describe_gate

_COLUMNS = [
    *(Column("command", "Command"), duration("step_ns", "Step")),
    *(duration("least_ns", "Best run"), duration("most_ns", "Worst run")),
    *(duration("deviation_ns", "Step stddev", spare=1), count("runs", "Runs")),
    *(count("steps", "Steps", spare=2), Column("peak_bytes", "Peak memory", units.size, spare=1)),
]


def render(found: Benchmark, warnings: list[str], form: str, *, width: int) -> str:
    if form in ("json", "csv"):
        fields = msgspec.to_builtins(found)
        return data.render(
            fields if found.verdict else {"commands": fields["commands"]}, warnings, form
        )
    rows = [
        row | {"least_ns": min(row["run_ns"]), "most_ns": max(row["run_ns"])}
        for row in as_rows(found.commands)
    ]
    times = [units.duration(command.step_ns) for command in found.commands]
    lines = [f"A step takes {times[0]}."]
    if found.verdict and found.interval_percent:
        interval = "95% interval {:+.1f}% to {:+.1f}%".format(*found.interval_percent)
        change = f"{times[0]} to {times[1]} ({found.change_percent:+.1f}%; {interval})"
        lines = [f"{OPENINGS[found.verdict]} {change}.", *map(describe_gate, found.gates)]
    table = Table("Steps without a profiler", _COLUMNS, rows)
    return lay_out([table, Prose("Result", [Item("", [line]) for line in lines])], form, width)
