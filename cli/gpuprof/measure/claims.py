"""Sharing a GPU's idle time out among the findings, so that none of it counts twice."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gpuprof.measure.host_activity import Cause, Pieces, State
from gpuprof.measure.idle import Gaps, IdlePieces
from gpuprof.trace.arrays import NONE, Ints, Mask, np, sum_by
from gpuprof.trace.events import Events
from gpuprof.trace.intervals import Union
from gpuprof.trace.lines import Lines, Source

SET_UP = "set-up"  # the part that holds what is paid once


@dataclass
class Claim:
    """The idle time that one finding answers for."""

    gaps: int = 0
    longest_ns: int = 0  # in one gap
    places: Counter[str | None] = field(default_factory=Counter)  # what the host was in
    waits: Counter[str | None] = field(default_factory=Counter)  # or had last waited for the GPU in
    pieces: list[Pieces] = field(default_factory=list)
    source: Source | None = None

    @property
    def ns(self) -> int:
        return self.places.total()

    def unite(self) -> Union:
        pieces = Pieces.join(self.pieces)
        return Union(pieces.start, pieces.end)


@dataclass
class IdleTally:
    in_span: Counter[State] = field(default_factory=Counter)  # between its first and last work
    by_state: Counter[State] = field(default_factory=Counter)
    # The same time again, in two parts.
    claims: dict[str, Claim] = field(default_factory=dict)  # by part
    unclaimed: Counter[Cause] = field(default_factory=Counter)


def add_up_idle(gaps: Gaps) -> Counter[State]:
    times: Counter[State] = Counter()
    for pieces in (block.pieces for block in gaps.blame_in_blocks()):
        times.update(_add_by_state(list(gaps.host.states), pieces.state, pieces.end - pieces.start))
    return times


def tally_idle(
    gaps: Gaps,
    rules: Mapping[str, Callable[[IdlePieces], Mask]],
    steps: Events,
    span: tuple[int, int],
    lines: Lines,
) -> IdleTally:
    """Each piece goes to the first rule that claims it."""
    tally = IdleTally()
    later_start, wait = gaps.without_syncs
    borders = np.unique(np.concatenate([steps.column("host_start"), steps.column("host_end")]))
    for block in gaps.blame_in_blocks():
        pieces = block.pieces.cut_at_all(borders)
        block = IdlePieces(gaps, pieces := pieces.cut_at(later_start[pieces.interval]))
        states, length = list(gaps.host.states), pieces.end - pieces.start
        tally.by_state.update(_add_by_state(states, pieces.state, length))
        in_span = pieces.end.clip(*span) - pieces.start.clip(*span)
        tally.in_span.update(_add_by_state(states, pieces.state, in_span))
        is_free = np.ones(len(length), dtype=bool)
        for name, rule in rules.items():
            if len(claimed := np.flatnonzero(rule(block) & is_free)):
                is_free[claimed], gap = False, pieces.interval[claimed]
                claim = tally.claims.setdefault(name, Claim())
                by_gap = np.bincount(gap - gap.min(), length[claimed])
                claim.gaps += int(np.count_nonzero(by_gap))
                claim.longest_ns = max(claim.longest_ns, int(by_gap.max()))
                claim.pieces.append(pieces[claimed].merge())
                state = pieces.state[claimed]
                waited = np.where(wait[gap] == NONE, state, wait[gap])
                for counter, keys in ((claim.places, state), (claim.waits, waited)):
                    for (_, place), ns in _add_by_state(states, keys, length[claimed]).items():
                        counter[place] += ns
        for (cause, _), ns in _add_by_state(states, pieces.state[is_free], length[is_free]).items():
            tally.unclaimed[cause] += ns
    for claim in tally.claims.values() if lines else ():  # at once: weighing looks at every stack
        pieces = Pieces.join(claim.pieces)
        weights = lines.weigh(gaps.following[pieces.interval].thread, pieces.start, pieces.end)
        claim.source = lines.blame(weights, claim.ns)
    return tally


def _add_by_state(states: list[State], state: Ints, length: Ints) -> dict[State, int]:
    sums = sum_by(state, length, len(states))
    return {states[number]: int(sums[number]) for number in np.flatnonzero(sums).tolist()}
