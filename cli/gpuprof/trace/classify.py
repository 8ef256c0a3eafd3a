"""What the names of API calls and host spans say about them."""

import re
from functools import lru_cache

from gpuprof.protocol.labels import DECODE, PREFILL

# Host spans.
_DATA_LOADING = re.compile(
    r"(?i)^enumerate\(DataLoader\)|^\W*data\W*$|data[ _-]?load"
    r"|(^|[^a-z])load[ _-]?(data|batch)|^\W*(get|next|fetch)[ _-]?batch"
)
WAIT_RANGE = r"(?i)WaitForGPU|block_?(host_?)?until_?(ready|done)"
COLLECTIVE = r"^(gloo|nccl|mpi|ucc):"
LIBRARY_RANGE = r"(?i)^(gloo:|nccl|mpi:|ucc:|cublas|cudnn|FSDP::|XLA:)"
GRADIENT_FUNCTION = r"^autograd::engine::evaluate_function: "
BACKWARD = rf"{GRADIENT_FUNCTION}|^[\w:]*Backward\d*$"
FORWARD_ONLY = (
    r"^aten::(linear|conv(_transpose)?\dd|(layer|batch|group|rms)_norm|softmax|embedding|dropout"
    r"|scaled_dot_product_attention)$"
)
OPTIMIZER_RANGE, OPTIMIZER_STEP = r"^Optimizer\.\w+#", r"^Optimizer\.step#"
SEND_OR_RECEIVE = r"^(nccl:|c10d::|NCCL:nccl)([Ss]end|[Rr]ecv)"
ALL_TO_ALL = r"(?i)^(nccl:|c10d::)_?(all_?to_?all|gather|scatter)"
# A step of vLLM's, or of SGLang's. The numbers are those of requests.
ENGINE_STEP = r"^execute_(\d+_)?(context|new)_\d|^step\[[A-Z_]+[ \]]"
STAGES = {
    "prefill": rf"^{PREFILL}$|^execute_(\d+_)?context_[1-9]|^step\[(EXTEND|PREFILL|MIXED)",
    "decode": rf"^{DECODE}$|^execute_.*_generation_[1-9]|^step\[(DECODE|MIXED|TARGET_VERIFY)",
}
# "Batch 7", "iter_7/100", "Step 10 to 20"
_TRAILING_NUMBERS = re.compile(
    r"[\s#:=_\[(-]{0,3}\d{1,20}(\s?(/|-|to|of)\s?\d{1,20})?[\s#\])]{0,3}$"
)
LOADING_CODE = r"Module Loading|Function Loading"  # among the records of overhead

KERNEL_LAUNCH = r"Launch(Cooperative)?Kernel|GraphLaunch|^cudaLaunch$|EnqueueKernelLaunch"
# API calls. The first match wins.
CALL_KINDS = {
    "sync": r"Synchronize|^ur(QueueFinish|EventWait)$",
    "copy": r"Memcpy",
    "allocation": r"Malloc|MemAlloc|HostAlloc|Free|HostRegister|HostUnregister"
    r"|Mem(Create|Map|Unmap|Release|SetAccess|AddressReserve)",
    "start-up": r"^cuInit|CtxCreate|PrimaryCtxRetain|ModuleLoad|LibraryLoad|LinkC|GraphInstantiate",
}


@lru_cache(maxsize=1 << 12)
def call_kind(name: str) -> str:
    return next((kind for kind, pattern in CALL_KINDS.items() if re.search(pattern, name)), "other")


@lru_cache(maxsize=1 << 14)
def stem(name: str) -> str:
    """What the occurrences of a range have in common."""
    if engine := re.match(ENGINE_STEP, name):
        return re.split(r"[_\[]", engine[0])[0]
    return name[:-60] + _TRAILING_NUMBERS.sub("", name[-60:]) or name


@lru_cache(maxsize=1 << 14)
def is_data_loading(name: str) -> bool:
    return _DATA_LOADING.search(stem(name)) is not None
