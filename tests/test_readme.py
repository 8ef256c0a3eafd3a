import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT
from user_scripts import training


@pytest.mark.gpu  # where nsys would be the choice of `auto`; it runs without one too
def test_each_command_works_as_typed():
    training(
        before="model = net.to(device := 'cuda' if torch.cuda.is_available() else 'cpu'); "
        "data = [(x.to(device), y.to(device)) for x, y in data]",
        inside="time.sleep(0.1)",
    )
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text())
    lines = re.findall(r"(?m)^gpuprof .*", "".join(blocks))
    assert len(lines) >= 8
    for line in lines:
        result = subprocess.run(line, shell=True, env=environment, capture_output=True, text=True)
        # A busy machine may be slower.
        is_judged = "--fail-above" in line and result.returncode in (3, 4)
        assert result.returncode == 0 or is_judged, line + result.stderr


def test_each_link_of_the_manual_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (name or page.name)
            assert target.exists(), (page.name, name)
            if anchor:
                titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page.name, name, anchor)
