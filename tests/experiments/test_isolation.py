"""A trial sees what a real run would, and leaves nothing."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gpuprof import GpuprofError
from gpuprof.experiments.isolation import Isolation
from gpuprof.experiments.trials import Command, TrialError, open_lab
from gpuprof.protocol.plan import Plan
from support import contents
from user_scripts import training

RANDOM_WRITES = """
import os, pathlib, random, shutil
chance = random.Random(7)
names = ["a", "b", "old", "old/a", "old/deep", "old/deep/b", "new", "new/a", "link", "link/a"]

def write(mode):
    def act(path, _):
        with open(path, mode) as file:
            file.write(str(chance.random()))
    return act

actions = [
    *map(write, ("w", "a", "x", "r+")),
    *(os.rename, os.replace, shutil.copy2, shutil.move, lambda a, b: os.symlink(a, b)),
    lambda a, _: os.mkdir(a),
    lambda a, _: os.makedirs(a, exist_ok=True),
    lambda a, _: os.remove(a),
    lambda a, _: os.rmdir(a),
    lambda a, _: chance.random() < 0.3 and shutil.rmtree(a, ignore_errors=True),
    lambda a, _: os.truncate(a, 3),
    lambda a, _: pathlib.Path(a).touch(),
]
for world in sorted(os.listdir("worlds")):
    for _ in range(25):
        first, second = (f"worlds/{world}/{chance.choice(names)}" for _ in "12")
        try:
            actions[number := chance.randrange(len(actions))](first, second)
        except OSError as error:
            print(number, first, second, error.errno)
        for path in sorted(pathlib.Path("worlds", world).rglob("*")):
            text = path.is_file() and path.read_text()
            print(path, path.is_symlink(), path.is_dir(), text, end=";")
        print()
"""
SAVING = """
import glob, shutil, sqlite3, subprocess, safetensors.torch
old = torch.load("last.pt")
os.rename("last.pt", "previous.pt")
torch.save(old + 1, "last.pt")
safetensors.torch.save_file({"w": old + 2}, "saved/w.safetensors")
with sqlite3.connect("runs.db") as database:
    database.execute("create table runs(loss)")
with open(os.path.expanduser("~/history"), "a") as file:
    file.write(" more")
subprocess.run([sys.executable, "-c", "import os; os.remove('saved/stale')"], check=True)
subprocess.run("echo ruined > notes; rm -f $HOME/other", shell=True)
assert [torch.load(name).item() for name in ("previous.pt", "last.pt")] == [1, 2]
assert safetensors.torch.load_file("saved/w.safetensors")["w"].item() == 3
assert glob.glob("saved/*") == ["saved/w.safetensors"]
assert sqlite3.connect("runs.db").execute("select * from runs").fetchall() == []
assert open(os.path.expanduser("~/history")).read() == "old more"
assert os.environ["WANDB_MODE"] == "disabled"
"""


@pytest.fixture(params=["overlay", "no-overlay"])
def lab(request, tmp_path, monkeypatch):
    for name in ("job", "home"):
        Path(name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir("job")
    with open_lab(200, lambda _: None, lambda _: True) as opened:
        has_overlay = request.param == "overlay"
        if opened.isolation.gap or has_overlay > opened.isolation.has_overlay:
            pytest.skip(f"no Landlock, or no {request.param}")
        opened.isolation = replace(opened.isolation, has_overlay=has_overlay)
        yield opened


def test_random_writes_look_as_they_do_for_real_and_change_nothing(lab):
    for world in range(30):
        Path(f"worlds/{world}/old/deep").mkdir(parents=True)
        for name in ("a", "old/a", "old/deep/b"):
            Path(f"worlds/{world}", name).write_text(name)
        Path(f"worlds/{world}/link").symlink_to("old")
    Path("writes.py").write_text(RANDOM_WRITES)
    command, before = [sys.executable, "writes.py"], contents("..")
    with pytest.raises(TrialError, match="no steps"):
        lab.run(Command(tuple(command)), Plan(steps=1, trial_s=0))
    assert contents("..") == before
    seen = (lab.isolation.folder / "trial/log").read_text()
    real = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    for ours, theirs in zip(seen.splitlines(), real.splitlines(), strict=True):
        assert ours == theirs
    assert contents("..") != before


def test_a_job_reads_back_what_native_code_and_children_wrote(lab):
    torch = pytest.importorskip("torch")
    torch.save(torch.ones(1), "last.pt")
    Path("saved").mkdir()
    for name in ("saved/stale", "notes", "../home/history", "../home/other"):
        Path(name).write_text("old")
    command = Command(tuple(training(before=SAVING)))
    before = contents("..")
    assert lab.run(command, Plan(steps=8, trial_s=0)).processes[0].steps_seen == 8
    assert contents("..") == before


def test_where_writes_cannot_be_stopped_nothing_runs_without_consent(monkeypatch):
    monkeypatch.setattr(Isolation, "probe", lambda folder: Isolation(folder, False, 0))
    with (
        pytest.raises(GpuprofError, match=r"no Landlock.*Nothing was run"),
        open_lab(1, print, lambda _: False),
    ):
        pass
