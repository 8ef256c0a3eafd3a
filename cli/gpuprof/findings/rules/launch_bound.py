from gpuprof import units
from gpuprof.findings.advice import Advice, advise_compiling
from gpuprof.findings.base import Claimant, Fault, Rule
from gpuprof.measure.claims import Claim
from gpuprof.measure.idle import QUEUED_SHARE, IdlePieces
from gpuprof.measure.rank import Gpu
from gpuprof.replay.changes import Changes
from gpuprof.trace.arrays import Mask

_SMALL_WORK_NS = 250_000  # larger work would hide its launches


def _claim(idle: IdlePieces, gpu: Gpu) -> Mask:
    return idle.is_overhead & idle.gaps.is_short[idle.gap] & (gpu.median_work_ns < _SMALL_WORK_NS)


def explain(gpu: Gpu, claim: Claim) -> Fault | None:
    run, busy = gpu.rank.run, gpu.scale.divide(gpu.times["busy_ns"])
    if run and busy > (1 - QUEUED_SHARE) * run.typical_ns:  # only the profiler makes it wait
        return None
    evidence = (
        f"The GPU idled for {gpu.scale.time(claim.ns)} between launches, in "
        f"{gpu.scale.count(claim.gaps, 'gap')} of under 1 ms. The median kernel takes "
        f"{units.duration(gpu.median_work_ns)}."
    )
    return Fault(claim.ns, evidence, *_advise(gpu))


def _advise(gpu: Gpu) -> Advice:
    index, work, job = gpu.rank.index, gpu.work, gpu.rank.settings
    if index.calls[work.launch[work.is_launched]].matches("GraphLaunch").sum() > len(work) / 2:
        return Advice(
            "It already runs as CUDA graphs, so fuse small kernels, or put more in each graph."
        )
    if not index.uses_torch:
        return Advice("Record the launches once as a CUDA graph, and replay that.")
    # A graph overwrites its last results, which each of these still needs.
    is_plain = job.micro_batches in (1, None) and not (job.recomputes or job.cache or job.framework)
    if job.is_compiled and is_plain:
        return Advice(
            'Compile with `mode="reduce-overhead"`, which uses CUDA graphs, and `.clone()` any '
            "output of the model that you keep beyond its step.",
            "cuda-graphs",
        )
    text, fix = advise_compiling(gpu.rank, "Use a larger batch, which gives each launch more work.")
    return Advice(f"{text} That removes some of the launches.", fix)


CLAIMS = Claimant(70, "between launches", _claim)
RULE = Rule(
    "launch-bound",
    "its launches in CUDA graphs",
    Changes(graphs=True),
    claims=CLAIMS,
    on_idle=explain,
    unpredictable="a new CUDA graph would not help, and what fusing gains is unknown",
)
