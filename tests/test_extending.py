"""The examples in the docs, applied to a copy of the source."""

import json
import re
import shutil
from pathlib import Path

import pytest

from builders import chrome_file, event, text_file
from support import ROOT, spawn


@pytest.fixture(autouse=True)
def _extended_copy():
    """`python -m` prefers the copy in the current folder."""
    shutil.copytree(ROOT / "cli/gpuprof", "gpuprof")
    for bundled in ("profiles", "nvprof_configs"):
        shutil.copytree(ROOT / bundled, f"gpuprof/{bundled}")
    pages = "".join((ROOT / f"docs/{n}.md").read_text() for n in ("adding-a-reader", "extending"))
    for kind, name, text in re.findall(r"(?s)```(python|diff)\n# cli/(\S+)\n(.*?)```", pages):
        if kind == "diff":
            above, added = (line[1:] for line in text.splitlines(keepends=True))
            text = Path(name).read_text().replace(above, above + added)
        Path(name).write_text(text)


def ask(*arguments):
    return json.loads(spawn(arguments[0], "--format", "json", *arguments[1:]).stdout)


def test_a_format_and_a_back_end():
    (row,) = ask("summary", text_file("TOY\nmine 5 12\n"))["tables"]["ranges"]
    assert (row["name"], row["total_ns"]) == ("mine", 7)
    chrome_file([event("k", 0, 3, "kernel")])
    found = ask("run", "--backend", "own", "--", "sh", "-c", 'cp trace.json "$TRACE_PATH"')
    assert found["tables"]["gpu"][0]["total_ns"] == 3000
    assert Path("sh.chrome").exists()


def test_a_table_a_section_and_a_finding():
    path = chrome_file(
        [
            event("cudaLaunchKernel", 0, 1, "cuda_runtime", correlation=1),
            event("FillFunctor", 2, 30, "kernel", 0, 7, correlation=1),
        ]
    )
    (row,) = ask("summary", path, "--table", "streams")["tables"]["streams"]
    assert (row["name"], row["total_ns"]) == ("stream 7", 30_000)
    found = ask("analyze", path)
    assert found["launches"] == 1
    assert "fills" in [finding["id"] for finding in found["findings"]]
    assert "1 in all" in spawn("analyze", path).stdout
