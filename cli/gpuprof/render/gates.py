"""A change in step time, and what each limit of `--fail-above` made of it, in words."""

from gpuprof import units
from gpuprof.analysis.diff.gate import ABOVE, ABOVE_IN_NOISE, INCOMPARABLE, Gate
from gpuprof.analysis.diff.verdict import JudgedChange

OPENINGS = {
    "faster": "Steps got faster:",
    "slower": "Steps got slower:",
    "unchanged": "No change in step time beyond noise:",
    "inconclusive": "Inconclusive, since the change is within the noise:",
}
_METRICS = {
    "step": ("Steps are {:.1f}% slower", units.duration),
    "kernel-time": ("Kernel time is {:.1f}% longer", units.duration),
    "launches": ("There are {:.1f}% more launches", units.reading),
    "syncs": ("There are {:.1f}% more synchronisations", units.reading),
    "memory": ("Peak memory is {:.1f}% higher", units.size),
}


def describe_change(time: JudgedChange) -> str:
    interval = ""
    if time.interval_percent:
        interval = "; 95% interval {:+.1f}% to {:+.1f}%".format(*time.interval_percent)
    before, after = (units.duration(ns or 0) for ns in (time.before_ns, time.after_ns))
    return f"{before} to {after} ({time.change_percent:+.1f}%{interval})"


def describe_gate(gate: Gate) -> str:
    if gate.status == INCOMPARABLE:
        return f"The sides cannot be compared. {gate.reason}"
    rise, show = _METRICS[gate.metric]
    figures = f"{show(gate.before or 0)} to {show(gate.after or 0)}"
    limit = f"--fail-above {gate.metric}={gate.limit_percent:g}"
    if gate.status not in (ABOVE, ABOVE_IN_NOISE):
        return f"{limit} holds: {figures}."
    opening = (
        f"There were no {gate.metric} before"
        if gate.change_percent is None
        else rise.format(gate.change_percent)
    )
    doubt = "" if gate.status == ABOVE else " That may be noise: more runs would tell."
    return f"{opening} ({figures}), which is above {limit}.{doubt}"
