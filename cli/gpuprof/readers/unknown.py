"""Saying what a file is, when it is nothing that gpuprof reads."""

import re
import shlex

from gpuprof.readers import limits, snapshot
from gpuprof.readers.logs import nsys_stats, nvprof
from gpuprof.readers.source import BadProfileError, ForeignFormatError, NotAProfileError, Source
from gpuprof.system import nsys
from gpuprof.system.tools import find_tool

_GIVE_A_PROFILE = (
    "Give a file from nsys, nvprof, ncu, rocprofv3, PyTorch, JAX, TensorFlow or Paddle, or a "
    "Chrome trace."
)

# Patterns for a file's first bytes.
_DAMAGED = {
    rb"version https://git-lfs": "is a Git LFS pointer, not the profile. Run `git lfs pull`."
}
_FOREIGN = {
    rb"\x00\x04\x00\x00": "is in the binary format that nvprof wrote before it used SQLite. Print "
    "it with the nvprof that recorded it (`nvprof -i FILE --print-gpu-trace --csv --log-file "
    "LOG`) and give gpuprof the log, or profile again.",
}
_PERFETTO = (
    "is a Perfetto protobuf trace, which gpuprof does not read. Perfetto's `traceconv json FILE "
    "OUT.json` makes one that it does, though GPU work in it counts as ranges."
)


def refusal(source: Source) -> BadProfileError:
    head, text = source.head, source.head_text.strip()
    if not head and source.notices and source.compressed:
        cut = f"is a damaged {source.compressed.name} file, cut short. Copy it again."
        return BadProfileError(source, cut)
    if not text and len(head) < 1 << 20:
        return BadProfileError(
            source,
            "is empty. The profiler was probably killed before it wrote anything, or the copy "
            "failed: profile or copy it again.",
        )
    for problems, error in ((_DAMAGED, BadProfileError), (_FOREIGN, ForeignFormatError)):
        for pattern, problem in problems.items():
            if re.match(pattern, head[:4096], re.DOTALL):
                return error(source, problem)
    if b"Nsight Systems Stream" in head[:64] or source.path.suffix == ".qdstrm":
        return BadProfileError(source, _explain_stream(source))
    if _is_perfetto(head):
        return ForeignFormatError(source, _PERFETTO)
    if re.match(r"\0?([ -~]\0){16}", text):
        problem = "seems to be UTF-16 without a byte-order mark. Save it as UTF-8."
        return BadProfileError(source, problem)
    return NotAProfileError(source, _explain_text(source, text))


def _explain_text(source: Source, text: str) -> str:
    if source.compressed and re.match(rb"\x1f\x8b|\xfd7zXZ|\x28\xb5\x2f\xfd", source.head):
        return "is compressed twice. Unpack it once."
    if snapshot.is_pickle(source.head):
        return "is a pickle, but no memory snapshot of PyTorch's. Nothing in it was run."
    if "Profiling Report" in text and "Event Summary" in text:
        return "is the table that Paddle prints. Give the file at its `profile_path` instead."
    if re.search(r"(Total Time|Avg) \((ns|MB)\)", text):
        return nsys_stats.UNUSABLE
    if problem := nvprof.explain_banners(source):
        return problem
    if text.startswith("{"):
        return (
            'is JSON with no "traceEvents" list: not a profile, or one cut short before its first '
            "event. Give the trace that the profiler exported."
        )
    if source.is_searched_in_part:
        return (
            f"has no profiler's table in its first {limits.RECORD_BYTES >> 20} MiB, which is the "
            "limit for a job's "
            "output before one. Cut that output off, as with `tail -n +LINE`."
        )
    return f"is not a profile that gpuprof knows. {_GIVE_A_PROFILE}"


def _explain_stream(source: Source) -> str:
    tool = find_tool("nsys")
    importer = nsys.find_importer(tool) if tool else None
    command = shlex.join([str(importer or "QdstrmImporter"), "-i", source.name])
    return (
        f"is a raw nsys stream. Make a report of it with `{command}`. The importer comes with "
        "Nsight Systems, and must be of the version that recorded it."
    )


def _is_perfetto(head: bytes) -> bool:
    """It has no signature, but it is nothing but packets, each in field 1."""
    if not head.startswith(b"\n") or not re.search(rb"[\0-\x08]", head[:256]):
        return False
    from gpuprof.readers import protobuf

    trace, _ = protobuf.Schema(Trace={1: "repeated bytes packets"}).parse("Trace", head)
    return len(trace.packets) > 1
