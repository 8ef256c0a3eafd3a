"""The agent's record of a whole run, in scripts whose times are sleeps."""

import json
from pathlib import Path

import pytest

from support import TORCH_FIRST, as_json, spawn
from user_scripts import HEAD, script

MS = 1_000_000
LOOP = """
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
{before}
ends = []
for index in range({steps}):
    net(data[:4][0]).sum().backward()
    optimizer.step()
    time.sleep(0.02)
    {inside}
    ends.append(time.perf_counter())
print(sorted(b - a for a, b in zip(ends, ends[1:]))[len(ends) // 2], file=open("step", "w"))
"""


def run(*flags, before="", inside="", steps=40):
    command = script(HEAD + LOOP.format(before=before, inside=inside, steps=steps))
    screen = spawn("run", "-o", "p", *flags, "--", *command).stdout
    return screen, as_json("analyze", *Path().glob("p.json"), *Path().glob("p.sqlite"))


def read_line(finding):
    return Path(finding["source"]["file"]).read_text().splitlines()[finding["source"]["line"] - 1]


@TORCH_FIRST
def test_a_pause_outside_the_window_leads_and_the_run_ends_with_one_screen(backend):
    screen, found = run("--backend", backend, inside="index % 15 == 14 and time.sleep(1)")
    assert found["findings"][0]["id"] == "pause"
    assert "time.sleep(1)" in read_line(found["findings"][0])
    own_ns = float(Path("step").read_text()) * 1e9
    assert found["step_time"]["unprofiled_ns"] == pytest.approx(own_ns, rel=0.3)
    assert len(screen.splitlines()) < 50
    assert "while profiled" in screen.partition("Findings")[2]


def test_stop_after_takes_enough_steps_to_time_them():
    _, found = run("--stop-after", steps=1000)
    assert not Path("step").exists()
    assert found["step_time"]["unprofiled_ns"] > 20 * MS


def test_a_thread_that_holds_the_gil_is_named():
    before = """
import threading
def spin():
    while True: sum(range(100))
threading.Thread(target=spin, name="spinner", daemon=True).start()"""
    run(before=before, steps=20)
    (journal,) = json.loads(Path("p.run.json").read_text())["journals"]
    assert journal["busy_thread"]["name"] == "spinner"
    assert ": spin" in journal["busy_thread"]["stack"]
    assert journal["contended_share"] > 0.5


def test_a_line_inside_a_framework_is_given_beside_the_programs():
    Path("site-packages").mkdir()
    Path("site-packages/fitter.py").write_text("import time\ndef rest():\n    time.sleep(0.1)\n")
    _, found = run(
        before="sys.path.append('site-packages'); import fitter", inside="fitter.rest()", steps=8
    )
    source = next(row for row in found["findings"] if row["id"] == "python")["source"]
    assert (Path(source["file"]).name, source["framework"]) == ("train.py", "fitter.py:3 in rest")


def test_starting_a_loader_is_loading_and_a_skipped_update_ends_a_step():
    text = """
class Slow(torch.utils.data.IterableDataset):
    def __iter__(self):
        time.sleep(0.05)
        return iter([torch.ones(8)])
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
scaler = torch.amp.GradScaler("cpu")
for index in range(9):
    for x in torch.utils.data.DataLoader(Slow()):
        scaler.scale(net(x).sum() * float("inf" if index % 2 else 1)).backward()
        scaler.step(optimizer), scaler.update(), optimizer.zero_grad()
"""
    pytest.importorskip("torch.amp.grad_scaler")
    spawn("run", "-o", "p.json", "--", *script(HEAD + text))
    found = as_json("analyze", "p.json", "--step", "0:")
    assert (
        {row["name"]: row["calls"] for row in found["phases"]}["backward"]
        == len(found["steps"])
        == 5
    )
    loading = next(row for row in found["findings"] if row["id"] == "data-loading")
    assert loading["per_step_ns"] > 40 * MS
