"""One spelling for kernels, copies, API calls and markers, whichever profiler recorded them."""

import re
from collections.abc import Callable

import polars as pl

from gpuprof.protocol.labels import CLASS_SEPARATOR, MODULE_PREFIX, STEP_PREFIX
from gpuprof.trace.model import Name, SpanKind

ALL_STEPS = STEP_PREFIX.rstrip("#")  # the row that they share in a table
REPEAT = "repeating launches"  # the name of a step that nothing marks
MEMSET = "[CUDA memset]"
GRAPH = "[CUDA graph]"
MIGRATION_TO_DEVICE = "Migration HtoD"
MIGRATION_TO_HOST = "Migration DtoH"
GPU_FAULTS = "GPU page fault groups"
CPU_FAULTS = "CPU page faults"
# Endings for the names of memory samples, after their place.
MEMORY_ENDINGS = {
    "total": " memory in use (bytes)",
    "growth": " memory gained since the capture began (bytes)",
}

_FEW_ROWS = 2000
_SMALL_TABLE = 1 << 14
_DIRECTION = re.compile(r"\b[HDAP]to[HDAP]\b")
_API_VERSION = re.compile(r"(_v\d+|_ptsz|_ptds)+$")
_OPERATOR_SUFFIX = r"(?s), (seq|op_id|sizes|stashed seq|input_op_ids) ?= ?.*$"
_OPERATOR = (
    r"^(aten|prims?|c10d|_c10d_functional|quantized|torchvision|autograd::engine|torch::autograd)::"
    r"|^[A-Z]\w*Backward\d+$|^detach_?$|^record_param_comms$"
)
# emit_nvtx gives its suffix to the user's ranges too. Only an operator has a sequence number or a
# namespace with it, apart from what torch.compile records.
_SUFFIXED_OPERATOR = (
    r", seq ?= ?\d|^[a-z_]\w*::|^triton_|^(Torch-Compiled Region|TorchDynamo Cache Lookup)"
)
# torch's own annotations, which are ranges whatever the trace calls them.
_TORCH_ANNOTATION = r"^(Optimizer\.\w+#|enumerate\(DataLoader\)#|DistributedDataParallel\.)"


def renamed(names: pl.Series, rename: Callable[[str], str | None]) -> pl.Series:
    """Apply a function once to each distinct name."""
    return derive(names, lambda name: (rename(name),))[0]


def derive(names: pl.Series, describe: Callable[[str], tuple[str | None, ...]]) -> list[pl.Series]:
    """The same, with a column for each of the function's results."""
    if len(names) < _FEW_ROWS:  # for which Python is quicker than a dozen calls of Polars
        given, nothing = names.to_list(), (None,) * len(describe(""))
        found = {name: nothing if name is None else describe(name) for name in set(given)}
        rows = [found[name] for name in given]
        return [pl.Series(names.name, [row[n] for row in rows], Name) for n in range(len(nothing))]
    distinct = names.unique().drop_nulls()
    columns = (
        zip(*map(describe, distinct), strict=True) if len(distinct) else [[]] * len(describe(""))
    )
    ids, known = names.to_physical(), distinct.to_physical()
    return [looked_up(ids, known, pl.Series(list(column), dtype=Name)) for column in columns]


def looked_up(
    ids: pl.Series, known: pl.Series, names: pl.Series, default: str | None = None
) -> pl.Series:
    """The name of each id, given the names of those among them that are `known`."""
    first, last = ids.min(), ids.max()
    most = max(len(ids), _SMALL_TABLE)
    if not (isinstance(first, int) and isinstance(last, int) and first >= 0 and last < most):
        return ids.replace_strict(known, names, default=default, return_dtype=Name)
    # Small ids can index a table, which is several times quicker than hashing them.
    positions = pl.int_range(len(known), dtype=pl.UInt32, eager=True)
    table = positions.clear(last + 1).scatter(known, positions)
    found = names.gather(table).gather(ids)
    return (found if default is None else found.fill_null(default)).alias(ids.name)


def as_text(names: pl.Series) -> pl.Series:
    """Unlike a cast, this keeps one copy of each long name."""
    distinct = names.unique().drop_nulls().sort()
    ids = distinct.to_physical(), pl.int_range(len(distinct), dtype=pl.UInt32, eager=True)
    rows = names.to_physical().replace_strict(*ids, default=None, return_dtype=pl.UInt32)
    return distinct.cast(pl.String).gather(rows)


def name_copy(direction: str | None, *, unified: bool = False) -> str:
    return f"[CUDA {'Unified Memory ' * unified}memcpy{f' {direction}' if direction else ''}]"


def list_spellings(name: str) -> list[str]:
    """A copy or memset is also found by torch's name for it, such as `Memcpy HtoD`."""
    transfer = re.fullmatch(r"\[CUDA m(em(?:cpy|set).*?)\](.*)", name)
    return [name, f"M{transfer[1]}{transfer[2]}"] if transfer else [name]


def find_direction(name: str) -> str | None:
    """Every format gives a copy's direction in its name, such as HtoD."""
    return found[0] if (found := _DIRECTION.search(name)) else None


def name_memory(samples: pl.DataFrame) -> pl.DataFrame:
    """Name samples that have `memory`, and a `device` or else a `place`."""
    on_gpu = pl.format("GPU {}", "device")
    place = pl.coalesce(on_gpu, pl.col("place").cast(pl.String))
    ending = pl.col("memory").cast(pl.String).replace_strict(MEMORY_ENDINGS, return_dtype=pl.String)
    return samples.with_columns(place=place, name=place + ending)


def api_name(name: str) -> str:
    """`cudaMemcpy_ptds_v7000` is `cudaMemcpy`."""
    return _API_VERSION.sub("", name)


def classify_spans(spans: pl.DataFrame) -> pl.DataFrame:
    """Tell steps, modules and operators from plain ranges by name, and take suffixes off."""
    if spans.is_empty():
        return spans
    text, kind = pl.col("name").cast(pl.String), pl.col("kind").cast(pl.String)
    bare = text.str.replace(_OPERATOR_SUFFIX, "")
    is_operator = (bare != text) & text.str.contains(_SUFFIXED_OPERATOR)
    is_operator |= bare.str.contains(_OPERATOR)
    # torch's stack tracer names modules too, by class. Qualified names are better, where present.
    is_module, from_stack = bare.str.starts_with(MODULE_PREFIX), kind.eq_missing("python")
    is_module &= ~(from_stack & ((is_module & ~from_stack) | (kind == "module")).any())
    module = bare.str.strip_prefix(MODULE_PREFIX).str.splitn(CLASS_SEPARATOR, 2)
    traced_class = pl.when(from_stack).then(module.struct[0].str.replace(r"_\d+$", ""))
    new_kind = (
        pl.when(kind.is_in(["mark", "overhead", "pause"]))
        .then(kind)
        .when(bare.str.contains(rf"^{STEP_PREFIX}\d+$"))
        .then(pl.lit("step"))
        .when(is_module)
        .then(pl.lit("module"))
        .when(bare.str.contains(_TORCH_ANNOTATION))
        .then(pl.lit("range"))
        .when(kind.is_null())
        .then(pl.when(is_operator).then(pl.lit("op")).otherwise(pl.lit("range")))
        .otherwise(kind)
    )
    distinct = spans.lazy().select("name", "kind").unique().collect()
    classified = distinct.lazy().with_columns(
        new_name=pl.when(is_module).then(module.struct[0]).otherwise(bare).cast(Name),
        new_kind=new_kind.cast(SpanKind),
        new_module_class=pl.when(is_module)
        .then(module.struct[1].fill_null(traced_class))
        .cast(Name),
        new_sequence=text.str.extract(r", seq ?= ?(\d{1,18})").cast(pl.Int64),
        new_shapes=text.str.extract(r", sizes ?= ?(\[[\d\[\], ]*\])").cast(Name),
    )
    found = classified.collect(engine="in-memory")
    # A gather, unlike a join, copies none of the other columns.
    key = pl.col("name").to_physical().cast(pl.Int64) * 256 + pl.col(
        "kind"
    ).to_physical().fill_null(255)
    row = key.replace_strict(
        found.select(key).to_series(), pl.int_range(found.height, dtype=pl.UInt32, eager=True)
    )
    rows = spans.select(row).to_series()
    known = [
        column
        for column in ("sequence", "shapes", "module_class")
        if found[f"new_{column}"].is_not_null().any()
    ]
    return spans.with_columns(
        *(pl.coalesce(column, found[f"new_{column}"].gather(rows)) for column in known),
        name=found["new_name"].gather(rows),
        kind=found["new_kind"].gather(rows),
    )


def quote(name: str) -> str:
    """A name as it appears in a sentence."""
    bare = without_parameters(name.removeprefix("void "))
    bare = bare.removeprefix("autograd::engine::evaluate_function: ")
    return f"`{bare if len(bare) <= 70 else bare[:69] + '…'}`"


def shorten_shapes(shapes: str | None) -> str:
    """`[[2,3],[3,4],[]]` is `2x3 3x4`."""
    tensors = (shapes or "").replace(" ", "").replace("[", "").split("]")
    return " ".join(filter(None, (tensor.strip(",").replace(",", "x") for tensor in tensors)))


def without_parameters(name: str) -> str:
    """`f<g(int)>(float*)` is `f<g(int)>`. A remark, as in `Memset (Device)`, stays."""
    if not name.endswith(")"):
        return name
    index, opened = len(name), 0
    while (index := name.rfind("(", 1, index)) > 0:
        if (opened := opened + 1) >= name.count(")", index):
            return name if name[index - 1] == " " else name[:index]
    return name
