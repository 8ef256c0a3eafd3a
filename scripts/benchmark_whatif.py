"""How well `gpuprof whatif` predicts, for docs/whatif-accuracy.md.

    python scripts/benchmark_whatif.py [pairs] [replays] [waits] [live] [speed]

All but `live` need the corpus of real profiles in ../shared, and nsys. `live` trains on the CPU.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import gpuprof
from gpuprof import readers, units
from gpuprof.measure.pace import Pace
from gpuprof.replay.changes import Changes
from gpuprof.replay.graph import LONG_NS, Kind, find_usual_latencies, is_latency
from gpuprof.replay.replayer import Replayer
from gpuprof.replay.sample import take_samples
from gpuprof.system.tools import find_tool
from gpuprof.trace.arrays import np
from gpuprof.trace.index import Index
from gpuprof.trace.steps import add_steps

SHARED = Path(__file__).parents[2] / "shared"
CORPUS = SHARED / "corpus"
GPUPROF = [sys.executable, "-m", "gpuprof"]
SHORTER = 0.00477  # vadd-tiny's kernel, as a share of vadd-large's
# Before, after, the change between them, and the range to keep to.
PAIRS: list[tuple[str, str, dict[str, Any], str | None]] = [
    ("vit-workers0", "vit-workers8", {"workers": 8}, None),
    ("resnet50-workers0-a", "resnet50-workers4-a", {"workers": 4}, None),
    ("vit-workers8", "vit-dali", {"without": ["data", "copies"]}, None),
    ("vit-dali", "vit-dali-bf16", {"faster": {".": 6.1}}, None),
    ("vit-dali-bf16", "vit-dali", {"faster": {".": 0.164}}, None),
    ("mlp-eager", "mlp-graph", {"graphs": True}, None),
    ("vadd-tiny", "vadd-large", {"faster": {".": SHORTER}}, "Profile_Loop"),
    ("vadd-large", "vadd-tiny", {"faster": {".": round(1 / SHORTER, 1)}}, "Profile_Loop"),
    ("cnn-train-emit-nvtx", "cnn-workers2", {"workers": 2}, None),
]
CHANGES_TO_DDP: list[dict[str, Any]] = [
    *({"faster": {".": factor}} for factor in (0.5, 2, 4, 10)),
    *({"faster": {"nccl": factor}} for factor in (0.2, 2)),
    *({"faster": {"^(?!nccl)": factor}} for factor in (2, 3)),
    *({"without": part} for part in ("communication", "copies", "syncs")),
    {"graphs": True},
]
TRAIN = """
import os, sys, time, torch
workers, loading_ms, late_ms = map(int, sys.argv[1:])
torch.set_num_threads(1)

class Batches(torch.utils.data.Dataset):
    batch = torch.randn(64, 256)
    def __len__(self): return 40
    def __getitem__(self, index):
        time.sleep(loading_ms / 1000)
        return self.batch

class Pause(torch.nn.Module):  # most of a step, so that a busy machine changes it little
    def forward(self, values):
        time.sleep(0.06)
        return values

model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(6)), Pause())
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
for batch in torch.utils.data.DataLoader(Batches(), batch_size=None, num_workers=workers):
    optimizer.zero_grad()
    loss = model(batch).square().mean()
    if os.environ.get("RANK") == "1":
        time.sleep(late_ms / 1000)
    loss.backward()
    optimizer.step()
"""
Row = tuple[str, ...]
ERRORS = ("Change", "Kind", "Before", "After", "Predicted", "Error")


def find(name: str) -> Path:
    return next(CORPUS.glob(f"*/{name}.*"))


def compare(answer: gpuprof.Prediction, after_ns: float) -> Row:
    times = map(units.duration, (answer.baseline_ns, after_ns, answer.predicted_ns))
    change = answer.change.replace("|", "\\|")
    return f"`{change}`", answer.kind, *times, f"{answer.predicted_ns / after_ns - 1:+.1%}"


def predict_pairs() -> Iterator[Row]:
    yield "From", "To", *ERRORS
    errors = []
    for before, after, changes, within in PAIRS:
        answer = gpuprof.load(find(before)).select(range=within).whatif(**changes)
        real = gpuprof.load(find(after)).select(range=within).whatif(**changes).baseline_ns
        errors += [abs(answer.predicted_ns / real - 1)] * (answer.kind == "estimate")
        yield before, after, *compare(answer, real)
    yield "Median of the estimates", *[""] * 6, f"{statistics.median(errors):.1%}"


def replay_corpus() -> Iterator[Row]:
    """An unchanged replay is exact by construction. One with every latency at its median is not."""
    exact, errors = 0, []
    for path in sorted(CORPUS.glob("*/*")):
        with suppress(gpuprof.GpuprofError):
            answer = gpuprof.load(path).whatif()
            index = add_steps(Index(readers.read(path, cache=True)))
            job = Replayer(take_samples(index, index.steady_steps, 1 << 30), Pace([]))
            adds_up = sum(part.ns for part in answer.critical_path) == answer.baseline_ns
            exact += adds_up and not job.replay(Changes()).replay.moved.any()
            errors.append(abs(replay_with_medians(job) / max(job.baseline_ns, 1) - 1))
    yield "Traces", "Exact, and adding up", "Within 2% with median latencies", "Worst"
    close = sum(error <= 0.02 for error in errors)
    yield str(len(errors)), str(exact), str(close), f"{max(errors):.1%}"


def replay_with_medians(job: Replayer) -> int:
    edges = job.ranks.edges[np.arange(job.ranks.first_edges[-1])]
    held_up = edges[edges.slack == 0]
    usual = find_usual_latencies(held_up.kind, held_up.delay)[edges.kind]
    is_usual = is_latency(edges.kind) & (edges.kind != Kind.STAGING)
    is_usual &= (edges.delay >= 0) & (edges.delay <= LONG_NS)
    return job.replay(Changes(), np.where(is_usual, usual, edges.delay)).predicted_ns


def infer_waits() -> Iterator[Row]:
    yield "Change", "With recorded waits", "With inferred waits", "Difference"
    trace = readers.read(find("unet-ddp"), cache=True)
    profiles = [gpuprof.Profile([t]) for t in (trace, replace(trace, waits=trace.waits.clear()))]
    for changes in CHANGES_TO_DDP:
        recorded, inferred = (profile.whatif(**changes) for profile in profiles)
        change, _, _, *figures = compare(inferred, recorded.predicted_ns)
        yield change, *figures


def train(folder: str, *, workers: int = 0, loading: int = 0, late: int | None = None) -> Any:
    """`loading` and `late` are milliseconds. With `late`, there are two ranks."""
    place = Path(tempfile.mkdtemp(dir=folder))
    (place / "train.py").write_text(TRAIN)
    launcher = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    script = ["train.py", *map(str, (workers, loading, late or 0))]
    command = [sys.executable, *(() if late is None else launcher), *script]
    options = ["--backend", "torch", "--warmup", "12", "--steps", "25", "-o", "out/run"]
    (place / "out").mkdir()
    run = [*GPUPROF, "run", *options, "--", *command]
    subprocess.run(run, cwd=place, check=True, capture_output=True)
    return gpuprof.load(place / "out")


def predict_live() -> Iterator[Row]:
    yield "Fault", *ERRORS
    with tempfile.TemporaryDirectory() as folder:
        slow = train(folder, loading=200)
        fixes: list[tuple[dict[str, Any], dict[str, Any]]] = [
            ({"workers": 2}, {"workers": 2, "loading": 200}),
            ({"workers": 8}, {"workers": 8, "loading": 200}),
            ({"without": "data"}, {}),
        ]
        for changes, fixed in fixes:
            after = train(folder, **fixed).whatif().baseline_ns
            yield "A batch takes 200 ms to load", *compare(slow.whatif(**changes), after)
        late, after = train(folder, late=100), train(folder, late=0).whatif().baseline_ns
        yield (
            "One of two gloo ranks is 100 ms late",
            *compare(late.whatif(without="stragglers"), after),
        )


def time_commands() -> Iterator[Row]:
    yield "Command, on 1 million kernels and copies", "Best of 3"
    with tempfile.TemporaryDirectory() as folder:
        export, tiled = Path(folder, "one.sqlite"), Path(folder, "x100.sqlite")
        nsys = [str(find_tool("nsys")), "export", "-t", "sqlite", "-o", str(export)]
        subprocess.run([*nsys, find("cnn-train-emit-nvtx")], check=True, capture_output=True)
        subprocess.run([SHARED / "tools/tile-trace", export, "100", tiled], check=True)
        for command in ("analyze", "whatif"):
            seconds = []
            for _ in range(3):
                started = time.perf_counter()
                subprocess.run([*GPUPROF, command, str(tiled)], check=True, capture_output=True)
                seconds.append(time.perf_counter() - started)
            yield f"`gpuprof {command}`", f"{min(seconds):.2f} s"


TABLES: dict[str, Callable[[], Iterator[Row]]] = {
    "pairs": predict_pairs,
    "replays": replay_corpus,
    "waits": infer_waits,
    "live": predict_live,
    "speed": time_commands,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"of {', '.join(TABLES)}")
    for name in parser.parse_args().tables or TABLES:
        if name not in TABLES:
            parser.error(f"there is no table {name!r}")
        for number, row in enumerate(TABLES[name]()):
            print(f"| {' | '.join(row)} |", flush=True)
            if not number:
                print("|---" * len(row) + "|")
        print()


if __name__ == "__main__":
    main()
