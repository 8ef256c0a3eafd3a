"""One small job as XLA and rocprofv3 record it: a copy, and two launches of 1,000 and 3,000 ns."""

import json
from pathlib import Path

from builders import EPOCH_NS, database, protobuf

KERNEL = "scale(float*, int)"
START = 10**14


def make_plane(name, lines, **facts):
    """`lines` has events by name. An event is its name, start and end in ns, and its stats."""
    stats, names = {}, {}

    def pack(field, own):
        for key, value in own.items():
            given = (
                (4, value)
                if isinstance(value, int)
                else (7, stats.setdefault(value, len(stats) + 1))
            )
            yield field, protobuf([(1, stats.setdefault(key, len(stats) + 1)), given])

    def pack_line(number, title, events):
        packed = (
            protobuf(
                [
                    (1, names.setdefault(text, len(names) + 1)),
                    (2, 1000 * start),
                    (3, 1000 * (end - start)),
                    *pack(4, own),
                ]
            )
            for text, start, end, own in events
        )
        return 3, protobuf(
            [(1, number), (2, title.encode()), (3, 50), *((4, own) for own in packed)]
        )

    fields = [
        (2, name.encode()),
        *(
            pack_line(-7 - n if "CPU" in name else 7 + n, *own)
            for n, own in enumerate(lines.items())
        ),
        *pack(6, facts),
    ]
    for field, known in ((4, names), (5, stats)):
        fields += [
            (field, protobuf([(1, key), (2, protobuf([(2, text.encode())]))]))
            for text, key in known.items()
        ]
    return 1, protobuf(fields)


def make_xplane(*, is_amd=False):
    details = {
        "kernel_details": "regs:16 grid:4,2,1 block:32,1,1",
        "hlo_module": "jit_f",
        "hlo_op": "fusion.1",
    }
    work = [
        (
            "MemcpyH2D",
            500,
            1000,
            {"correlation_id": 1, "memcpy_details": "kind_src:pinned size:4000 async:1"},
        ),
        (KERNEL, 2000, 3000, {"correlation_id": 2, **details}),
        (KERNEL, 5000, 8000, {"correlation_id": 3, **details}),
    ]
    calls, spans = [("MemcpyH2D", 100, 200, {"correlation_id": 1})], []
    for step, start in enumerate((1000, 4000)):
        calls.append(
            (
                "hipLaunchKernel" if is_amd else KERNEL,
                start + 30,
                start + 40,
                {"correlation_id": step + 2},
            )
        )
        spans += [
            ("train", start - 1000, start + 2000, {"step_num": step}),
            ("jit_f:XLA GPU module", start + 10, start + 60, {}),
            ("fusion.1", start + 20, start + 50, {}),
        ]
    host = {
        "tf_pool/1": [("Executor::Wait", 0, 9000, {})],
        "python": spans,
        "Host Threads/9": calls,
    }
    return protobuf(
        [
            make_plane(
                "/device:GPU:1",
                {"Stream #7(Compute)": work, "XLA Ops": work[1:]},
                gpu_device_name="Tesla T4",
            ),
            make_plane("/host:CPU", host if is_amd else {"python": spans + calls}),
            make_plane("Task Environment", {}, profile_start_time=EPOCH_NS),
            (4, b"node17"),
        ]
    )


_DISPATCHES = [(2, 2000, 3000), (3, 5000, 8000)]
_REGIONS = [
    ("MARKER_CORE_RANGE_API", "forward", 9, 0, 1900),
    ("HIP_RUNTIME_API_EXT", "hipMemcpy", 1, 100, 1100),
    ("HSA_CORE_API", "hsa_signal_wait", 8, 200, 300),
    ("HIP_RUNTIME_API_EXT", "hipLaunchKernel", 2, 1200, 1500),
    ("HIP_RUNTIME_API_EXT", "hipLaunchKernel", 3, 1600, 1800),
]
_UPLOAD = "MEMORY_COPY_HOST_TO_DEVICE"


def write_rocpd(path="7_results.db"):
    strings = list(
        dict.fromkeys(
            [_UPLOAD, "roctxThreadRangeA", *(text for own in _REGIONS for text in own[:2])]
        )
    )
    events = []

    def record(correlation, start, end, category=_UPLOAD, extra="{}"):
        events.append(
            {
                "id": len(events),
                "stack_id": correlation,
                "category_id": strings.index(category),
                "extdata": extra,
            }
        )
        return {
            "start": START + start,
            "end": START + end,
            "pid": 1,
            "tid": 1,
            "event_id": len(events) - 1,
            "stream_id": 7,
        }

    sizes = {
        f"{what}_size_{axis}": size
        for what, three in (("grid", (128, 2, 1)), ("workgroup", (32, 1, 1)))
        for axis, size in zip("xyz", three, strict=True)
    }
    tables = {
        "string": [{"id": number, "string": text} for number, text in enumerate(strings)],
        "info_process": [
            {"id": 1, "pid": 7, "environment": '{"TOKEN": "hunter2"}', "command": "x hunter2"}
        ],
        "info_thread": [{"id": 1, "tid": 8}],
        "info_agent": [{"id": 3, "type": "GPU", "type_index": 1, "product_name": "MI300X"}],
        "info_kernel_symbol": [{"id": 5, "display_name": KERNEL}],
        "kernel_dispatch": [
            record(*own) | sizes | {"agent_id": 3, "kernel_id": 5} for own in _DISPATCHES
        ],
        "memory_copy": [
            record(1, 500, 1000)
            | {"name_id": 0, "size": 4000, "src_agent_id": 0, "dst_agent_id": 3}
        ],
        "region": [
            record(*_REGIONS[0][2:], _REGIONS[0][0], '{"message": "forward"}') | {"name_id": 1},
            *(
                record(*times, kind) | {"name_id": strings.index(name)}
                for kind, name, *times in _REGIONS[1:]
            ),
        ],
        "event": events,
    }
    return database(path, **{f"rocpd_{name}_0af3": rows for name, rows in tables.items()})


def make_rocprof_json():
    def record(correlation, start, end, **more):
        times = {"start_timestamp": START + start, "end_timestamp": START + end}
        return {
            "size": 1,
            "thread_id": 8,
            "correlation_id": {"internal": correlation},
            **times,
            "stream_id": {"handle": 7},
            **more,
        }

    kinds = [
        (_UPLOAD, _UPLOAD),
        (_REGIONS[0][0], "roctxThreadRangeA"),
        *(own[:2] for own in _REGIONS[1:]),
    ]
    regions = [record(*own[2:], kind=n) for n, own in enumerate(_REGIONS, start=1)]
    dispatch = {"agent_id": {"handle": 30}, "queue_id": {"handle": 1}, "kernel_id": 5}
    dispatch |= {
        "grid_size": {"x": 128, "y": 2, "z": 1},
        "workgroup_size": {"x": 32, "y": 1, "z": 1},
    }
    process = {
        "metadata": {"pid": 7, "command": ["hunter2"]},
        "agents": [
            {"id": {"handle": 30}, "type": 2, "logical_node_type_id": 1, "product_name": "MI300X"}
        ],
        "strings": {
            "buffer_records": [{"kind": kind, "operations": [name]} for kind, name in kinds],
            "marker_api": [{"key": 9, "value": "forward"}],
        },
        "kernel_symbols": [{"kernel_id": 5, "kernel_name": "_Z5scalePfi.kd"}],
        "buffer_records": {
            "kernel_dispatch": [record(*own, dispatch_info=dispatch) for own in _DISPATCHES],
            "memory_copy": [record(1, 500, 1000, bytes=4000, dst_agent_id={"handle": 30})],
            "marker_api": regions[:1],
            "hip_api": [regions[1], *regions[3:]],
            "hsa_api": regions[2:3],
        },
    }
    return json.dumps({"rocprofiler-sdk-tool": [process]}).encode()


def _tabulate(headings, rows):
    """Each row ends with its correlation id and its times."""
    headings = f"{headings} Correlation_Id Start_Timestamp End_Timestamp".split()
    rows = [(*row[:-2], START + row[-2], START + row[-1]) for row in rows]
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in [headings, *rows])


_SIZES = " ".join(f"{what}_Size_{axis}" for what in ("Grid", "Workgroup") for axis in "XYZ")
_API = "Domain Function Process_Id Thread_Id"
ROCPROF_CSV = {
    "kernel_trace": _tabulate(
        f"Kind Agent_Id Stream_Id Kernel_Name {_SIZES}",
        [
            ("KERNEL_DISPATCH", "Agent 3", 7, KERNEL, 128, 2, 1, 32, 1, 1, *own)
            for own in _DISPATCHES
        ],
    ),
    "memory_copy_trace": _tabulate(
        "Kind Direction Stream_Id Source_Agent_Id Destination_Agent_Id",
        [("MEMORY_COPY", _UPLOAD, 7, "Agent 0", "Agent 3", 1, 500, 1000)],
    ),
    "marker_api_trace": _tabulate(_API, [(*own[:2], 7, 8, *own[2:]) for own in _REGIONS[:1]]),
    "hip_api_trace": _tabulate(_API, [(*own[:2], 7, 8, *own[2:]) for own in _REGIONS[1:]]),
    "agent_info": "Logical_Node_Id,Agent_Type\n0,CPU\n2,GPU\n3,GPU\n",
}


def write_rocprof_csv(stem="7_"):
    paths = [Path(f"{stem}{part}.csv") for part in ROCPROF_CSV]
    for path, text in zip(paths, ROCPROF_CSV.values(), strict=True):
        path.write_text(text)
    return paths[0]
