from collections import Counter
from typing import NamedTuple

from gpuprof.findings.base import Fault, Rule
from gpuprof.measure.rank import Rank
from gpuprof.trace import intervals
from gpuprof.trace.arrays import sum_by
from gpuprof.trace.backward import BackwardCosts
from gpuprof.trace.names import quote
from gpuprof.wording import quote_command

# A module stands out with this share of the time, and this many times the next one's.
_DOMINANT_SHARE, _DOMINANT_RATIO = 0.3, 4
_NOTICEABLE_NS = 2_000_000  # a call


class SlowModule(NamedTuple):
    name: str
    ns: int
    runner_up: str
    runner_up_ns: int


def find_slow_module(rank: Rank) -> SlowModule | None:
    start, end = rank.host_bounds
    modules = rank.index.spans("module")
    modules = modules[(modules.start >= start) & (modules.start < end)]
    if len(modules.used_names) < 3:
        return None
    backward = BackwardCosts(rank.index)
    owner = modules.on_threads.find_innermost(backward.thread, backward.time)
    own_ns = modules.on_threads.compute(intervals.self_times) + sum_by(
        owner, backward.host_ns, len(modules)
    )
    (name, first), (runner_up, second) = Counter(modules.sum_by_name(own_ns)).most_common(2)
    noticeable = _NOTICEABLE_NS * modules.sum_by_name()[name]
    if first <= max(_DOMINANT_SHARE * (end - start), _DOMINANT_RATIO * second, noticeable):
        return None
    return SlowModule(name, first, runner_up, second)


def _explain(rank: Rank) -> Fault | None:
    if not (slow := find_slow_module(rank)):
        return None
    evidence = (
        f"The module {quote(slow.name)} took {rank.scale.time(slow.ns)} of its own, forward and "
        f"backward. The next, {quote(slow.runner_up)}, took "
        f"{rank.scale.bare_time(slow.runner_up_ns)}."
    )
    command = quote_command("summary", rank.trace.source, "--range", slow.name)
    advice = f"See which of its operators take the time: {command}"
    modules = rank.index.spans("module")
    source = rank.lines.locate(modules[modules.has_name(slow.name.__eq__)])
    return Fault(
        slow.ns, evidence, advice, source=source, avoidable=1 - slow.runner_up_ns / slow.ns
    )


RULE = Rule(
    "slow-module", on_host=_explain, unpredictable="how much quicker it could be is unknown"
)
