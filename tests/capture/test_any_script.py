import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support import NSYS_FIRST, TORCH_FIRST, executable, files, spawn, tables
from user_scripts import HEAD, inference, script, training

WINDOW = ["--warmup", "2", "--steps", "3", "-o", "out/p"]


@pytest.fixture(autouse=True)
def _out_folder(_own_folder):
    Path("out").mkdir()


def profile(command, *flags, backend="torch", **options):
    return spawn("run", *WINDOW, "--backend", backend, *flags, "--", *command, **options)


def calls(table):
    return {name: row["calls"] for name, row in tables("out")[table].items()}


def bare(command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.fixture(scope="session")
def other_python(tmp_path_factory):
    """An environment with torch and nvtx, and without gpuprof."""
    folder = tmp_path_factory.mktemp("other")
    venv.create(folder)
    (packages,) = folder.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "gpuprof" not in entry.name and "polars" not in entry.name:
            (packages / entry.name).symlink_to(entry)
    assert bare([folder / "bin/python", "-c", "import gpuprof"]).returncode == 1
    return folder / "bin/python"


def test_training_is_captured_and_unharmed(backend, other_python):
    after = "torch.save(model, 'm.pt'); print(input(), file=sys.stderr); sys.exit(7)"
    command = [other_python, training(after=after, workers=2)[1]]
    alone = bare(command, input="typed\n")
    result = profile(command, backend=backend, input="typed\n", status=7)
    assert alone.stdout.startswith("result")
    assert result.stdout.startswith(alone.stdout)
    assert "typed\n" in result.stderr
    assert b"gpuprof" not in Path("m.pt").read_bytes()
    ranges = calls("ranges")
    assert [ranges[n] for n in ("ProfilerStep", "data", "forward", "backward", "optimizer")] == [
        3
    ] * 5
    names = ["Net", "body", "body.0", "body.1", "body.2", "head", "CrossEntropyLoss"]
    assert calls("modules") == dict.fromkeys(names, 3)
    assert not any("pid" in name for name in files("out"))


@TORCH_FIRST
def test_inference_steps_are_calls_of_the_model_not_of_its_transforms(backend, other_python):
    result = profile([other_python, inference()[1]], backend=backend)
    assert (calls("ranges")["ProfilerStep"], calls("modules")["head"]) == (3, 3)
    assert "calls of Net" in result.stderr


def test_a_shell_wrapper_python_m_and_the_users_sitecustomize(monkeypatch):
    training()
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("import sys; sys.customized = True")
    monkeypatch.setenv("PYTHONPATH", "site")
    check = f"{sys.executable} -c 'import sys; print(sys.customized)'"
    wrapper = executable("go.sh", f"#!/bin/sh\n{check}\n{sys.executable} -m train\n")
    assert profile([wrapper]).stdout.startswith("True\nresult")
    assert calls("ranges")["ProfilerStep"] == 3


@NSYS_FIRST
def test_every_rank_is_whole_even_when_one_is_slower_and_they_never_sync(backend, no_gpu):
    training(inside="time.sleep(1.2 * int(os.environ['RANK']))")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
    profile([*torchrun, "--nproc-per-node", "2", "train.py"], backend=backend)
    for source in ("out", "out/p.timeline.json"):
        ranges = tables(source, "--strict")["ranges"]
        assert (ranges["ProfilerStep"]["calls"], ranges["optimizer"]["calls"]) == (6, 6)
    assert ("p.rank1.json" in files("out")) == (backend == "torch")


def test_two_optimizers_that_take_turns_make_one_step():
    profile(training(before="other = torch.optim.SGD([torch.ones(1)], 1)", inside="other.step()"))
    assert [calls("ranges")[name] for name in ("ProfilerStep", "backward", "optimizer")] == [
        3,
        3,
        6,
    ]


def test_torch_compile_sees_the_same_graphs():
    command = training(
        before="model = torch.compile(net, backend='eager', fullgraph=True)",
        after="print(dict(torch._dynamo.utils.counters['stats']))",
    )
    alone = bare(command).stdout
    assert "'unique_graphs': 1" in alone
    assert profile(command).stdout.startswith(alone)
    assert calls("modules")["Net (compiled)"] == 3


def test_stop_after_ends_the_script_cleanly_and_options_record_more():
    command = training(
        before="import atexit; atexit.register(print, 'tidied'); data += data + data"
    )
    result = profile(command, "--stop-after", "--shapes", "--stacks", "--memory")
    assert result.stdout.startswith("tidied\n")
    drawn = Path("out/p.timeline.json").read_text()
    assert all(sign in drawn for sign in ("Input Dims", "python_function", " memory "))
    assert len(calls("modules")) == 7  # the stack tracer's own module rows do not double them


@TORCH_FIRST
def test_a_script_that_ends_before_the_window_gives_step_times(backend):
    result = profile(training(), "--warmup", 20, backend=backend)
    assert "ended after 8 steps, before the capture window opened" in result.stderr
    assert calls("ranges")["ProfilerStep"] == 8


def test_a_script_that_ends_inside_the_window_counts_only_whole_steps():
    assert "2 of the 3 steps" in profile(training(), "--warmup", 6).stderr
    assert calls("ranges")["ProfilerStep"] == 2


def test_a_script_without_steps_is_explained_and_whole_captures_it():
    command = script("import torch; torch.ones(2, 2) @ torch.ones(2, 2)")
    assert "showed no steps" in profile(command).stderr
    profile(command, "--whole", "--force")
    assert calls("ops")["aten::mm"] == 1


def test_spawned_loader_workers_start_no_capture():
    main = """
if __name__ == "__main__":
    torch.multiprocessing.set_start_method("spawn")
    for x, _ in torch.utils.data.DataLoader(data, 16, num_workers=1):
        model(x)
"""
    profile(script(HEAD + main), "--whole")
    assert files("out") == ["p.conf", "p.json", "p.run.json", "p.timeline.json"]
    assert calls("modules")["Net"] == 2


@pytest.mark.parametrize("step", [1, 3])
def test_a_scripts_own_profiler_gets_its_way_and_an_explanation(step):
    own = "p = torch.profiler.profile(); p.start(); x + 1; p.stop(); print(len(p.events()) > 0)"
    result = profile(training(inside=f"if index == {step}: {own}"))
    assert result.stdout.startswith("True\nresult")
    assert "a torch profiler of its own" in result.stderr


def test_a_command_without_torch_runs_under_nsys_from_its_start(nsys):
    code = "import nvtx; nvtx.push_range('mine'); nvtx.pop_range()"
    spawn("run", "-o", "out/p.nsys-rep", "--", sys.executable, "-c", code)
    assert calls("ranges") == {"mine": 1}


def test_a_cpu_build_without_nvtx_gets_the_fix(nsys, no_gpu):
    if bare([sys.executable, "-c", "import torch; assert not torch.version.cuda"]).returncode:
        pytest.skip("this torch has NVTX of its own")
    result = profile(training(before="sys.modules['nvtx'] = None"), backend="nsys", status=1)
    assert result.stdout.startswith("result")
    assert "pip install nvtx" in result.stderr
    assert files("out") == []


IN_THREADS = """
import threading
for x, _ in data:
    thread = threading.Thread(target=model, args=(x,))
    thread.start(), thread.join()
"""
IN_BACKWARD = """
optimizers = {p: torch.optim.SGD([p], lr=0.1) for p in net.parameters()}
for p in optimizers:
    p.register_post_accumulate_grad_hook(lambda p: optimizers[p].step())
for x, _ in data:
    model(x).sum().backward()
"""
EVALUATION_FIRST = """
for x, _ in data:
    model(x)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for x, _ in data:
    model.forward(x).sum().backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("body", "phase"),
    [(IN_THREADS, "forward"), (IN_BACKWARD, "backward"), (EVALUATION_FIRST, "backward")],
)
def test_steps_in_unusual_places(body, phase):
    profile(script(HEAD + body))
    assert (calls("ranges")["ProfilerStep"], calls("ranges")[phase], calls("modules")["head"]) == (
        3,
        3,
        3,
    )


def test_a_model_entered_by_a_method_keeps_its_names_though_its_folder_is_emptied():
    clean = "import shutil; shutil.rmtree('out'); os.mkdir('out'); model = net.forward"
    profile(training(before=clean))
    assert calls("modules").keys() >= {"body.0", "head"}


@pytest.mark.sweep
def test_a_rank_that_others_are_blocked_on_does_not_wait_for_them(nsys, no_gpu):
    alone = """
import datetime
torch.distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=25))
for x, _ in data if os.environ["RANK"] == "0" else []:
    model(x)
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""
    script(HEAD + alone)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    profile([*torchrun, "train.py"], backend="nsys")
    assert calls("ranges")["ProfilerStep"] == 3


ODD_MODELS = """
import gc, weakref

class Listing(Net):
    def parameters(self):
        return list(super().parameters())

class Shadowing(nn.Module):
    def __init__(self):
        super().__init__()
        self.modules = [nn.Linear(8, 8)]
        self.net = nn.Sequential(*self.modules)

    def predict(self, x):
        return self.net(x)

class Replicating(nn.DataParallel):
    def forward(self, x):
        return self.module._replicate_for_data_parallel()(x)

def main(models):
    batch = torch.ones(8)
    seen = weakref.ref(batch)
    for _ in range(6):
        for model in models:
            model(batch)
    del batch
    gc.collect()
    print("freed" if seen() is None else "kept")

def holds_its_variables(first=1):
    variables = locals()
    Net()(torch.ones(8))
    print(variables["first"])

layer = Replicating(nn.Sequential(nn.Linear(8, 8)))
main([torch.jit.script(nn.LayerNorm(8)), Listing(), Shadowing().predict, layer])
holds_its_variables()
"""


def test_unusual_models_run_unharmed_and_keep_their_names():
    result = profile(script(HEAD + ODD_MODELS))
    assert result.stdout.startswith("freed\n1\n")
    modules = calls("modules")
    assert [modules[name] for name in ("LayerNorm", "Listing", "net.0", "Sequential")] == [3] * 4
    assert not [name for name in modules if "#" in name]


def test_a_second_script_that_nsys_missed_is_not_claimed(nsys):
    lines = [" ".join(command) for command in (inference(), training())]
    result = profile([executable("go.sh", "\n".join(["#!/bin/sh", *lines]))], backend="nsys")
    assert "nsys captures only once" in result.stderr
    assert "Captured 3 steps, ended by calls of Net" in result.stderr


FORKED = """
import multiprocessing

def train():
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for x, _ in data:
        model(x).sum().backward()
        optimizer.step()

workers = [multiprocessing.get_context("fork").Process(target=train) for _ in range(2)]
[worker.start() for worker in workers]
[worker.join() for worker in workers]
"""


def test_forked_workers_are_captured_or_the_fork_is_named(nsys):
    command = script(HEAD + FORKED)
    said = profile(command, backend="nsys", status=1).stderr
    assert "forked without exec" in said
    assert "--backend torch" in said
    profile(command)
    assert calls("ranges")["ProfilerStep"] == 6


@pytest.mark.sweep
def test_spawned_workers_without_ranks_are_each_whole_under_nsys(nsys):
    text = """
def train(pause, together):
    model(data[0][0])
    together.wait()
    for x, _ in data:
        model(x), time.sleep(pause)

if __name__ == "__main__":
    spawning = torch.multiprocessing.get_context("spawn")
    together = spawning.Barrier(2)
    workers = [spawning.Process(target=train, args=(pause, together)) for pause in (0, 0.1)]
    [worker.start() for worker in workers]
    [worker.join() for worker in workers]
"""
    profile(script(HEAD + text), backend="nsys")
    assert calls("ranges")["ProfilerStep"] == 6


@pytest.mark.parametrize("compiled", [False, True])
@TORCH_FIRST
def test_the_oldest_python_and_torch(backend, oldest_python, compiled):
    before = "model = torch.compile(net, backend='eager')" if compiled else ""
    command = [oldest_python, training(before=before, workers=1)[1]]
    assert profile(command, backend=backend).stdout.startswith(bare(command).stdout or "a result")
    ranges = calls("ranges")
    assert {ranges[name] for name in ("ProfilerStep", "data", "forward", "optimizer")} == {3}
    assert calls("modules")["Net (compiled)" if compiled else "body.0"] == 3
    versions = json.loads(Path("out/p.run.json").read_text())["versions"]
    assert (versions["python"][:4], versions["torch"][:4]) == ("3.9.", "2.1.")
