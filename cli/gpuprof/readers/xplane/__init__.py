"""XPlane profiles, from JAX and TensorFlow: a plane for the host, and one for each device."""

import re
from dataclasses import replace

from gpuprof.readers import limits
from gpuprof.readers.logs.records import Records
from gpuprof.readers.source import BadProfileError, Source
from gpuprof.readers.xplane import gpu, host
from gpuprof.readers.xplane.planes import SCHEMA, Plane, decode
from gpuprof.system import memory
from gpuprof.trace.model import Notice, Part, Trace
from gpuprof.wording import counted

# The first plane's length, its id and its name.
_OPENING = re.compile(rb"(?s)\n.{1,5}?(\x08.{1,10}?)?\x12.(/host:|/device:|Task Environment)")
_DEVICE = re.compile(r"/device:(?!CPU|CUSTOM)([A-Za-z]+):(\d{1,9})")
_MEMORY_PER_BYTE = 30


def recognises(source: Source) -> bool:
    return bool(_OPENING.match(source.head))


def read(source: Source, parts: Part) -> Trace:
    data = b"".join(source.chunks())
    memory.require_room(_MEMORY_PER_BYTE * len(data), source.name, limits.advise_on_size(Part(0)))
    space, is_whole = SCHEMA.parse("Space", data)
    parsed = [SCHEMA.parse("Plane", plane) for plane in space.planes]
    planes = [Plane(message) for message, is_sound in parsed if is_sound]
    records, others = Records("XLA"), set()
    for plane in planes:
        if (device := _DEVICE.match(plane.name)) and device[1] == "GPU":
            gpu.read_plane(plane, int(device[2]), records)
        elif device and plane.lines:
            others.add(device[1])
    on_host = [
        plane for plane in planes if re.match("/host:(CPU|CUPTI|ROCTRACER|python)", plane.name)
    ]
    threads = host.read_planes(on_host, records)
    if not (is_whole or any(records.tables.values())):
        raise BadProfileError(
            source,
            "is an XPlane profile that is cut short before the end of its first events. Copy it "
            "again.",
        )
    lost = len(parsed) - len(planes)
    said = decode(b" ".join([*space.errors, *space.warnings]))
    cut = "the profile is cut short or damaged; whatever came after that is missing."
    unread = (
        f"its work on a device that gpuprof does not know ({', '.join(sorted(others))}) is left "
        "out."
    )
    trace = records.trace(
        Notice("cut-short", not is_whole, cut, loss=True),
        Notice("unreadable", lost, f"lost {counted(lost, 'damaged plane')}.", loss=True),
        Notice("unknown-device", len(others), unread, loss=True),
        Notice(
            "records-lost",
            bool(re.search("(?i)drop", said)),
            f"its profiler lost records, so totals may be too low: {said[:300]}",
            loss=True,
        ),
    )
    epoch = next(
        (
            ns
            for own in planes
            if type(ns := own.facts.get("profile_start_time")) is int and 0 < ns < limits.TIME_NS
        ),
        None,
    )
    is_dated = trace.extent is not None and trace.extent[0] > limits.DURATION_NS
    return replace(
        host.join_threads(trace, threads),
        thread_names={(0, tid): name for tid, name in threads.items()},
        epoch_ns=0 if is_dated else epoch,
        host=decode(space.hosts[0]) if space.hosts else None,
        diagnostics=(said[:300],) if said else (),
    )
