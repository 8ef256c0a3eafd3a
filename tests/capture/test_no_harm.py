"""A default run leaks no secret, and replaces nothing of the user's. The secrets are made up."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from builders import nvprof_file, nvprof_row, protobuf, steps_file
from gpuprof.capture.backends import BACKENDS
from gpuprof.system import cache
from gpuprof.system.owners import Owner
from ncu_files import launch, make_report
from support import calls, error, executable, files, invoke, spawn, tables
from user_scripts import training

SECRET = "Zx81Qw7LmN3p"


def list_leaks(*folders):
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return [path.name for path in paths if SECRET.encode() in path.read_bytes()]


def run(*flags, arguments=(), status=0, **changes):
    command = [*training(**changes), *arguments]
    return spawn("run", "--steps", 1, "--warmup", 1, *flags, "--", *command, status=status).stderr


@pytest.fixture
def secrets_all_around(monkeypatch):
    monkeypatch.setenv("MADE_UP", SECRET)
    with subprocess.Popen([shutil.which("sleep"), "600"], env={"a:b c": SECRET}) as bystander:
        yield
        bystander.kill()


def test_a_default_run_leaves_no_secret_in_any_byte(backend, secrets_all_around):
    said = run("--backend", backend, "--stop-after", arguments=["--anything", SECRET])
    profile = {"torch": "train.json", "nsys": "train.sqlite"}[backend]
    assert files() == sorted(
        [profile, "train.conf", "train.py", "train.run.json", "train.timeline.json"]
    )
    assert calls(profile, "ranges")["ProfilerStep"] == 1
    assert not list_leaks(".", cache.folder())
    assert "runs on" not in said


def test_a_report_is_kept_by_name_and_its_exports_are_clean(nsys, secrets_all_around):
    flags = ["--backend-arg=-e", f"--backend-arg=X={SECRET}"]
    said = run("-o", "p.nsys-rep", *flags, arguments=[SECRET])
    assert "Do not share p.nsys-rep: it holds the command line, and the environment" in said
    assert Path("p.nsys-rep").stat().st_mode & 0o777 == 0o600
    assert tables("p.nsys-rep") == tables("p.sqlite")
    assert len(cache.entries()) == 1
    assert set(list_leaks(".", cache.folder())) <= {"p.nsys-rep"}
    stats = subprocess.run([nsys, "stats", "-r", "nvtx_sum", "p.sqlite"], capture_output=True)
    assert b"ProfilerStep" in stats.stdout
    subprocess.run([nsys, "export", "-t", "sqlite", "-o", "raw", "p.nsys-rep"], capture_output=True)
    assert "raw" in list_leaks(".")  # so the search would have found it


def test_an_export_that_an_earlier_release_cached_is_deleted():
    old = cache.folder() / f"{'a' * 32}-{'b' * 32}.entry"
    old.write_text(SECRET)
    cache.fetch(cache.key("anything"))
    assert not old.exists()


def test_nvprofs_profile_loses_the_command_line():
    strings = ["", "_Z5scalePfi", "forward", "Tesla T4", f"python train.py --key {SECRET}"]
    profile = nvprof_file(
        StringTable=[{"_id_": index, "value": text} for index, text in enumerate(strings)],
        NAME=[nvprof_row(0, 0, objectKind=1, objectId=bytes([42, *[0] * 11]), name=4)],
    )
    invoke("timeline", "--profile_path", profile, "-o", "t.json")
    assert "python train.py" in Path("t.json").read_text()
    before = tables(profile)
    BACKENDS["nvprof"].clean(None, profile, Path())
    assert (tables(profile), list_leaks(".")) == (before, [])


def test_ncus_report_loses_the_command_line_and_the_environment():
    secret = SECRET.encode()
    program = protobuf([(1, b"python"), (3, secret), (4, secret)])
    header = protobuf([(3, protobuf([(9, program), (11, secret)]))])
    report = Path("a.ncu-rep")
    report.write_bytes(make_report(launch()) + len(header).to_bytes(4, "little") + header)
    before = tables(report)
    BACKENDS["ncu"].clean(None, report, Path())
    assert (tables(report), list_leaks(".")) == (before, [])


def test_ncu_itself_opens_a_cleaned_report(ncu, corpus):
    def show(page):
        command = [ncu, "--import", "a.ncu-rep", "--page", page]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    report = Path(shutil.copyfile(corpus / "ncu/2025.1-gh200-triton-silu.ncu-rep", "a.ncu-rep"))
    figures = show("raw")
    assert "--section" in show("session")
    BACKENDS["ncu"].clean(None, report, Path())
    assert "--section" not in show("session")
    assert show("raw") == figures


def test_a_report_that_cannot_be_exported_is_kept_with_a_warning(nsys, monkeypatch):
    text = f'#!/bin/sh\n[ "$1" = export ] && exit 1\nexec {nsys} "$@"\n'
    monkeypatch.setenv("GPUPROF_NSYS", str(executable("no-export", text)))
    said = run("--backend", "nsys", status=1).rpartition("Error: ")[2]
    assert "kept as train.nsys-rep. Do not share train.nsys-rep" in said
    assert Path("train.nsys-rep").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("flags", [[], ["--force"], ["--force", "-o", "train"]])
@pytest.mark.parametrize("name", ["train.json", "train.conf", "train.run.json", "train.rank0.json"])
def test_a_file_of_the_users_is_not_replaced_under_a_name_that_they_did_not_give(name, flags):
    Path(name).write_text("{}")
    said = error("run", "--backend", "torch", *flags, "--", *training())
    assert "with -o" in said
    assert "--force" not in said
    assert Path(name).read_text() == "{}"


def test_force_replaces_what_gpuprof_wrote_until_the_user_changes_it(no_gpu):
    Path("train.json").write_text("old")
    run("-o", "train.json", "--force")
    assert "Add --force" in error("run", "--", *training())

    # As releases wrote it before there was a list of files.
    facts = json.loads(Path("train.run.json").read_text())
    assert set(facts.pop("files")) == {"train.json", "train.conf", "train.timeline.json"}
    Path("train.run.json").write_text(json.dumps(facts))
    run("--force", "--steps", 2)
    assert calls("train.json", "ranges")["ProfilerStep"] == 2

    Path("train.conf").write_text("streamid\n")
    assert "train.conf, which gpuprof did not write" in error("run", "--force", "--", *training())


def test_a_file_that_the_program_is_given_or_writes_is_not_replaced(no_gpu):
    run("--force", before="open('train.json', 'w').write('results')")
    assert calls("train.new.json", "ranges")["ProfilerStep"] == 1
    flags = ["-o", "train.json", "--force"]
    assert "also an input" in error("run", *flags, "--", *training(), "--data=train.json")
    assert Path("train.json").read_text() == "results"


def test_what_dead_commands_left_is_cleared():
    me = Owner.of_this_process()
    owners = {
        "alive": me,
        "dead": Owner(me.host, me.pid, 0),
        "dead-run": Owner(me.host, me.pid, 0, "train"),
        "elsewhere": Owner("other", 1, 0, "train"),
        "elsewhere-old": Owner("other", 1, 0, "train"),
        "unsigned-old": None,
    }
    for name, owner in owners.items():
        (folder := Path(f".gpuprof-{name}")).mkdir()
        if owner:
            owner.sign(folder)
    Path(f".gpuprof-{'0' * 16}.lock").touch()
    Path(".gpuprof-old-results").mkdir()
    Path(".gpuprof-old-results/mine.json").touch()
    for path in [
        *Path().glob(".*old*"),
        *Path().glob(".*lock"),
        *Path().glob(".*old-results/*"),
        *Path().glob(".*old/*"),
    ]:
        os.utime(path, (0, time.time() - 86_400))
    spawn("run", "-o", "p.json", "--", "true", status=1)
    assert files() == [".gpuprof-alive", ".gpuprof-elsewhere", ".gpuprof-old-results"]


@pytest.mark.parametrize("command", [["report"], ["timeline", "--profile_path"]])
@pytest.mark.parametrize("size", ["4k", "16k"])
def test_a_full_disk_names_the_output(small_disk, command, size):
    small_disk("out", size)
    said = error(*command, steps_file([100] * 200), "-o", "out/mine")
    assert "Could not write out/mine. The disk that holds" in said
    assert files("out") == []
