"""A row for each rank."""

from itertools import groupby

import msgspec
from msgspec.structs import replace

from gpuprof.measure.breakdown import PARTS
from gpuprof.measure.rank import Rank
from gpuprof.roofline.calls import count_images
from gpuprof.sections.base import PACE, Conclusions, Section, add_up, derive, sort_by_rank


class RankTime(msgspec.Struct, frozen=True):
    rank: int | None
    source: str
    host: str | None
    profiler: str | None
    gpus: list[str]
    analysed_ns: int
    batch_size: int | None
    images: int | None
    continuous: bool
    steps: int
    step_ns: float | None
    compute_ns: int | None
    exposed_comm_ns: int | None
    exposed_memory_ns: int | None
    idle_ns: int | None
    files: list[str]
    pids: list[int]
    world_size: int | None
    wait_ns: int | None = None
    caused_wait_ns: int | None = None


def _observe(rank: Rank) -> list[RankTime]:
    trace = rank.trace
    batch_size, images = count_images(rank.index) or (None, None)
    wholes = [gpu.parts.split_one(*gpu.span) for gpu in rank.all_gpus]
    row = RankTime(
        rank=rank.number,
        source=trace.source,
        host=trace.host,
        profiler=trace.profiler,
        gpus=[gpu.known.name for gpu in rank.all_gpus if gpu.known],
        analysed_ns=rank.analysed_ns,
        batch_size=batch_size,
        images=images,
        continuous=trace.is_continuous,
        steps=len(rank.steps),
        step_ns=int(rank.steps.length.sum()),  # until the rank's files are joined
        **{part: sum(whole[part] for whole in wholes) if wholes else None for part in PARTS},
        files=[trace.source],
        world_size=trace.world_size,
        pids=list(
            {*trace.activities["pid"].unique().drop_nulls(), *trace.steps["pid"].drop_nulls()}
        ),
    )
    return [row]


def _conclude(rows: list[RankTime], job: Conclusions) -> list[RankTime]:
    pace, joined = job[PACE], []
    waited, caused = pace.add_waits("rank"), pace.add_waits("late_rank")
    for rank, group in groupby(sort_by_rank(rows), lambda row: row.rank):
        files = list(group)
        (row,) = add_up(files, ["rank"], sums=("analysed_ns", "images", "steps", "step_ns", *PARTS))
        row = replace(
            row,
            step_ns=(row.step_ns - pace.skews[rank]) / row.steps if row.steps else None,
            files=[file.source for file in files],
            pids=sorted({pid for file in files for pid in file.pids}),
        )
        joined.append(
            replace(row, wait_ns=waited[rank], caused_wait_ns=caused[rank]) if waited else row
        )
    return joined


SECTION = Section("ranks", _observe, _conclude)
STRAGGLER = derive("straggler", lambda job: job[PACE].straggler)
