"""Scripts as users write them, with no word of gpuprof."""

import re
import sys
from pathlib import Path

HEAD = """
import gc, hashlib, os, signal, sys, time, types
gc.disable()  # for a quicker import
import torch
from torch import nn
gc.freeze(), gc.enable()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.ReLU())
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.body(x))

torch.manual_seed(0)
net = model = Net()
data = torch.utils.data.TensorDataset(torch.randn(32, 8), torch.randint(2, (32,)))
"""
# An optimizer or a profiler imports torch's compiler, which takes half of a short script's time.
NO_COMPILER = """
if "RANK" not in os.environ and not torch.version.cuda and sys.version_info >= (3, 11):
    absent = types.SimpleNamespace(disable=lambda function, *_, **__: function, cudagraphs=False)
    absent.graph_break, absent.config, absent.triton = bool, absent, absent
    torch._dynamo = torch._inductor = absent
    for name in ("_dynamo", "_inductor", "_inductor.config"):
        sys.modules[f"torch.{name}"] = absent
"""
TRAIN = """
optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9)
{before}
for index, (x, y) in enumerate(torch.utils.data.DataLoader(data, 4, num_workers={workers})):
    optimizer.zero_grad()
    loss = nn.CrossEntropyLoss()(model(x), y)
    {inside}
    loss.backward()
    optimizer.step()
weights = b"".join(p.detach().cpu().numpy().tobytes() for p in net.parameters())
print("result", loss.item().hex(), hashlib.sha256(weights).hexdigest())
{after}
"""
# It runs until there is a file called `stop`.
LONG_JOB = """
device = os.environ.get("DEVICE", "cpu").format(**os.environ)
model = net.to(device)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    model = nn.parallel.DistributedDataParallel(net)
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
stop = torch.zeros(1, device=device)
while not stop.item():
    model(torch.randn(4, 8, device=device)).sum().backward()
    optimizer.step()
    open("stepping", "w").close()
    time.sleep(0.01)
    stop += os.path.exists("stop")
    if "RANK" in os.environ:
        torch.distributed.all_reduce(stop)
if "RANK" in os.environ:
    torch.distributed.destroy_process_group()
"""
INFER = """
model.eval()
with torch.no_grad():
    for x, _ in data:
        model(nn.Identity()(x))
"""


def script(text, name="train.py"):
    if not re.search(r"compile|dynamo|Parallel|checkpoint", text):
        text = text.replace(HEAD, HEAD + NO_COMPILER)
    Path(name).write_text(text)
    return [sys.executable, name]


def training(before="", inside="", after="", workers=0):
    """Eight steps."""
    return script(HEAD + TRAIN.format(before=before, inside=inside, after=after, workers=workers))


def long_job():
    return script(HEAD + LONG_JOB)


def inference():
    return script(HEAD + INFER, "infer.py")
