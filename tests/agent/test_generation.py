import pytest
import torch
from torch import nn

import gpuprof
from gpuprof.agent.generation import Generation


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(10, 4)

    def forward(self, input_ids, past_key_values=None):
        return self.embedding(input_ids)


def list_kinds(run):
    model = Model()
    with gpuprof.profile(sorted_key=None) as profiler, torch.no_grad():

        def call(length, **more):
            model(torch.zeros(2, length, dtype=torch.long), **more)
            profiler.step()

        run(call)
    analysis = profiler.analyze()
    assert not any("GPU" in warning for warning in analysis.warnings)
    assert profiler.summary()["modules"]["class"].sort().to_list() == ["Embedding", "Model"]
    return [step.kind for step in analysis.steps]


@pytest.mark.usefixtures("no_gpu")
def test_prefill_and_decode_are_told_apart_with_a_cache_or_under_generate():
    def generate(call):
        for length in (5, 6, 7, 7, 3):
            call(length)

    assert list_kinds(generate) == ["prefill", "decode", "decode", "decode", "prefill"]
    cached = list_kinds(lambda call: [call(n, past_key_values=[]) for n in (5, 1, 1)])
    assert cached == ["prefill", "decode", "decode"]
    assert list_kinds(lambda call: [call(n) for n in (5, 6, 1)]) == [None] * 3


@pytest.mark.parametrize(
    ("lengths", "kind", "cache"),
    [
        ((9, 10), None, "none"),
        ((9, 1), "DynamicCache", "dynamic"),
        ((9, 1), "StaticCache", "static"),
    ],
)
def test_the_kind_of_cache_is_known_from_a_step_of_decoding(lengths, kind, cache):
    generation, options = Generation(), {"cache": kind and type(kind, (), {})()}
    with torch.no_grad():
        for length in lengths:
            generation.note_call((torch.ones(1, length, dtype=torch.int64),), options)
    assert generation.name_cache(options) == cache
