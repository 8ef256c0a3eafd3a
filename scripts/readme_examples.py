"""Put the analysis of a trace, and a picture of its report, in the README.

usage: readme_examples.py TRACE, which is the one that the README credits.
Needs Chromium on PATH.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]


def gpuprof(*arguments: str) -> str:
    command, narrow = [sys.executable, "-m", "gpuprof", *arguments], os.environ | {"COLUMNS": "96"}
    return subprocess.run(command, env=narrow, check=True, capture_output=True, text=True).stdout


def photograph(page_file: Path, picture: Path) -> None:
    flags = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1100, "height": 1010}, offline=True)
        page.goto(page_file.absolute().as_uri())
        page.screenshot(path=picture)


if __name__ == "__main__":
    trace = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        name = Path(shutil.copy(trace, "resnet50.json.gz")).name
        shown = f"```console\n$ gpuprof analyze {name}\n{gpuprof('analyze', name)}```"
        gpuprof("report", name, "-o", "report.html")
        photograph(Path("report.html"), ROOT / "docs/report.png")
    readme = ROOT / "README.md"
    readme.write_text(
        re.sub(r"(?s)```console\n\$ gpuprof analyze.*?```", lambda _: shown, readme.read_text())
    )
