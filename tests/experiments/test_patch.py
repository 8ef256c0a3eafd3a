"""Edits are those that a person would make, and both `git apply` and `patch` take them."""

import subprocess
from pathlib import Path

import pytest

from gpuprof.agent import fixes
from gpuprof.experiments import patch
from gpuprof.experiments.catalogue import FIXES
from gpuprof.protocol import choices, places
from gpuprof.protocol.settings import Settings

WORKERS = patch.set_arguments(places.LOADER, num_workers=8)
COLLECT = patch.remove_calls("collect", "it")
ANOMALY = patch.remove_calls("(set_)?detect_anomaly", "it")
OPTION = 'p.add_argument("-j", "--workers", default={})\nDataLoader(d, num_workers=a.workers)#\n'
# The line that a trial saw ends with #.
EDITS = [
    (WORKERS, "DataLoader(d)#\n", "DataLoader(d, num_workers=8)#\n"),
    (WORKERS, "DataLoader('é', num_workers=0)#", "DataLoader('é', num_workers=8)#"),
    (
        WORKERS,
        "x = DataLoader(#\r\n\td,\r\n\tshuffle=True,\r\n)\r\n",
        "x = DataLoader(#\r\n\td,\r\n\tshuffle=True,\r\n\tnum_workers=8,\r\n)\r\n",
    ),
    (WORKERS, "\ufeffDataLoader(d)#\n", "\ufeffDataLoader(d, num_workers=8)#\n"),
    (WORKERS, OPTION.format(0), OPTION.format(8)),
    (
        WORKERS,
        OPTION.format(0) + "test(a.workers)",
        OPTION.format(0).replace("a.workers", "8") + "test(a.workers)",
    ),
    (
        WORKERS,
        "DeviceDataLoader(DataLoader(d))#\n",
        "DeviceDataLoader(DataLoader(d, num_workers=8))#\n",
    ),
    (WORKERS, "OneLoader(TwoLoader(d))#\n", None),
    (patch.set_arguments(places.UPLOAD, non_blocking=True), "m(x.to(gpu)).to(host)#\n", None),
    (patch.set_arguments(places.UPLOAD, non_blocking=True), "x.to(gpu), y.to(host)#\n", None),
    (patch.call_on_model("compile()"), "t = MyTrainer(Net())#\n", None),
    (patch.call_on_model("compile()"), "nets = [Net() for _ in range(2)]#\n", None),
    (patch.wrap_model_call("torch.no_grad()"), "import torch\ndef f():\n    yield m(x)#\n", None),
    (WORKERS, "build_it(d)#\n", None),
    (WORKERS, "DataLoader(d, **options)#\n", None),
    (
        WORKERS,
        "DataLoader(d, 4, False, None, None, 0)#\n",
        "DataLoader(d, 4, False, None, None, 8)#\n",
    ),
    (COLLECT, "for x in y:\n    f()\n    gc.collect()#\n", "for x in y:\n    f()\n"),
    (COLLECT, "if x:\n    gc.collect()#\n", "if x:\n    pass#\n"),
    (COLLECT, "freed = gc.collect()#\n", None),
    (
        FIXES["anomaly-detection"].write(Settings(), 0),
        "L.Trainer(detect_anomaly=True)#\n",
        "L.Trainer(detect_anomaly=False)#\n",
    ),
    (ANOMALY, "with detect_anomaly():#\n    a()\n\n    b()\n", "a()\n\nb()\n"),
    (
        patch.insert_before_loop("gc.freeze()"),
        "import os\ndef f():\n    for e in g:\n        for x in y:\n            m(x)#\n",
        "import gc\nimport os\ndef f():\n    gc.freeze()\n"
        "    for e in g:\n        for x in y:\n            m(x)#\n",
    ),
    (
        patch.wrap_model_call("torch.no_grad()"),
        "import torch\nout = m(#\n    x)\n",
        "import torch\nwith torch.no_grad():\n    out = m(#\n        x)\n",
    ),
    (patch.call_on_model("compile()"), "m = Net().cuda()#\n", "m = Net().cuda()#\nm.compile()\n"),
    (patch.call_on_model("compile()"), "train(Net())#\n", None),
    (
        patch.call_without_checkpoint(),
        "x = checkpoint(self.block, x, use_reentrant=False, k=1)#\n",
        "x = self.block(x, k=1)#\n",
    ),
]


def begin(text, command=()):
    Path("my job.py").write_bytes(text.encode())
    line = text[: text.index("#")].count("\n") + 1
    kinds = (
        kind for name, kind in vars(places).items() if name.isupper() and isinstance(kind, str)
    )
    return patch.Patch({kind: [("my job.py", line)] for kind in kinds}, "my job.py", command)


@pytest.mark.parametrize(("change", "before", "after"), EDITS)
def test_edit(change, before, after):
    edits = begin(before)
    assert edits.add(change) == bool(after)
    for tool in (["git", "apply"], ["patch", "-p1", "--binary"]) if after else ():
        Path("my job.py").write_bytes(before.encode())
        subprocess.run(tool, input=edits.render_diff(), capture_output=True, check=True)
        assert Path("my job.py").read_bytes() == after.encode()


@pytest.mark.parametrize("given", ["-j 0", "-j0", "--workers=0"])
def test_a_default_is_not_edited_where_the_command_overrides_it(given):
    assert not begin(OPTION.format(0), ["python", "my job.py", *given.split()]).add(WORKERS)


def test_one_id_joins_a_fixs_parts():
    modules = {path.stem.replace("_", "-") for path in Path(fixes.__file__).parent.glob("[!_]*.py")}
    assert set(FIXES) == set(choices.FIXES) == modules - {"base"}
