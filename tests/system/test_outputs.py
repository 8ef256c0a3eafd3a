import errno
from pathlib import Path

import pytest

from gpuprof.errors import GpuprofError
from gpuprof.system.outputs import claim
from support import files

OUT = Path("out")


def write(staging, text):
    staging.path(OUT).write_text(text)
    staging.publish({OUT: staging.path(OUT)})


def test_a_failure_under_force_leaves_the_old_file_and_nothing_else():
    OUT.write_text("old")
    with pytest.raises(KeyboardInterrupt), claim([OUT], force=True) as staging:
        staging.path(OUT).write_text("half")
        raise KeyboardInterrupt
    assert (OUT.read_text(), files()) == ("old", ["out"])


@pytest.mark.parametrize("force", [False, True])
def test_a_second_claim_on_a_name_is_refused(force):
    with claim([OUT], force=force) as staging:
        with pytest.raises(GpuprofError, match="Another gpuprof"), claim([OUT], force=force):
            pass
        write(staging, "first")
    assert (OUT.read_text(), files()) == ("first", ["out"])


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_meanwhile_is_kept_and_so_is_the_new_one(monkeypatch, has_links):
    def unsupported(*_):
        raise OSError(errno.EPERM, "no hard links")

    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", unsupported)
    with pytest.raises(GpuprofError, match="appeared"), claim([OUT], force=False) as staging:
        OUT.write_text("theirs")
        write(staging, "ours")
    assert OUT.read_text() == "theirs"
    assert [path.read_text() for path in Path().glob("gpuprof-*/out")] == ["ours"]


@pytest.mark.parametrize(("name", "cause"), [("a/b", "no folder"), ("/dev/null", "device")])
def test_names_that_cannot_be_written(name, cause):
    with pytest.raises(GpuprofError, match=cause), claim([Path(name)], force=True):
        pass


def test_a_dangling_link_counts_as_taken():
    OUT.symlink_to("elsewhere")
    with pytest.raises(GpuprofError, match="force=True"), claim([OUT], force=False):
        pass
