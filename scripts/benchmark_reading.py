"""Time gpuprof against other readers of large profiles, as whole processes with an empty cache.

    python scripts/benchmark_reading.py FOLDER [--repeats N] [--hta PYTHON] [--baseline DIR]
        [CASE...]

Inputs are built in FOLDER from the real profiles in ../shared, and kept: about 8 GB for all cases.
--hta names a Python that has HolisticTraceAnalysis, and --baseline a checkout of another gpuprof.
The script fails if any answers disagree.
"""

import argparse
import compileall
import csv
import gzip
import io
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from gpuprof.system.tools import find_tool

SHARED = Path(__file__).resolve().parents[2] / "shared"
NSYS, NVPROF = "nsys/cnn-train-emit-nvtx.nsys-rep", "nvprof/v16-nccl-4gpu.nvvp"
PYPROF, JSON = "nvprof/v12-pytorch-pyprof-lm.sql", "pytorch/cnn-train-ns.json.gz"
RANK, SMALL_RANK = "pytorch/ddp-rank0.json.gz", "pytorch/alexnet.json.gz"
HTA_SCRIPT = """
import sys
from hta.trace_analysis import TraceAnalysis
trace = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True)
trace.get_gpu_kernel_breakdown(visualize=False)
print(trace.get_temporal_breakdown(visualize=False)["kernel_time(us)"][0])
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.1f} of CPU), {self.peak_mb:,.0f} MB"


Result = tuple[str, Timing, str, Timing | None]  # what ran, and what it is compared with


@dataclass(frozen=True)
class Bench:
    folder: Path
    repeats: int
    hta: str | None
    baseline: Path | None

    def beside_baseline(self, label: str, command: Sequence[object]) -> Result:
        other = ["env", f"PYTHONPATH={self.baseline}/cli", *command]
        ours, *theirs = self.timed(command, *([other] if self.baseline else []))
        return label, ours, "the baseline", next(iter(theirs), None)

    def ranks(self, name: str, count: int) -> Path:
        folder = self.folder / f"{Path(name).name.split('.')[0]}-ranks-{count}"
        trace = read_json(name)
        folder.mkdir(parents=True, exist_ok=True)
        for rank in range(count):
            if not (path := folder / f"rank{rank}.json").exists():
                path.write_text(json.dumps(trace | {"distributedInfo": {"rank": rank}}))
        return folder

    def devices(self, count: int) -> Path:
        """One process, with a thread for each GPU."""
        path, trace = self.folder / f"devices-{count}.json", read_json(RANK)

        def move_to(device: int) -> Iterator[object]:
            for event in trace["traceEvents"]:
                args = dict(event.get("args", {}))
                if "correlation" in args:
                    args["correlation"] += device << 32
                if "device" in args:
                    yield event | {"pid": device, "args": args | {"device": device}}
                elif event["ph"] == "X" and isinstance(event["tid"], int):
                    yield event | {"tid": event["tid"] + (device << 32), "args": args}

        with path.open("w") as file:  # in pieces, since a child inherits this process's peak memory
            for device in range(count):
                file.write(("," if device else "[") + json.dumps(list(move_to(device)))[1:-1])
            file.write("]")
        return path

    def named(self, count: int) -> Path:
        """The same 100,000 launches, under so many kernel names."""
        path, real = self.folder / f"names-{count}.json", read_json(JSON)["traceEvents"]
        stems = sorted({event["name"] for event in real if event.get("cat") == "kernel"})

        def launch(n: int) -> list[dict[str, object]]:
            name = re.sub(r"(?=[<(]|$)", f"_{n % count}", stems[n % count % len(stems)], count=1)
            both = {"ph": "X", "pid": 1, "args": {"correlation": n + 1, "device": 0}}
            return [
                both | {"cat": "cpu_op", "name": "aten::op", "tid": 1, "ts": 20 * n, "dur": 8},
                both
                | {
                    "cat": "cuda_runtime",
                    "name": "cudaLaunchKernel",
                    "tid": 1,
                    "ts": 20 * n + 1,
                    "dur": 4,
                },
                both | {"cat": "kernel", "name": name, "tid": 7, "ts": 20 * n + 9, "dur": 12},
            ]

        with path.open("w") as file:
            file.writelines(
                ("," if n else "[") + json.dumps(launch(n))[1:-1] for n in range(100_000)
            )
            file.write("]")
        return path

    def tiled(self, name: str, copies: int) -> Path:
        source = SHARED / "corpus" / name
        path = self.folder / f"{source.name.split('.')[0]}-x{copies}"
        path /= "trace.json" if name == JSON else "trace.sqlite"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            if name == NSYS:
                export = self.folder / "export.sqlite"
                flags = ["-t", "sqlite", "-f", "true", "-o", export]
                run([require_tool("nsys"), "export", *flags, source])
                source = export
            run([sys.executable, SHARED / "tools/tile-trace", source, copies, f"{path}.part"])
            Path(f"{path}.part").rename(path)
        return path

    def timed(self, *commands: Sequence[object], warm: bool = False) -> list[Timing]:
        """Each command's median time and greatest memory. They take turns, to share any noise."""
        rounds = []
        for _ in range(self.repeats):
            with tempfile.TemporaryDirectory() as cache:
                os.environ["GPUPROF_CACHE_DIR"] = cache
                if warm:
                    run(commands[0])
                rounds.append([run(command) for command in commands])
        return [
            Timing(
                statistics.median(t.seconds for t in own),
                statistics.median(t.cpu_seconds for t in own),
                max(t.peak_mb for t in own),
                own[0].output,
            )
            for own in zip(*rounds, strict=True)
        ]


def read_json(name: str) -> Any:
    return json.loads(gzip.decompress((SHARED / "corpus" / name).read_bytes()))


def require_tool(name: str) -> Path:
    return find_tool(name) or sys.exit(f"This benchmark needs {name}.")


def run(command: Sequence[object]) -> Timing:
    """Memory is the peak of the largest process or, sampled, of them all together."""
    with tempfile.TemporaryFile("w+") as output:
        started, together, ended = time.perf_counter(), [0], threading.Event()
        child = subprocess.Popen([*map(str, command)], stdout=output, stderr=output)

        def sample() -> None:
            while not ended.wait(0.5):
                with suppress(psutil.Error):
                    family = psutil.Process().children(recursive=True)
                    together.append(sum(member.memory_info().rss for member in family))

        threading.Thread(target=sample).start()
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        ended.set()
        output.seek(0)
        text = output.read()
    if child.returncode:
        sys.exit(f"{command} failed:\n{text[-2000:]}")
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Timing(seconds, cpu_seconds, max(usage.ru_maxrss * 1024, *together) / 1e6, text)


def gpuprof(*arguments: object) -> list[object]:
    form = [] if arguments[0] in ("timeline", "report") else ["--format", "json"]
    return [Path(sys.executable).with_name("gpuprof"), *arguments, *form]


def nsys_stats(reports: str, path: Path) -> list[object]:
    return [require_tool("nsys"), "stats", "-q", "-f", "csv", "-r", reports, path]


def parsed(timing: Timing) -> Any:
    return json.loads(timing.output[timing.output.index('{\n "schema"') :])


def total(timing: Timing, *tables: str) -> int:
    return sum(row["total_ns"] for table in tables for row in parsed(timing)["tables"][table])


def expected(name: str) -> Any:
    return json.loads((SHARED / "corpus/expected.json").read_text())[name]


def expected_total(name: str) -> int:
    return sum(expected(name)[group]["total_ns"] for group in ("kernel", "memory", "api"))


def rows(timing: Timing) -> list[list[str]]:
    return [row for row in csv.reader(io.StringIO(timing.output)) if len(row) > 4]


def agree(ours: object, theirs: object) -> None:
    if ours != theirs:
        sys.exit(f"The answers differ: {ours} against {theirs}.")


def tables(bench: Bench) -> Iterator[Result]:
    path = bench.tiled(NSYS, 100)
    summary = gpuprof("summary", path, "--table", "gpu", "--table", "api")
    ours, theirs = bench.timed(summary, nsys_stats("cuda_gpu_sum,cuda_api_sum", path))
    agree(total(ours, "gpu", "api"), sum(int(r[1]) for r in rows(theirs) if r[1].isdecimal()))
    yield "nsys x100: `summary --table gpu --table api`", ours, "`nsys stats`", theirs


def ranges(bench: Bench) -> Iterator[Result]:
    path = bench.tiled(NSYS, 100)
    summary = gpuprof("summary", path, "--table", "ranges")
    ours, theirs = bench.timed(summary, nsys_stats("nvtx_gpu_proj_sum", path))
    found = {row["name"]: row["gpu_calls"] for row in parsed(ours)["tables"]["ranges"]}
    projected = {row[0].lstrip(":"): row[10] for row in rows(theirs)}
    for name in ("Forward pass", "Copy to device", "Test"):  # whose launches share their thread
        agree(found[name], int(projected[name]))
    yield "nsys x100: `summary --table ranges`", ours, "`nsys stats`", theirs


def nvprof(bench: Bench) -> Iterator[Result]:
    path = bench.tiled(NVPROF, 400)
    peer = [require_tool("nvprof"), "-i", path, "--csv", "-u", "ns"]
    ours, theirs = bench.timed(gpuprof("summary", path), peer)
    printed = [row for row in rows(theirs) if row[0] in ("GPU activities", "API calls")]
    agree(total(ours, "gpu", "api"), sum(round(float(row[2])) for row in printed))
    yield "nvprof x400: `summary`", ours, "`nvprof -i`", theirs


def timeline(bench: Bench) -> Iterator[Result]:
    path, output = bench.tiled(PYPROF, 100), bench.folder / "timeline.json"
    (ours,) = bench.timed(gpuprof("timeline", "--profile_path", path, "-o", output, "--force"))
    agree(total(run(gpuprof("summary", output)), "gpu", "api"), 100 * expected_total(PYPROF))
    yield "nvprof x100: `timeline`", ours, "", None


def analyze(bench: Bench) -> Iterator[Result]:
    path = bench.tiled(JSON, 20)
    peers = [[bench.hta, "-c", HTA_SCRIPT, path.parent]] if bench.hta else []
    ours, *theirs = bench.timed(gpuprof("analyze", path), *peers)
    (device,) = parsed(ours)["devices"]
    agree(device["busy_ns"], 20 * expected(JSON)["devices"][0]["busy_ns"])
    for peer in theirs:  # it rounds to microseconds, so only its span can agree
        agree(round(device["span_ns"] / 1e6), round(float(peer.output.split()[-1]) / 1e3))
    yield "JSON x20: `analyze`", ours, "HolisticTraceAnalysis", next(iter(theirs), None)


def cached(bench: Bench) -> Iterator[Result]:
    summary = gpuprof("summary", bench.tiled(JSON, 20))
    (cold,), (warm,) = bench.timed(summary), bench.timed(summary, warm=True)
    agree(parsed(warm), parsed(cold))
    yield "JSON x20: a second `summary`", warm, "the first", cold


def larger(bench: Bench) -> Iterator[Result]:
    for label, name, copies in (("nsys", NSYS, 100), ("JSON", JSON, 20)):
        commands = (gpuprof("summary", bench.tiled(name, n)) for n in (10 * copies, copies))
        large, small = bench.timed(*commands)
        agree(total(large, "gpu", "api"), 10 * copies * expected_total(name))
        yield f"{label} x{10 * copies}: `summary`", large, f"x{copies}", small


def ranks(bench: Bench) -> Iterator[Result]:
    for command in ("summary", "analyze"):
        many, few = bench.timed(*(gpuprof(command, bench.ranks(RANK, n)) for n in (256, 32)))
        if command == "summary":
            agree(total(many, "gpu", "api"), 256 * expected_total(RANK))
        else:
            agree([device["rank"] for device in parsed(many)["devices"]], list(range(256)))
        yield f"256 ranks: `{command}`", many, "32 ranks", few


def devices(bench: Bench) -> Iterator[Result]:
    many, few = bench.timed(*(gpuprof("analyze", bench.devices(n)) for n in (160, 16)))
    busy = [device["busy_ns"] for device in parsed(many)["devices"]]
    agree(busy, [expected(RANK)["devices"][0]["busy_ns"]] * 160)
    yield "160 devices: `analyze`", many, "16 devices", few


def questions(bench: Bench) -> Iterator[Result]:
    path, output = bench.tiled(NSYS, 100), bench.folder / "timeline.json"
    one_step = gpuprof("timeline", "--profile_path", path, "--step", 50, "-o", output, "--force")
    yield bench.beside_baseline("nsys x100: `analyze`", gpuprof("analyze", path))
    yield bench.beside_baseline("nsys x100: `timeline --step 50`", one_step)
    yield bench.beside_baseline("nsys x100: `diff` with itself", gpuprof("diff", path, path))


def small_ranks(bench: Bench) -> Iterator[Result]:
    command = gpuprof("analyze", bench.ranks(SMALL_RANK, 1000))
    yield bench.beside_baseline("1,000 small ranks: `analyze`", command)
    page = "-o", bench.folder / "report.html", "--force"
    yield bench.beside_baseline(
        "300 small ranks: `report`", gpuprof("report", bench.ranks(SMALL_RANK, 300), *page)
    )


def names(bench: Bench) -> Iterator[Result]:
    few, many = bench.timed(*(gpuprof("analyze", bench.named(n)) for n in (10, 50_000)))
    agree(*(parsed(own)["devices"][0]["busy_ns"] for own in (few, many)))
    yield "10 kernel names: `analyze`", few, "50,000 names", many


def largest(bench: Bench) -> Iterator[Result]:
    large, small = bench.timed(*(gpuprof("analyze", bench.tiled(NSYS, n)) for n in (1000, 100)))
    agree(*(parsed(own)["devices"][0]["busy_ns"] * n for own, n in ((large, 1), (small, 10))))
    yield "nsys x1000: `analyze`", large, "x100", small


CASES: dict[str, Callable[[Bench], Iterator[Result]]] = {
    case.__name__: case
    for case in (
        *(tables, ranges, nvprof, timeline, analyze, cached, questions),
        *(larger, largest, ranks, small_ranks, devices, names),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--hta", type=shutil.which)
    parser.add_argument("--baseline", type=Path)
    options = parser.parse_intermixed_args()
    for checkout in filter(None, [Path(__file__).parents[1], options.baseline]):
        compileall.compile_dir(checkout / "cli", quiet=1)  # as installing it would
    options.folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(options.folder, options.repeats, options.hta, options.baseline)
    print("| Input and command | gpuprof | Compared with | Its figures | Its time over gpuprof's |")
    print("|---|---|---|---|---|")
    for case in options.cases or CASES:
        for label, ours, peer, theirs in CASES[case](bench):
            ratio = f"{theirs.seconds / ours.seconds:.3g}" if theirs else ""
            print(
                f"| {label} | {ours} | {peer if theirs else ''} | {theirs or ''} | {ratio} |",
                flush=True,
            )
