"""The host's plane: API calls, operators, steps and ranges."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from gpuprof.protocol.labels import STEP_PREFIX
from gpuprof.readers.logs.records import Record, Records
from gpuprof.readers.xplane.gpu import name_transfer
from gpuprof.readers.xplane.planes import Event, Plane, decode
from gpuprof.trace import names
from gpuprof.trace.arrays import NONE, np, split_by
from gpuprof.trace.index import Index
from gpuprof.trace.model import Trace

_API = re.compile(r"(cu|cuda|hip)[A-Z]\w*")
# XLA's `jit_step:XLA GPU module`, or TensorFlow's `dense/MatMul:MatMul`, known by its type.
_OPERATOR = re.compile(r"(.+):XLA GPU module|[^\s:]+:([A-Z_]\w*)")
_UNKNOWN_THREAD = "Host Threads"
_RUNTIME_THREAD = re.compile(r"tf_|py_xla|pjrt")


def read_planes(planes: Sequence[Plane], records: Records) -> dict[int, str]:
    """After the GPUs' planes. Gives the threads' names, by numbers in place of their hashes."""
    work = records.tables["activities"]
    kernels = {own["correlation"]: own.pop("annotations") for own in work if "annotations" in own}
    operations = {name for annotations in kernels.values() for name in annotations}
    tids, threads = dict[int, int](), dict[int, str]()
    for plane in planes:
        for line in plane.lines:
            tid = tids.setdefault(line.id, len(tids) + 1)
            threads.setdefault(tid, decode(line.name).partition("/")[0])
            for event in plane.list_events(line):
                record: Record = {"start": event.start, "end": event.end, "pid": 0, "tid": tid}
                correlation = event.integer("correlation_id")
                if correlation is None:
                    records.tables["spans"].append(
                        record | _describe_span(event, operations, threads[tid])
                    )
                else:
                    name = _name_call(event, is_launch=correlation in kernels)
                    records.tables["calls"].append(
                        record | {"name": name, "correlation": correlation}
                    )
    return threads


def _name_call(event: Event, *, is_launch: bool) -> str:
    """On NVIDIA's GPUs, a call of the driver goes by the name of the work that it starts."""
    if api := _API.fullmatch(event.name.partition(" (")[0]):
        return names.api_name(api[0])
    if transfer := name_transfer(event):
        is_async = "async:0" not in event.text("memcpy_details") + event.text("memset_details")
        what = (
            "Memset"
            if transfer == names.MEMSET
            else f"Memcpy{names.find_direction(transfer) or ''}"
        )
        return f"cu{what}{'Async' * is_async}"
    return "cuLaunchKernel" if is_launch or "kernel_details" in event.stats else event.name


def _describe_span(event: Event, operations: set[str], thread: str) -> Record:
    if (step := event.integer("step_num")) is not None:
        return {"name": f"{STEP_PREFIX}{abs(step)}", "kind": "step"}
    if event.name.startswith("$"):
        return {"name": event.name, "kind": "python"}
    if operator := _OPERATOR.fullmatch(event.name):
        return {"name": operator[1] or operator[2], "kind": "op"}
    if event.name in operations:
        return {"name": event.name, "kind": "op"}
    domain = "XLA:" if _RUNTIME_THREAD.match(thread) else ""  # whose ranges are never steps
    return {"name": domain + event.name, "kind": "mark" if event.start == event.end else "range"}


def join_threads(trace: Trace, threads: Mapping[int, str]) -> Trace:
    """ROCm's calls are on lines of their own. Each line is the thread whose spans fit most
    closely around all its calls."""
    unknown = [tid for tid, name in threads.items() if name == _UNKNOWN_THREAD]
    whole = {name: getattr(trace, name).drop_nulls("start") for name in ("calls", "spans")}
    index = Index(Trace(**whole))
    calls, spans = index.calls, index.all_spans
    calls, joined = calls[np.isin(calls.column("tid"), unknown)], {}
    for tid, own in split_by(calls.column("tid")):
        fits, mine = [], calls[own]
        for thread in spans.on_threads.tracks:
            around = spans.on_threads.find_innermost(np.full(len(mine), thread), mine.start)
            if (around != NONE).all() and (spans.end[around] >= mine.end).all():
                fits.append((int(spans.length[around].sum()), int(spans.column("tid")[around[0]])))
        if fits:
            joined[tid] = min(fits)[1]
    return replace(trace, calls=trace.calls.with_columns(pl.col("tid").replace(joined)))
