import pytest

from builders import chrome_file, event
from gpuprof.measure.folding import fold_names
from support import as_json, invoke, tables


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ({"h.0": "Block", "h.1": "Block", "h.1.attn": "Attention"}, ["h.*", "h.*", "h.*.attn"]),
        ({"0": "Linear", "1": "ReLU", "2": "Linear"}, ["0", "1", "2"]),
        ({"h.0.attn": None, "h.1.attn": None, "only.0": None}, ["h.*.attn", "h.*.attn", "only.0"]),
        (
            {"Linear_0": "Linear", "Linear_1": "Linear", "Net_0": "Net"},
            ["Linear_*"] * 2 + ["Net_0"],
        ),
    ],
)
def test_only_like_blocks_fold(classes, expected):
    assert list(fold_names(classes).values()) == expected


@pytest.fixture
def blocks():
    events = []
    for number, name in enumerate(["gemm", "gemm", "softmax"]):
        start, link = 100 * number, {"correlation": number + 1}
        events += [
            event(f"nn.Module: h.{number} of class Block", start, 90, "user_annotation"),
            event("aten::outer", start + 1, 80),
            event(f"aten::{name}", start + 2, 10),
            event("cudaLaunchKernel", start + 3, 1, "cuda_runtime", **link),
            event(name, start + 5, 20, "kernel", pid=0, tid=7, **link),
        ]
    return chrome_file(events)


def test_the_terminal_folds_and_json_does_so_on_request(blocks):
    assert "h.*" in invoke("summary", blocks).stdout
    assert "h.*" not in invoke("summary", blocks, "--no-fold").stdout
    assert list(tables(blocks)["modules"]) == ["h.0", "h.1", "h.2"]
    row = tables(blocks, "--fold")["modules"]["h.*"]
    assert (row["class"], row["calls"], row["self_gpu_ns"]) == ("Block", 3, 60_000)
    assert tables(blocks, "--range", "h.*")["gpu"]["gemm"]["calls"] == 2


def test_the_terminal_leads_with_what_does_the_work(blocks):
    def find_first(*flags):
        return invoke("summary", blocks, "--table", "ops", *flags).stdout.splitlines()[2].split()[0]

    assert find_first() == "aten::gemm"
    assert {find_first("--sort", key) for key in ("total", "self", "gpu")} == {"aten::outer"}
    assert as_json("summary", blocks)["tables"]["ops"][0]["name"] == "aten::outer"


def test_a_kernel_leads_to_what_launched_it(blocks):
    found = tables(blocks, "--kernel", "soft")
    assert (list(found["gpu"]), list(found["modules"])) == (["softmax"], ["h.2"])
    assert {name: row["gpu_ns"] for name, row in found["ops"].items()} == {
        "aten::outer": 20_000,
        "aten::softmax": 20_000,
    }
