"""Feed the parsers damaged files, looking for anything but a result or a clear error.

    python scripts/fuzz.py SECONDS SAMPLE...
    python scripts/fuzz.py cells

Each sample is mutated for SECONDS. Inputs that crash, or take too long, are saved as fuzz-*.
`cells` runs every command on each file that the tests of wrong values make, one cell at a time.
"""

import gzip
import os
import random
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

import gpuprof
from gpuprof.capture.config.merging import merged
from gpuprof.errors import GpuprofError

TOKENS = [
    *(b'"', b"\\", b"\0", b"\xff", b"\n", b",", b";", b"{", b"}", b"[", b"]", b" ", b"-", b"."),
    *(b"null", b"1e999", b"-1", b"0", b"9" * 30, b"NaN", b"\\ud800", b'"ph":"B"', b'"ph":"C"'),
]
SLOW_S = 10


def mutated(data: bytes, chance: random.Random) -> bytes:
    for _ in range(chance.choice([1, 1, 2, 5, 20])):
        at, other = (chance.randrange(len(data) + 1) for _ in range(2))
        length = chance.choice([1, 1, 2, 8, 60])
        # A change of size would only ever spoil a database's pages, or a report's lengths.
        if data.startswith((b"SQLite", b"NVR\0")):
            data = data[:at] + chance.randbytes(length) + data[at + length :]
            continue
        insert = chance.choice([b"", chance.choice(TOKENS), data[other : other + length]])
        data = data[:at] + insert + data[at + chance.choice([0, length]) :]
    return data[: chance.randrange(len(data) + 1)] if chance.random() < 0.1 else data


def exercise(path: Path, *, is_config: bool) -> None:
    if is_config:
        merged([str(path)]).flags("nvprof")
        merged([str(path)]).unhonoured("ncu")
        return
    profile = gpuprof.load(path, cache=False)
    for form in ("table", "json"):
        profile.summary().render(form, width=80).encode()
    # A file may lack what one of these needs, as ncu's have no timeline.
    for question in (
        lambda: profile.timeline(path.with_name("timeline"), force=True),
        lambda: profile.analyze().render(full=True),
        lambda: [profile.roofline().render(form) for form in ("table", "json")],
        lambda: profile.diff(profile).render("json"),
    ):
        with suppress(GpuprofError):
            question()


def fuzz(sample: Path, seconds: float, path: Path) -> set[str]:
    original = sample.read_bytes()
    original = gzip.decompress(original) if sample.suffix == ".gz" else original
    chance, faults, runs = random.Random(sample.name), set[str](), 0
    deadline = time.monotonic() + seconds
    while (started := time.monotonic()) < deadline:
        path.write_bytes(mutated(original, chance))
        fault, runs = "", runs + 1
        try:
            exercise(path, is_config=sample.suffix in (".conf", ".cfg"))
        except GpuprofError:
            pass
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # Polars panics with one that is no Exception
            frames = [
                f for f in traceback.extract_tb(error.__traceback__) if "gpuprof" in f.filename
            ]
            fault = f"{type(error).__name__} at {frames[-1].filename}:{frames[-1].lineno}"
        fault = fault or ("slow" if time.monotonic() - started > SLOW_S else "")
        if fault and fault not in faults:
            faults.add(fault)
            saved = Path(f"fuzz-{len(faults)}-{sample.name.removesuffix('.gz')}")
            saved.write_bytes(path.read_bytes())
            print(f"  {saved}: {fault}", flush=True)
    print(f"{sample.name}: {runs} runs, {len(faults)} faults", flush=True)
    return faults


def sweep_cells(folder: Path) -> None:
    tests = [str(Path(__file__).with_name("test")), "tests/readers/test_values.py"]
    subprocess.run(tests, env=os.environ | {"GPUPROF_TESTS_KEEP": str(folder)}, check=True)
    for path in (paths := sorted(folder.iterdir())):
        with suppress(GpuprofError):
            exercise(path, is_config=False)
    print(f"{len(paths)} files, no faults")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1:] == ["cells"]:
            sweep_cells(Path(folder))
        found = [fuzz(Path(s), float(sys.argv[1]), Path(folder) / "input") for s in sys.argv[2:]]
    sys.exit(any(found))
