"""A GPU's plane. Only its streams are read: other lines draw the same work again, by operator."""

import re

from gpuprof.readers.logs.records import Record, Records, gpu_work, memory_kind
from gpuprof.readers.xplane.planes import Event, Plane, decode
from gpuprof.trace import names
from gpuprof.trace.model import BLOCK, GRID, Device

_COPY = re.compile(r"Memcpy(?:([HDP])2([HDP])|Other)")
_DETAIL = re.compile(r"(\w+):(\S+)")
_SIZE = re.compile(r"(\d{1,10}),(\d{1,10}),(\d{1,10})")


def read_plane(plane: Plane, device: int, records: Records) -> None:
    facts = Event("", None, None, plane.facts)
    is_amd = facts.text("device_vendor") == "AMD"  # whose versions are no compute capabilities
    capability = (
        None if is_amd else facts.integer(f"compute_cap_{own}") for own in ("major", "minor")
    )
    speeds = map(facts.integer, ("core_count", "clock_rate", "memory_bandwidth"))
    records.devices[device] = Device.from_known(facts.text("gpu_device_name"), *capability, *speeds)
    for line in plane.lines:
        if decode(line.name).startswith("Stream"):
            place = {"pid": 0, "device": device, "stream": line.id}
            records.tables["activities"] += [
                _translate(own) | place for own in plane.list_events(line)
            ]


def name_transfer(event: Event) -> str | None:
    if "kernel_details" in event.stats:
        return None
    if copy := _COPY.match(event.name):
        return names.name_copy(copy[1] and f"{copy[1]}to{copy[2]}")
    return names.MEMSET if event.name.startswith("Memset") else None


def _translate(event: Event) -> Record:
    record: Record = {
        "start": event.start,
        "end": event.end,
        "correlation": event.integer("correlation_id"),
    }
    details = dict(
        _DETAIL.findall(
            " ".join(event.text(f"{own}_details") for own in ("kernel", "memcpy", "memset"))
        )
    )

    def count(*keys: str) -> int | None:
        known = [
            int(details[key]) for key in keys if re.fullmatch(r"\d{1,15}", details.get(key, ""))
        ]
        return sum(known) if known else None

    if transfer := name_transfer(event):
        ends = {
            f"{end}_memory": memory_kind(details.get(f"kind_{key}", ""))
            for end, key in (("source", "src"), ("target", "dst"))
        }
        return record | gpu_work(transfer) | ends | {"bytes": count("size", "num_bytes")}
    if event.name.startswith("CudaGraphExec") and not details:
        return record | {"kind": "graph", "name": names.GRAPH}
    for key, columns in (("grid", GRID), ("block", BLOCK)):
        if size := _SIZE.fullmatch(details.get(key, "")):
            record |= zip(columns, map(int, size.groups()), strict=True)
    shared = count("shm", "static_shared", "dynamic_shared", "group_mem")
    name = event.name.removesuffix(".kd")  # which ends the symbols of AMD's kernels
    module, operation = event.text("hlo_module"), event.text("hlo_op")
    return record | {
        "kind": "kernel",
        "name": name,
        "registers": count("regs"),
        "shared_bytes": shared,
        "annotations": (module, operation),
    }
