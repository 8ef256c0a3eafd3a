import math

import pytest

from gpuprof.experiments.agreement import Record, compare
from gpuprof.protocol.results import Results

SAMPLES = [f"s{n}" for n in range(48)]
LABELS = [[f"image{n}", f"label{n}"] for n in range(12)]


def record(samples=SAMPLES, parts=LABELS, scale=1.0):
    values = [[scale * (2 - step / 10), 1.0] for step in range(12)]
    return Record([Results(samples=samples, parts=parts, values=values, has_losses=True)], set())


OTHERS = [f"t{n}" for n in range(48)]


@pytest.mark.parametrize(
    ("after", "unsteadiness", "expected"),
    [
        (record(), 0, "identical"),
        (record(scale=1 + 1e-6), 0, "rounding"),
        (record(scale=1.01), 0, "different"),
        (record(scale=1.01), 0.01, "rounding"),
        (record(scale=1.01), 0.5, "unchecked"),
        (record(scale=math.nan), 0, "different"),
        (record(SAMPLES[:24] * 2), 0, "different"),
        (record(SAMPLES[::-1]), 0, "equivalent"),
        (record(OTHERS, [[f"flipped {image}", label] for image, label in LABELS]), 0, "equivalent"),
        (
            record(OTHERS, [[f"flipped{n // 4}", own[1]] for n, own in enumerate(LABELS)]),
            0,
            "different",
        ),
        (record(SAMPLES[::2] + OTHERS[:24], LABELS[::-1]), 0, "different"),
    ],
)
def test_verdict(after, unsteadiness, expected):
    assert compare(record(), after, 2e-4, unsteadiness, has_same_batches=True).agreement == expected


@pytest.mark.parametrize("scale", [0, math.nan])
def test_values_that_mean_nothing_prove_nothing(scale):
    empty = Record([Results(values=[[scale, scale]] * 12)], set())
    assert compare(empty, empty, 2e-4, 0, has_same_batches=True).agreement == "unchecked"
