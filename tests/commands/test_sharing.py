"""`scrub`, `timeline --open` and `--brief`."""

import getpass
import json
import os
import platform
import re
import socket
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import psutil
import pytest

import gpuprof
from builders import NVPROF_SUMMARY, chrome_file, event, nsys_file, steps_file, text_file
from ncu_files import launch, report_file
from support import (
    NSYS_FIRST,
    ROOT,
    as_json,
    error,
    executable,
    invoke,
    list_figures,
    logged,
    spawn,
    started,
    tables,
    wait_until,
)
from user_scripts import training


@NSYS_FIRST
def test_a_scrubbed_capture_has_no_host_user_or_folder_and_the_same_figures(backend):
    options = ("--memory", "--stacks", "--shapes") if backend == "torch" else ()
    spawn("run", "--backend", backend, *options, "--", *training(inside="time.sleep(0.02)"))
    source = "train.json" if backend == "torch" else "train.sqlite"
    assert str(Path.cwd()) in json.dumps(as_json("summary", source))
    assert "still has" in invoke("scrub", source, "-o", "shared.json").stderr
    private = [
        platform.node(),
        getpass.getuser(),
        Path.cwd().name,
        Path.cwd().parent.name,
        str(ROOT),
    ]
    assert not re.findall(
        rf"\b({'|'.join(map(re.escape, private))})\b", Path("shared.json").read_text()
    )
    assert list_figures(gpuprof.load("shared.json")) == list_figures(gpuprof.load(source))
    invoke("report", source, "-o", "page.html")
    assert str(Path.cwd()) not in Path("page.html").read_text()


def test_scrub_hides_what_names_hold_and_keeps_them_apart():
    names = [
        *("/home/alice/my secret/train.py(3): main", "C:\\Users\\bob\\secret\\net.py(9): forward"),
        *("load /data/secret/a.bin", "load /data/secret2/a.bin", "cd ~/secret", "s3://secret/x.pt"),
        *("on node17 as alice", "bob_run", "carol@secret.org", "to 10.1.2.3", "../secret/b.txt"),
        *("load /mnt/My secret/secret/x.bin", "save runs/secret/last.pt", "secret/net.py(2): f"),
        *("$HOME/secret/x", "a->/secret/ck", "[rank0]/secret/ck", "cc -I/secret/include"),
        *("/runs/bs=8,secret=2/secret/m.pt", "/a/copy(1)/secret/f.bin", "to 2001:db8::7"),
        *("python train.py --token secret", "NODE17 again", "torch/nn/modules/conv.py(1): forward"),
        "/job:worker/replica:0",
        "/opt/secret/lib/python3.9/site-packages/torch/nn/module.py(1): call",
    ]
    events = [event(name, n, 1, "user_annotation") for n, name in enumerate(names)]
    events += [
        event("jit(f)/jit(main)/conv", 0, 1),
        event("k<(lambda at /secret/k.cu:1:2)>", 0, 1, "kernel"),
    ]
    events += [
        {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "python --key secret"}}
    ]
    invoke("scrub", chrome_file(events, host_name="node17.secret.org"), "-o", "s.json")
    assert not re.findall(
        r"(?i)secret|alice|bob|carol|node17|10\.1|db8", Path("s.json").read_text()
    )
    found = tables("s.json", "--strict")
    assert len(found["ranges"]) == len(names)
    assert "site-packages/torch/nn/module.py(1): call" in found["ranges"]
    assert {"torch/nn/modules/conv.py(1): forward", "/job:worker/replica:0"} < {*found["ranges"]}
    assert list(found["ops"]) == ["jit(f)/jit(main)/conv"]


def test_scrubbed_ranges_are_grouped_as_they_were():
    names = ["/net/Conv", "/net/Conv_1", "/net/Relu", "/head/Relu", "TensorRT:/net/Pad"]
    events = [event(name, 2 * n, 1, "user_annotation") for n, name in enumerate(names)]
    profile = gpuprof.load(chrome_file(events))
    scrubbed = gpuprof.load(profile.scrub("s.json").path)
    assert list_figures(scrubbed) == list_figures(profile)
    assert len(scrubbed.analyze().phases) == 4
    assert "TensorRT:/net/Pad" in scrubbed.spans["name"]


@pytest.mark.parametrize(
    "make", [nsys_file, lambda: report_file(launch()), lambda: text_file(NVPROF_SUMMARY)]
)
def test_any_profile_can_be_scrubbed(make):
    path = make()
    invoke("scrub", path, "-o", "s.json.gz")
    assert list_figures(gpuprof.load("s.json.gz")) == list_figures(gpuprof.load(path))
    assert "--force" in error("scrub", path, "-o", "s.json.gz")
    assert "also an input" in error("scrub", path, "-o", path, "--force")


def test_ranks_are_scrubbed_into_a_folder_and_a_changed_file_is_refused():
    ranks = [steps_file([5 + n] * 4, f"node17-rank{n}.json") for n in (0, 1)]
    assert "name a folder" in error("scrub", *ranks, "-o", "s.json")
    invoke("scrub", *ranks, "-o", "out")
    assert list_figures(gpuprof.load("out")) == list_figures(gpuprof.load(*ranks))
    invoke("scrub", ranks[0], "-o", "s.json")
    Path("s.json").write_text(Path("s.json").read_text().replace('"index": [0', '"index": ["x"'))
    assert "was changed after" in error("summary", "s.json")


def test_a_stored_scrubbed_timeline_still_opens_whole():
    stored = gpuprof.load(ROOT / "tests/stored/scrubbed-1.json", strict=True)
    assert list_figures(stored) == list_figures(gpuprof.load(nsys_file()))


def fetch(path, method="GET"):
    connection = HTTPConnection("127.0.0.1", 9001, timeout=60)
    connection.request(method, path, headers={"Origin": "https://ui.perfetto.dev"})
    response = connection.getresponse()
    return response, response.read()


def test_the_timeline_is_served_once_as_perfetto_fetches_it_and_nothing_else_is():
    path = steps_file([5] * 4)
    browser = executable("browser", '#!/bin/sh\necho "$1" > link.part && mv link.part link\n')
    arguments = ("timeline", path, "--open", "--to", "1ms", "-o", "a #1.json")
    with started(*arguments, env=os.environ | {"BROWSER": str(browser)}) as process:
        wait_until(Path("link").exists)
        page, _, fragment = Path("link").read_text().strip().partition("/#!/?")
        asked = parse_qs(fragment)
        address = urlsplit(asked["url"][0])
        assert (page, address.netloc, asked["visEnd"]) == (
            "https://ui.perfetto.dev",
            "127.0.0.1:9001",
            ["1000000"],
        )
        assert [
            own.laddr.ip
            for own in psutil.net_connections()
            if own.laddr.port == 9001 and own.status == "LISTEN"
        ] == ["127.0.0.1"]
        folder, _, name = address.path.rpartition("/")
        for other in (
            "/",
            f"/{name}",
            f"{folder}/",
            f"{folder}/trace.json",
            f"{folder}/../trace.json",
        ):
            assert fetch(other)[0].status == 404
        assert "port 9001" in error("timeline", path, "--open")
        assert fetch(address.path, "OPTIONS")[0].status == 200
        with socket.create_connection(("127.0.0.1", 9001)):  # a browser opens spare ones
            response, body = fetch(address.path)
            assert process.wait(60) == 0
    assert response.getheader("Access-Control-Allow-Origin") == page
    assert body == Path("a #1.json").read_bytes()
    assert "ssh -L 9001:127.0.0.1:9001" in logged()


def test_a_brief_comparison_is_small_however_many_long_names_changed():
    def write(path, length):
        events = [event(f"{n}{'é<long>' * 99}", 99 * n, length, "kernel") for n in range(200)]
        return chrome_file(events, path)

    arguments = ("diff", write("a.json", 10), write("b.json", 20), "--brief")
    text = invoke(*arguments, "--format", "json").stdout
    assert len(text) < 5000
    assert json.loads(text)["kernels"][0]["change_ns"] == 10_000
    comment = invoke(*arguments, "--format", "markdown").stdout
    assert len(comment.splitlines()) < 50
    assert f"gpuprof {gpuprof.__version__}" in comment


def test_a_brief_analysis_agrees_with_the_whole_one():
    path = steps_file([50] * 5, loading=400)
    whole, brief = as_json("analyze", path), as_json("analyze", path, "--brief")
    assert brief["step_time"].items() <= whole["step_time"].items()
    assert brief["verdict"] == whole["verdict"]
    assert brief["findings"][0]["advice"] == whole["findings"][0]["advice"]
    for form in ("table", "markdown", "csv"):
        assert (
            whole["findings"][0]["id"]
            in invoke("analyze", path, "--brief", "--format", form).stdout
        )
    assert len(as_json("whatif", path, "--top", 1)["critical_path"]) == 1


def test_memory_shows_the_worst_few_of_many_ranks():
    for rank in range(9):
        sizes = {"Bytes": 1 << 20 + rank, "Total Allocated": 1 << 20 + rank, "Addr": 1}
        change = event("[memory]", 1, 0, **sizes, **{"Device Type": 1, "Device Id": 0}) | {
            "ph": "i"
        }
        chrome_file([event("aten::mm", 0, 5), change], f"rank{rank}.json")
    shown = invoke("memory", ".").stdout
    assert re.findall(r"of rank (\d)", shown) == ["8", "7", "6"]
    assert "6 others are from 1.000 MiB to 32.00 MiB" in shown
