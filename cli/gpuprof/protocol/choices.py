"""Values that options take. They live apart from their users, which are slow to import."""

USUAL_TABLES = (
    *("gpu", "api", "ops", "modules", "ranges", "lines"),
    *("unified", "collectives", "counters", "ranks"),
)
TABLES = (*USUAL_TABLES, "launches")

# Each back end's module, in the order in which `auto` tries them.
BACKEND_MODULES = {
    "nsys": "nsys",
    "nvprof": "nvprof",
    "ncu": "ncu",
    "torch": "torch_profiler",
}
FORMATS = ("table", "csv", "json", "markdown")
SORT_COLUMNS = {
    "total": "total_ns",
    "calls": "calls",
    "min": "min_ns",
    "max": "max_ns",
    "ave": "mean_ns",
    "avg": "mean_ns",
    "default": "first_end",
    "self": "self_ns",
    "gpu": "gpu_ns",
    "own": "self_gpu_ns",
}
# Each mode's name, by every spelling in lower case.
MODES = {
    **dict.fromkeys(("kcpu", "cpu"), "kCPU"),
    **dict.fromkeys(("kcuda", "cuda", "gpu"), "kCUDA"),
    **dict.fromkeys(("kall", "all"), "kAll"),
}
DEFAULT_WARMUP, DEFAULT_STEPS = 2, 5
REMOVABLE = ("data", "copies", "communication", "syncs", "stragglers")  # by `whatif --without`
TOLERANCE_PERCENT = 5.0  # a comparison that cannot rule out this much change is inconclusive
METRICS = ("step", "kernel-time", "launches", "syncs", "memory")  # that --fail-above can limit
FIXES = (
    *("workers", "prefetch", "persistent-workers", "pinned-memory", "fused-optimizer"),
    *("cudnn-benchmark", "channels-last", "compile", "cuda-graphs", "anomaly-detection"),
    *("launch-blocking", "gc-collect", "empty-cache", "synchronize", "gc-freeze", "no-grad"),
    *("no-checkpointing", "bucket-views", "unused-parameters", "no-sync", "micro-batches"),
    *("static-cache", "kv-cache", "tf32", "bfloat16"),
)
ALLOWANCES = ("precision", "unchecked")  # of `tune --allow`
BENCH_BUDGET_S, TUNE_BUDGET_S = 300, 600
