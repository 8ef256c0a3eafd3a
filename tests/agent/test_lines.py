"""Faults in a live loop lead to their lines."""

import gc
import io
import linecache
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from torch import nn

import gpuprof
from support import invoke, spawn, tables
from user_scripts import training

BATCH = torch.ones(64, 64)


@pytest.fixture(autouse=True)
def one_thread():
    """Several would stall each other beside other tests."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(count)


def capture(fault, model=None, **options):
    model = nn.Sequential(nn.Linear(64, 64), nn.ReLU()) if model is None else model
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    with gpuprof.profile(sorted_key=None, output="p.json", warmup=1, steps=5, **options) as window:
        for index in range(6):
            model(BATCH).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            fault(model, index)
            window.step()
    return gpuprof.load("p.json")


def find_first(analysis):
    return analysis.findings[0]


def read_mark(source):
    return linecache.getline(source.file, source.line).partition("  # ")[2].strip()


def compute(_model, _index):
    sum(n * n for n in range(1_500_000))  # python


def keep_the_gil(_model, _index):
    sum(range(10_000_000))  # python
    sum(range(10))


def collect(_model, _index):
    gc.collect()  # garbage-collection


class SlowFile(io.BytesIO):
    write = staticmethod(lambda data: time.sleep(0.03) or len(data))  # checkpoint


def save(model, index):
    if index == 3:
        torch.save(model.state_dict(), SlowFile())


def evaluate(model, index):
    if index == 3:
        with torch.no_grad():
            [model(torch.ones(8192, 64)) for _ in range(300)]  # evaluation


@pytest.mark.parametrize("fault", [compute, keep_the_gil, collect, save, evaluate])
def test_the_first_finding_is_the_fault_at_its_line(fault):
    found = capture(fault).analyze()
    first = find_first(found)
    assert (first.id, first.source.file) == (read_mark(first.source), __file__)
    if fault in (save, evaluate):
        assert (found.slow_steps[0].index, found.slow_steps[0].extra[0].name) == (2, first.id)


def test_an_operation_that_keeps_the_gil_does_not_blame_the_next_function():
    numbers = [0.0] * 10_000_000

    def innocent():
        pass

    def search(_model, _index):
        assert 1.5 not in numbers
        innocent()

    source = find_first(capture(search).analyze()).source
    assert (source.function, source.or_before) == ("search", True)


def test_a_slow_hook_is_not_the_backward_passes_own_work():
    def wait(_gradient):
        time.sleep(0.05)  # python

    model = nn.Linear(64, 64)
    model.weight.register_hook(wait)
    first = find_first(capture(lambda *_: None, model).analyze())
    assert first.id == read_mark(first.source)


def test_a_recompilation_at_every_step_names_its_guard():
    class Tagged(nn.Linear):
        tag = ""

        def forward(self, x):
            return super().forward(x) * (2 if self.tag == "never" else 1)

    model = Tagged(64, 64)
    compiled = torch.compile(model, backend="eager")
    found = capture(lambda _, index: setattr(model, "tag", str(index)), compiled).analyze()
    assert find_first(found).id == "recompilation", found.findings
    assert "self.tag ==" in find_first(found).evidence


def test_a_leak_is_blamed_on_the_line_that_keeps_it_not_the_one_that_allocates():
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(x).exp()

    kept = []

    def leak(model, _index):
        kept.append(model(BATCH.repeat(32, 1)))  # leak

    profile = capture(leak, Net(64, 64), memory=True)
    first, (host,) = profile.analyze().findings[0], profile.memory().devices
    assert (first.id, read_mark(first.source)) == ("leak", "leak")
    assert first.bytes_per_step == host.growth_per_step_bytes == 2 * 32 * BATCH.nbytes
    assert {r.name: r.bytes for r in host.residents} == dict.fromkeys(
        ("parameters", "optimizer state"), 65 * 64 * 4
    )
    assert host.roles[0].name == "activations"


def test_a_loop_without_a_fault_has_no_leak_and_the_interpreter_is_left_as_it_was():
    before = sys.getswitchinterval(), list(gc.callbacks), gc.isenabled()
    profile = capture(lambda *_: None, memory=True)
    assert profile.memory().devices[0].growth_per_step_bytes == 0
    assert "leak" not in {finding.id for finding in profile.analyze().findings}
    assert (sys.getswitchinterval(), gc.callbacks, gc.isenabled()) == before
    for thread in threading.enumerate():
        if thread.name == "gpuprof-sampler":
            thread.join(5)
            assert not thread.is_alive()


def test_code_is_quoted_in_the_terminal_and_elsewhere_only_on_request():
    capture(compute)
    code = "range(1_500_000)"
    assert code in invoke("analyze", "p.json").stdout
    invoke("report", "p.json", "-o", "plain.html")
    invoke("report", "p.json", "-o", "quoted.html", "--source")
    invoke("timeline", "--profile_path", "p.json", "-o", "t.json")
    assert code in Path("quoted.html").read_text()
    shared = [invoke("analyze", "p.json", "--format", form).stdout for form in ("json", "markdown")]
    for text in (*shared, *(Path(name).read_text() for name in ("plain.html", "t.json"))):
        assert "test_lines.py" in text
        assert code not in text
    assert tables("t.json")["lines"] == tables("p.json")["lines"]


def test_lines_come_through_nsys(nsys):
    spawn(
        "run",
        "-o",
        "p.nsys-rep",
        "--",
        *training(inside="for n in range(3_000_000): pass  # python"),
    )
    first = find_first(gpuprof.load("p.sqlite").analyze())
    assert first.id == read_mark(first.source)
    assert not any("gpuprof" in name for name in tables("p.sqlite")["ranges"])
