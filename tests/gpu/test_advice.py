"""Each script draws a piece of advice, and still runs once that is applied as written."""

import subprocess

import pytest
import torch

from support import as_json, sample_of, spawn
from user_scripts import script

pytestmark = pytest.mark.gpu

LOOP = """
import gc, time, torch
from torch import nn
from torch.utils.checkpoint import checkpoint
device = "cuda" if torch.cuda.is_available() else "cpu"
class Data(torch.utils.data.Dataset):
    __len__ = lambda self: 4096
    def __getitem__(self, index):
        {load}
        return torch.ones({shape})
model = nn.Sequential(*[{layer} for _ in range({depth})]).to(device)
optimizer = torch.optim.AdamW(model.parameters(), **{{}})
loader = torch.utils.data.DataLoader(Data(), batch_size=4)
total = 0
{before}
for step, x in zip(range({steps}), loader):
    x = x.to(device)
    loss = {forward}.mean()
    loss.backward()
    if step % {accumulation} == 0:
        optimizer.step()
        optimizer.zero_grad()
    {inside}
"""
PLAIN = {"load": "", "shape": 16, "layer": "nn.Linear(16, 16)", "depth": 12, "before": ""}
PLAIN |= {"steps": 16, "forward": "model(x)", "accumulation": 1, "inside": ""}
DETECT = "torch.autograd.set_detect_anomaly(True)"
BLOCK = "checkpoint(model, x, use_reentrant=False)"
# The script's own parts, the finding, words of its advice, and the edit that they ask for.
ANYWHERE = [
    (
        {"load": "time.sleep(0.004)"},
        "data-loading",
        "num_workers=",
        "size=4",
        "size=4, num_workers=4",
    ),
    ({"before": DETECT}, "anomaly-detection", DETECT, DETECT, ""),
    (
        {"inside": "kept = [[] for _ in range(99999)]; gc.collect()"},
        "garbage-collection",
        "Remove the `gc.collect()`",
        "; gc.collect()",
        "",
    ),
    ({"depth": 30}, "unfused-optimizer", "AdamW `fused=True`", "**{}", "fused=True"),
    ({"forward": BLOCK}, "recomputation", "without `torch.utils.checkpoint`", BLOCK, "model(x)"),
]
ON_A_GPU = [
    ({"accumulation": 4, "steps": 64}, "micro-batches", "a batch of 16", "size=4", "size=16"),
    ({"depth": 30}, "launch-bound", "`model.compile()`", "total = 0", "model.compile()"),
    (
        {"before": "model.compile()", "depth": 40},
        "launch-bound",
        "reduce-overhead",
        "compile()",
        "compile(mode='reduce-overhead')",
    ),
]


def check(command, id_, words, edited):
    spawn("run", "-o", "p.json", "--", *command)
    findings = {finding["id"]: finding for finding in as_json("analyze", "p.json")["findings"]}
    assert words in findings[id_]["advice"]
    subprocess.run([*command[:-1], script(edited, "after.py")[1]], check=True, capture_output=True)


@pytest.mark.parametrize("case", sample_of(ANYWHERE, 3) + ON_A_GPU * torch.cuda.is_available())
def test_in_a_plain_loop(case):
    parts, id_, words, old, new = case
    text = LOOP.format(**PLAIN | parts)
    assert old in text
    check(script(text), id_, words, text.replace(old, new))
