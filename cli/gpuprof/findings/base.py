from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace

import msgspec
import polars as pl

from gpuprof import units
from gpuprof.findings.advice import Advice
from gpuprof.measure.claims import Claim
from gpuprof.measure.host_activity import Cause
from gpuprof.measure.host_time import NO_PHASE, HostTime
from gpuprof.measure.idle import IdlePieces
from gpuprof.measure.rank import Gpu, Rank
from gpuprof.replay.changes import Certainty, Changes, Edit
from gpuprof.roofline.calls import find_calls
from gpuprof.sections.base import Conclusions
from gpuprof.trace.arrays import Ints, Mask, np
from gpuprof.trace.events import Events
from gpuprof.trace.lines import Source
from gpuprof.trace.names import quote


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    lost_ns: int  # what it costs, in all the analysed time
    evidence: str
    advice: str
    fix: str | None  # the id by which `gpuprof tune` tries that advice
    estimate: bool  # which time is its own is reckoned, not measured
    source: Source | None
    bytes_per_step: int | None  # of a leak, which costs no time
    place: str | None  # the range, operator or call that the host was in for most of it
    rank: int | None
    device: int | None
    analysed_ns: int
    per_step_ns: float | None
    of_whole_run: bool = False  # so that its times are those of the run, from its first step on
    # What a replay makes of the mean step once it is mended, in figures and in a sentence.
    baseline_step_ns: int | None = None
    predicted_step_ns: int | None = None
    gain_ns: int | None = None
    predicted_kind: Certainty | None = None
    prediction: str = ""

    @property
    def share(self) -> float:
        return self.lost_ns / self.analysed_ns if self.analysed_ns else 0.0


@dataclass(frozen=True)
class Fault:
    """What a rule sees in one place. The worst of each rule's becomes a Finding."""

    lost_ns: int
    evidence: str
    advice: str
    fix: str | None = None
    _: KW_ONLY
    estimate: bool = False
    source: Source | None = None
    bytes_per_step: int | None = None
    place: str | None = None
    avoidable: float = 1  # the share of that time which its advice might save
    edit: Edit | None = None  # for the replay, beside the rule's own change
    of_whole_run: bool = False
    # A rule leaves these to its caller.
    id: str = ""
    file: str = ""
    rank: int | None = None
    device: int | None = None
    analysed_ns: int = 0

    @property
    def stake(self) -> float:
        """The share of the time that might be saved, for where there is no replay to ask."""
        return self.lost_ns * self.avoidable / self.analysed_ns if self.analysed_ns else 0.0


@dataclass(frozen=True)
class Claimant:
    """Which idle time is a rule's. Time that two could claim or gain goes to the lower priority."""

    priority: int
    part: str  # the budget's name for it
    pieces: Cause | Callable[[IdlePieces, Gpu], Mask]

    def __call__(self, idle: IdlePieces, gpu: Gpu) -> Mask:
        pieces = self.pieces
        return idle.has_cause(pieces) if isinstance(pieces, Cause) else pieces(idle, gpu)


@dataclass(frozen=True)
class Rule:
    id: str
    # What the replay changes, in words that follow "With". Advice may achieve less than that.
    remedy: str = ""
    change: Changes = field(default_factory=Changes)
    _: KW_ONLY
    claims: Claimant | None = None
    # Where it looks.
    on_idle: Callable[[Gpu, Claim], Fault | None] | None = None  # on the idlest GPU only
    on_gpu: Callable[[Gpu], Fault | None] | None = None
    on_host: Callable[[Rank], Fault | None] | None = None  # of a rank that has no GPU work
    on_rank: Callable[[Rank], Fault | None] | None = None
    on_job: Callable[[list[Fault], Conclusions], list[Fault]] | None = None  # revises them all
    unpredictable: str = ""  # why there is no prediction, if it has no change or that cannot apply
    # A cause of rare slow steps that is its own, and the advice for those.
    for_pauses: tuple[str, Advice] | None = None
    is_one_setting: bool = False  # so its gain is stated whole, even where it overlaps another's
    is_symptom: bool = False  # of another finding on its rank, which it is shown before


def spare(claim: Claim) -> Edit:
    """The host no longer does what it did while the GPU idled."""
    return Edit(spared=claim.unite())


def spare_host(time: HostTime, ns: Ints) -> Edit:
    """The host no longer spends this much of each piece of its time."""
    return Edit(
        spared=time.unite(ns > 0), share=int(ns.sum()) / max(int(time.length[ns > 0].sum()), 1)
    )


def measure_claim(gpu: Gpu, claims: Claimant) -> int:
    return gpu.idle.claims.get(claims.part, Claim()).ns


def quicken(gpu: Gpu, savings: Mapping[str, float], fault: Fault) -> Fault:
    """A fault that is mended by taking this much time off the kernels of each name."""
    times = gpu.work.sum_by_name(gpu.work.length)
    shares = {name: ns / times[name] for name, ns in savings.items() if ns}
    # Quicker kernels gain little where the GPU already waits for the host.
    saved = gpu.busy_share * sum(savings.values())
    return replace(fault, avoidable=saved / max(fault.lost_ns, 1), edit=Edit(shares))


def spread_savings(gpu: Gpu, saved: pl.DataFrame) -> dict[str, int]:
    """By kernel name, given the `ns` that each `call` of the roofline's would save."""
    calls = gpu.rank.index.once(find_calls)
    shares, call = np.zeros(calls.frame.height + 1), saved["call"].to_numpy()
    shares[call] = saved["ns"].to_numpy() / calls.frame["gpu_ns"].to_numpy()[call]
    return gpu.work.sum_by_name(
        (shares[calls.owner[gpu.work.rows]] * gpu.work.length).astype(np.int64)
    )


def cost_on_host(rank: Rank, ns: float) -> int:
    """What so much of the host's time in an ordinary step comes to in the analysed time. A GPU
    loses no more by it than the time for which it did not work."""
    assert rank.run
    busy = rank.scale.divide(rank.idlest_gpu.times["busy_ns"]) if rank.idlest_gpu else 0
    return round(min(ns, rank.run.step_ns - busy) / rank.run.step_ns * int(rank.real_steps.sum()))


def describe_places(times: Counter[str | None], nowhere: str = "unlabelled code") -> str:
    """Where most of the time went, with the shares if no one place had nearly all."""
    largest = sorted(times.items(), key=lambda item: (item[1], item[0] or ""), reverse=True)[:2]
    places = [(quote(name) if name else nowhere, ns / times.total()) for name, ns in largest]
    if places and places[0][1] >= 0.95:
        return places[0][0]
    return " and ".join(f"{place} ({share:.0%})" for place, share in places)


def describe_phases(times: Counter[str]) -> str:
    places = {None if name == NO_PHASE else name: ns for name, ns in times.items()}
    return describe_places(Counter(places), "code outside every phase")


def describe_idling(gpu: Gpu, claim: Claim) -> str:
    return (
        f"The GPU idled for {gpu.scale.time(claim.ns)}, in {gpu.scale.count(claim.gaps, 'gap')}, "
        f"while the host was in {describe_places(claim.places)}.{describe_pause(gpu, claim)}"
    )


def describe_pause(gpu: Gpu, claim: Claim) -> str:
    """A figure per step would hide that it happened once."""
    if gpu.scale.steps < 3 or claim.longest_ns <= 0.6 * claim.ns:
        return ""
    return f" Most of that is one pause of {units.duration(claim.longest_ns)}."


def quote_largest(work: Events) -> str:
    return quote(max(work.sum_by_name(work.length).items(), key=lambda item: item[::-1])[0])
