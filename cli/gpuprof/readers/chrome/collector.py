"""Sorting a Chrome trace's events into groups, each of which becomes a frame."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from gpuprof.readers.chrome import columns, messages, pairs, tables
from gpuprof.readers.chrome.stream import Event, EventStream, Faults
from gpuprof.trace import remainder
from gpuprof.trace.model import Part

_OTHER_APIS = ("xpu", "privateuse1", "mtia", "mlu", "musa")
# Where a whole slice goes, by category. Any other category is a host span.
_GROUPS: dict[str | None, str] = {
    **dict.fromkeys(tables.ACTIVITY_KINDS, "activities"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "Runtime", "CudaRuntime"), "calls"),
    **{f"{api}_{level}": "calls" for api in _OTHER_APIS for level in ("runtime", "driver")},
    **dict.fromkeys((None, ""), "uncategorised"),
    "overhead": "overheads",
    "gpuprof_line": "stacks",
    "unified_memory": "paging",
    "cuda_sync": "waits",
    # Drawn by the profiler, but not work that the program did.
    **dict.fromkeys(("critical_path", "gpu_user_annotation", "Trace"), "ignored"),
}
_PHASES = {
    **dict.fromkeys(pairs.BEGINS + pairs.ENDS, "halves"),
    **dict.fromkeys("iIRn", "marks"),
    "C": "counters",
    "M": "metadata",
}
_OPTIONAL = {
    **dict.fromkeys(("memory", "counters"), Part.SAMPLES),
    **dict.fromkeys(("spans", "marks", "overheads"), Part.SPANS),
    "stacks": Part.STACKS,
    "waits": Part.DETAILS,
}
_NO_THREAD = ("", "Traces")  # where torch.profiler notes its own start and end


@dataclass
class Collection:
    """What a file holds, or a stretch of one."""

    ids: columns.Ids = field(default_factory=columns.Ids)
    frames: defaultdict[str, list[pl.DataFrame]] = field(default_factory=lambda: defaultdict(list))
    halves: list[Event] = field(default_factory=list)  # beginnings and ends, yet to be paired
    collectives: list[messages.Message] = field(default_factory=list)
    # These go by the ids as the file gives them.
    process_names: dict[object, str] = field(default_factory=dict)
    thread_names: dict[tuple[object, object], str] = field(default_factory=dict)
    remainder: list[bytes] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    faults: Faults = field(default_factory=Faults)
    misfits: Counter[str] = field(default_factory=Counter)

    def add(self, batches: Iterable[list[Event]], parts: Part) -> None:
        unwanted = {"ignored", *(group for group, part in _OPTIONAL.items() if part not in parts)}
        collecting: dict[str, columns.Columns] = {}
        for events in batches:
            self.collectives += messages.pick(events) if Part.SPANS in parts else []
            for group, members in _grouped(events).items():
                if group == "halves":
                    self.halves += members
                elif group == "metadata":
                    self._note_names(members)
                elif group not in unwanted:
                    if group not in collecting:
                        collecting[group] = columns.Columns(self.ids, group, parts)
                    collecting[group].add(members)
        for group, collected in collecting.items():
            self.frames[group] += collected.frames()
            self.misfits += collected.misfits

    def extend(self, later: "Collection") -> None:
        """Add the stretch that follows, which numbered its ids without knowing these."""
        numbers = {own: self.ids[given] for given, own in later.ids.items()}
        changed = {own: number for own, number in numbers.items() if own != number}
        renumbered = [pl.col("pid", "tid").replace(changed)] if changed else []
        for group, frames in later.frames.items():
            self.frames[group] += [frame.with_columns(renumbered) for frame in frames]
        self.halves += later.halves
        self.remainder += later.remainder
        self.collectives += later.collectives
        self.process_names |= later.process_names
        self.thread_names |= later.thread_names
        self.metadata |= later.metadata
        self.faults += later.faults
        self.misfits += later.misfits

    def in_standard_numbering(self) -> "Collection":
        """So that the numbers for text ids do not depend on how the file was divided."""
        named = [*self.process_names, *(given for ids in self.thread_names for given in ids)]
        standard = Collection(columns.Ids(sorted([*self.ids, *named], key=repr)))
        standard.extend(self)
        return standard

    def _note_names(self, events: list[Event]) -> None:
        self.remainder += [bytes(event.args) for event in events if event.name == remainder.EVENT]
        for event in events:
            name = columns.loose_arguments(event).get("name")
            if isinstance(name, str) and event.name == "process_name":
                self.process_names[event.pid] = name
            elif isinstance(name, str) and event.name == "thread_name":
                self.thread_names[event.pid, event.tid] = name


def collected(stream: EventStream, parts: Part) -> Collection:
    found = Collection()
    found.add(stream, parts)
    found.metadata, found.faults = stream.metadata, stream.faults
    return found


def _grouped(events: list[Event]) -> dict[str, list[Event]]:
    groups: defaultdict[str, list[Event]] = defaultdict(list)
    for event in events:
        if event.ph == "X":
            groups[_GROUPS.get(event.cat, "spans")].append(event)
        elif group := _PHASES.get(event.ph):
            if event.name in ("[memory]", tables.OUT_OF_MEMORY):
                groups["memory"].append(event)
            elif group != "marks" or event.pid not in _NO_THREAD:
                groups[group].append(event)
    return groups
