import json

import pytest

from builders import chrome_file, event, global_id, nsys_file, nvtx
from support import as_json, invoke


def collective(number, start, us, kind="allreduce", sent=250_000, received=250_000, group="[0, 1]"):
    """Of a megabyte, by default."""
    facts = {"Collective name": kind, "In msg nelems": sent, "Out msg nelems": received}
    facts |= {"dtype": "Float", "Group size": len(json.loads(group)), "Process Group Ranks": group}
    return [
        event("record_param_comms", start, 3, **facts),
        event("cudaLaunchKernel", start + 1, 1, "cuda_runtime", correlation=number),
        event("ncclDevKernel_Generic", start + 5, us, "kernel", pid=0, tid=7, correlation=number),
    ]


def rows_of(*paths):
    return as_json("summary", "--table", "collectives", *paths)["tables"]["collectives"]


@pytest.mark.parametrize(
    ("kind", "sent", "received", "name", "gb_per_s"),
    [
        ("allreduce", 250_000, 250_000, "all-reduce", 15),
        ("_allgather_base", 62_500, 250_000, "all-gather", 7.5),
        ("_reduce_scatter_base", 250_000, 62_500, "reduce-scatter", 7.5),
        ("all_to_allv", 250_000, 250_000, "all-to-all", 7.5),
        ("gather", 62_500, 250_000, "gather", 7.5),
        ("scatter", 250_000, 62_500, "scatter", 7.5),
        ("broadcast", 250_000, 250_000, "broadcast", 10),
    ],
)
def test_bus_bandwidth(kind, sent, received, name, gb_per_s):
    path = chrome_file(collective(1, 10, 100, kind, sent, received, "[0, 1, 2, 3]"))
    (row,) = rows_of(path)
    assert (row["name"], row["bytes"], row["wait_ns"]) == (name, 10**6, None)
    assert row["bus_bytes_per_s"] == pytest.approx(gb_per_s * 1e9)
    assert "Bus, at least" in invoke("summary", path).stdout


def test_the_rank_that_came_last_has_the_true_time():
    early = chrome_file(collective(1, 10, 1000) + collective(2, 2900, 100), "rank0.json")
    late = chrome_file(collective(1, 910, 100) + collective(2, 2700, 300), "rank1.json")
    (row,) = rows_of(early, late)
    assert (row["calls"], row["total_ns"], row["wait_ns"]) == (4, 1_500_000, 1_100_000)
    assert row["bus_bytes_per_s"] == pytest.approx(10e9)
    assert "Bus bandwidth" in invoke("summary", early, late).stdout


def test_ranks_of_different_groups_do_not_wait_for_each_other():
    first = chrome_file(collective(1, 10, 1000), "rank0.json")
    other = chrome_file(collective(1, 10, 100, group="[2, 3]"), "rank2.json")
    assert rows_of(first, other)[0]["wait_ns"] is None


def test_a_kernel_may_carry_the_facts_itself():
    host, _, kernel = collective(1, 10, 100)
    kernel["args"] |= host["args"]
    assert rows_of(chrome_file([kernel]))[0]["bytes"] == 10**6


def test_older_traces_have_only_inputs_and_the_jobs_size():
    inputs = {"Input Dims": [[500, 100]], "Input type": ["c10::Half"]}
    events = [event("nccl:_all_gather_base", 10, 3, "user_annotation", **inputs)]
    path = chrome_file(events + collective(1, 10, 100)[1:], distributedInfo={"world_size": 8})
    (row,) = rows_of(path)
    assert (row["name"], row["bytes"], row["group_assumed"]) == ("all-gather", None, True)
    assert (row["rank_bytes"], row["group"]) == (100_000, "8?")
    assert row["bus_bytes_per_s"] == pytest.approx(1e9)  # as if the group were of two


def test_gloo_on_the_cpu():
    inputs = {"Input Dims": [[250]], "Input type": ["float"]}
    (row,) = rows_of(chrome_file([event("gloo:all_reduce", 10, 3, "user_annotation", **inputs)]))
    assert (row["name"], row["bytes"], row["total_ns"]) == ("all-reduce", 1000, 3000)


@pytest.mark.parametrize(("ranks", "size", "group"), [(4, 400, "4"), (None, None, "2+")])
def test_nsys_gives_each_ranks_part(ranks, size, group):
    def payload(**facts):
        return {"jsonText": json.dumps({"NCCL communicator ID": 5} | facts), "textId": None}

    strings = [
        {"id": 0, "value": "ncclDevKernel_AllGather"},
        {"id": 1, "value": "cudaLaunchKernel"},
    ]
    kernel = {"start": 200, "end": 300, "demangledName": 0, "globalPid": global_id(10)}
    ranges = [
        nvtx(10, 20, "ncclCommInitRank", **payload(**{"No. of ranks": ranks})),
        nvtx(50, 190, "ncclAllGather", **payload(**{"Message size [bytes]": 100})),
    ]
    kernels = [kernel | {"deviceId": 0, "streamId": 7, "correlationId": 1}]
    (row,) = rows_of(nsys_file(StringIds=strings, KERNEL=kernels, NVTX_EVENTS=ranges))
    assert (row["bytes"], row["group"]) == (size, group)
    assert row["bus_bytes_per_s"] == pytest.approx(((ranks or 2) - 1) * 1e9)


def test_real_traces(corpus, nsys):
    rows = rows_of(corpus / "pytorch/mi300-checkpoint.json.gz")
    assert ("all-reduce", 2 * 2_873_320, 8) in [
        (r["name"], r["bytes"], r["group_size"]) for r in rows
    ]
    (row,) = rows_of(corpus / "nsys/nccl-rank0.nsys-rep", corpus / "nsys/nccl-rank4.nsys-rep")
    assert row["rank_bytes"] == 21_233_664
    assert row["wait_ns"] == row["max_ns"] - row["min_ns"]


def test_gpus_in_one_file_are_ranks_without_labels():
    early, late = collective(1, 10, 1000), collective(2, 910, 100)
    late[-1]["pid"] = late[-1]["args"]["device"] = 1
    (row,) = rows_of(chrome_file(early + late))
    assert (row["ranks_seen"], row["wait_ns"]) == (2, 900_000)


@pytest.mark.parametrize(("parts", "gb_per_s"), [("[1, 9]", 1), ("[1, 2, ..., 9]", None)])
def test_an_uneven_all_to_all_moves_only_what_leaves_the_rank(parts, gb_per_s):
    events = collective(1, 10, 100, "all_to_allv")
    events[0]["args"] |= {"In split size": parts, "Out split size": parts}
    (row,) = rows_of(chrome_file(events, distributedInfo={"rank": 1}))
    assert row["bus_bytes_per_s"] == (gb_per_s and pytest.approx(gb_per_s * 1e9))


def test_a_coalesced_call_has_all_its_tensors():
    inputs = {"Input Dims": [[100], [150]], "Input type": ["float", "float"]}
    named = event("nccl:all_reduce_coalesced", 10, 3, "user_annotation", **inputs)
    assert rows_of(chrome_file([named, *collective(1, 10, 100)[1:]]))[0]["bytes"] == 1000


def test_a_batch_carries_the_sends_and_receives_recorded_before_it():
    kinds = enumerate(["send", "send", "recv"])
    records = [collective(0, 10 * n, 0, kind)[0] for n, kind in kinds]
    (row,) = rows_of(chrome_file([*records, *collective(1, 50, 100, "coalesced", 0, 0)]))
    assert (row["name"], row["bytes"]) == ("send/receive", 2 * 10**6)


def test_some_of_a_jobs_ranks_are_said_to_be_so():
    paths = [
        chrome_file(
            collective(1, 10, 100), f"{n}.json", distributedInfo={"rank": n, "world_size": 128}
        )
        for n in range(2)
    ]
    assert any(
        "2 of the job's 128 ranks" in text for text in as_json("analyze", *paths)["warnings"]
    )
