"""The phases of loops that are not plain, marked in this process."""

import copy
import time
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import gpuprof
from support import as_json, invoke, tables

BATCH = torch.ones(4, 8, requires_grad=True)


def capture(step):
    with gpuprof.profile(sorted_key=None, output="p.json", warmup=1, steps=3) as profiler:
        for index in range(4):
            step(index)
            profiler.step()
    return {row["name"]: row for row in as_json("analyze", "p.json", "--step", "0:")["phases"]}


def counts(phases):
    return {name: row["calls"] for name, row in phases.items()}


class Slow(torch.optim.SGD):
    def step(self, closure=None):
        loss = super().step(closure)
        time.sleep(0.02)
        return loss


@pytest.mark.parametrize("kind", [torch.optim.Adam, Slow])
def test_an_optimizer_is_charged_with_what_follows_its_closure(kind):
    model = nn.Linear(8, 8)
    optimizer = kind(model.parameters(), lr=0.1)

    def closure():
        model(BATCH).sum().backward()
        return 7

    phases = capture(lambda _: optimizer.step(closure=closure) == 7 or pytest.fail("no loss"))
    assert counts(phases) == {"forward": 3, "backward": 3, "optimizer": 3}
    invoke("timeline", "--profile_path", "p.json", "-o", "t.json")
    assert ", lane " not in Path("t.json").read_text()  # so no range crosses another


def test_evaluation_is_apart_from_the_forward_passes_of_training():
    model = nn.Linear(8, 8)
    teacher, average = copy.deepcopy(model).eval(), copy.deepcopy(model).eval()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step(index):
        with torch.no_grad():
            target = teacher(BATCH)
        (model(BATCH) - target).sum().backward()
        optimizer.step()
        if index == 2:
            model.eval()(BATCH)
            model.train()
            with torch.no_grad():
                model(BATCH), average(BATCH), average(BATCH)

    assert counts(capture(step)) == {"forward": 6, "backward": 3, "optimizer": 3, "evaluation": 4}


def test_a_generator_that_is_sampled_at_every_step_is_training():
    generator, critic = nn.Linear(8, 8), nn.Linear(8, 1)
    first, second = (torch.optim.SGD(model.parameters(), 0.1) for model in (critic, generator))

    def step(_):
        with torch.no_grad():
            fake = generator(BATCH)
        critic(fake).sum().backward()
        first.step()
        critic(generator(BATCH)).sum().backward()
        second.step()

    assert counts(capture(step)) == {"forward": 12, "backward": 6, "optimizer": 6}


def test_inference_alone_is_not_evaluation():
    model = nn.Linear(8, 8)
    assert counts(capture(lambda index: model.train(not index)(BATCH))) == {"forward": 3}


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputation_is_a_phase_and_modules_stay_within_their_parent(reentrant):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = nn.Sequential(nn.Linear(8, 2000), nn.Tanh(), nn.Linear(2000, 8))

        def forward(self, x):
            return checkpoint(self.block, x, use_reentrant=reentrant)

    model = Net()
    phases = capture(lambda _: model(BATCH).sum().backward())
    assert counts(phases) == {"forward": 3, "backward": 3, "recompute": 3}
    found = tables("p.json")
    whole = found["ranges"]["backward"]["total_ns"]
    assert phases["backward"]["total_ns"] + phases["recompute"]["total_ns"] == whole
    modules = found["modules"]
    assert {row["calls"] for row in modules.values()} == {3}
    for column in ("total_ns", "backward_ns"):
        assert 0 < modules["block.0"][column] < modules["block"][column] <= modules["Net"][column]
    assert modules["Net"]["backward_ns"] <= whole


def test_recomputation_is_charged_to_the_module_that_ran_again():
    class Sleepy(nn.Module):
        def forward(self, x):
            time.sleep(0.03)
            return x.tanh()

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = nn.Sequential(Sleepy(), nn.Linear(8, 8))

        def forward(self, x):
            return checkpoint(self.block, x, use_reentrant=False)

    model = Net()
    capture(lambda _: model(BATCH).sum().backward())
    modules = tables("p.json")["modules"]
    assert modules["block.0"]["backward_ns"] > 90_000_000 > modules["block.1"]["backward_ns"]
