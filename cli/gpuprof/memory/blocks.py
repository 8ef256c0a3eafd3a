"""One device's allocations, each from when it was made until it was freed."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import polars as pl

from gpuprof.measure.host_time import DATA_LOADING, find_known_phases, name_phase
from gpuprof.protocol import labels
from gpuprof.trace.arrays import NONE, UNKNOWN, Ints, Mask, look_up, np, to_array
from gpuprof.trace.backward import find_gradient_functions
from gpuprof.trace.index import Index
from gpuprof.trace.lines import Lines, Stacks
from gpuprof.trace.model import ALLOCATIONS, conform

EARLIER, OTHER = "from before the capture", "other"
_ROLES = {
    labels.FORWARD: "activations",
    labels.RECOMPUTE: "activations",
    labels.EVALUATION: "activations",
    DATA_LOADING: "input data",
}
# What outlasts its phase, and what does not.
_LASTING = {labels.BACKWARD: "gradients", labels.OPTIMIZER: "optimizer state"}


def list_devices(index: Index) -> Iterator["Blocks"]:
    """Where a trace has only the memory in use over time, each change stands for an allocation."""
    allocations, samples = index.trace.allocations, index.trace.samples
    if "change" not in allocations["event"] and samples["memory"].count():
        value, place = pl.col("value"), ("pid", "name")
        samples = samples.filter(pl.col("memory").is_not_null(), value.is_finite())
        changes = samples.sort("time", maintain_order=True).select(
            *("time", "pid", "tid", "device"),
            bytes=value.diff().fill_null(value).over(place).cast(pl.Int64, strict=False),
            allocated=pl.when(memory="total").then(value).cast(pl.Int64, strict=False),
            event=pl.lit("change"),
        )
        allocations = conform(ALLOCATIONS, [changes.drop_nulls("bytes")])
    for events in allocations.partition_by("pid", "device"):
        if "change" in events["event"] or "failure" in events["event"]:
            yield Blocks(index, events)


class Blocks:
    """Each array has an entry for each change, in order. Only allocations are ever `live`."""

    def __init__(self, index: Index, events: pl.DataFrame) -> None:
        self.index, self.device = index, events["device"][0]
        self.residents = dict(events.filter(event="resident").select("role", "bytes").rows())
        self.failures = index.wrap(events.filter(event="failure").sort("time"))
        self.changes = index.wrap(events.filter(event="change").sort("time", maintain_order=True))
        self.time, self.size = self.changes.column("time"), self.changes.column("bytes")
        totals = self.changes.column("allocated")
        # On the host, even the total counts only what was allocated during a capture.
        self.is_total = self.device is not None and bool((totals != UNKNOWN).all())
        self.in_use = totals if self.is_total else np.cumsum(self.size)
        if self.device is None and len(totals) and (totals != UNKNOWN).all():
            self.in_use = totals - (totals[0] - self.size[0])

    @cached_property
    def freed_at(self) -> Ints:
        """The position of each block's release. Old traces have no addresses, so sizes must do."""
        found = np.where(self.size > 0, len(self.size), NONE)
        addresses = self.changes.column("address")
        keys = np.where(addresses == UNKNOWN, np.abs(self.size), addresses).tolist()
        live: defaultdict[int, list[int]] = defaultdict(list)
        for position, (key, size) in enumerate(zip(keys, self.size.tolist(), strict=True)):
            if size > 0:
                live[key].append(position)
            elif size and live[key]:
                found[live[key].pop()] = position
        return found

    @property
    def peak(self) -> tuple[int, int]:
        """The position at which the most is first in use, or NONE, and that many bytes."""
        position = int(self.in_use.argmax()) if len(self.size) else NONE
        return position, int(self.in_use.max(initial=0))

    def find_live(self, position: int) -> Mask:
        return np.asarray((np.arange(len(self.size)) <= position) & (self.freed_at > position))

    def find_stacks(self, events: pl.DataFrame) -> tuple[Stacks, Ints]:
        """The stacks, and each event's among them. A snapshot's events carry their own."""
        if events["stack"].count():
            own = self.index.wrap(events.with_columns(name="stack"))
            return Stacks(own.names), own.name
        moments = self.index.wrap(events)
        lines = self.index.once(Lines)
        return lines, lines.find_stack(moments.thread, to_array(events["time"]))

    @cached_property
    def stacks(self) -> tuple[Stacks, Ints]:
        return self.find_stacks(self.changes.table.frame)

    def name_spans(self, which: Mask, kind: str) -> list[str | None]:
        spans = self.index.outermost_ops if kind == "op" else self.index.spans(kind)
        return spans.name_at(
            spans.on_threads.find_innermost(self.changes.thread[which], self.time[which])
        )

    def name_roles(self, which: Mask) -> list[str]:
        """Each block's role, from the phase that allocated it and whether it outlasts that."""
        index, time, thread = self.index, self.time[which], self.changes.thread[which]
        phases = find_known_phases(index)
        phase = phases.on_processes.find_innermost(self.changes.process[which], time)
        freed = np.append(self.time, np.iinfo(np.int64).max)[self.freed_at[which]]
        gradients = find_gradient_functions(index)[0]
        is_backward = gradients.on_threads.covers(thread, time)
        # Without a range for the pass, a gradient is what is freed outside the gradient functions.
        ends = np.where(phase == NONE, UNKNOWN, look_up(phases.end, phase))
        is_lasting = np.where(
            phase == NONE,
            ~gradients.on_processes.covers(self.changes.process[which], freed),
            freed >= ends,
        )
        ops = index.outermost_ops  # autograd numbers those of the forward pass
        is_forward = index.spans("module").on_threads.covers(thread, time)
        is_forward |= ops[ops.column("sequence") != UNKNOWN].on_threads.covers(thread, time)

        def name(phase: str | None, backward: bool, forward: bool, lasts: bool) -> str:
            unnamed = labels.BACKWARD if backward else labels.FORWARD if forward else ""
            phase = name_phase(phase) if phase else unnamed
            if phase in _LASTING:
                return _LASTING[phase] if lasts else f"temporaries of {phase}"
            return _ROLES.get(phase, OTHER)

        return list(
            map(name, phases.name_at(phase), is_backward.tolist(), is_forward.tolist(), is_lasting)
        )
