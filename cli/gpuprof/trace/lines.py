"""The lines of the program's own code that a thread was at."""

import re
import sys
from collections import Counter
from functools import cached_property
from pathlib import PureWindowsPath

import msgspec

from gpuprof.protocol.notes import FRAMEWORK, HELD_UP, IN_PYTHON
from gpuprof.trace.arrays import NONE, Ints, look_up, np, split_by, sum_by
from gpuprof.trace.backward import find_forward_operators, find_gradient_functions
from gpuprof.trace.events import Events, Work
from gpuprof.trace.index import Index
from gpuprof.trace.intervals import Union

FRAME = re.compile(r"(.*?)\((\d{1,9})\): (.*)")

# torch leaves out the folder that a package was imported from, so only its name tells.
_PACKAGES = {
    *sys.stdlib_module_names,
    *("torch", "torchvision", "torchaudio", "torchmetrics", "torchrec", "triton", "numpy", "PIL"),
    *("transformers", "accelerate", "datasets", "tokenizers", "diffusers", "peft", "safetensors"),
    *("lightning", "pytorch_lightning", "lightning_fabric", "deepspeed", "timm", "einops", "tqdm"),
    *("flash_attn", "flashinfer", "xformers", "transformer_engine", "apex", "sympy", "pandas"),
    *("scipy", "sklearn", "wandb", "tensorboard", "typing_extensions", "nvtx", "gpuprof"),
}
_CLOCK_ERROR_NS = 10_000  # at most, between the agent's and the trace's
_COMPREHENSION = re.compile(r"<(listcomp|dictcomp|setcomp|genexpr)>")


class Source(msgspec.Struct, frozen=True, omit_defaults=True):
    file: str
    line: int
    function: str
    calls: str | None = None  # the library's function that it mostly called
    share: float | None = None  # of what it is blamed for, if not nearly all
    or_before: bool = False  # the time may be that of a line just before it
    framework: str | None = None  # its own line, as `transformers/trainer.py:2674 in train`

    @property
    def name(self) -> str:
        return f"{PureWindowsPath(self.file).name}:{self.line}"  # it takes either slash

    def __str__(self) -> str:
        calls = f", calling {self.calls}" if self.calls else ""
        share = f" ({self.share:.0%} of it)" if self.share else ""
        before = " or just before it" if self.or_before else ""
        inside = f", then {self.framework}" if self.framework else ""
        return f"{self.name} in {self.function}{before}{inside or calls}{share}"


class Stacks:
    """Distinct stacks, taken apart. Arrays of `weights` have an entry for each."""

    def __init__(self, texts: list[str]) -> None:
        self.sources: list[Source] = []
        self._numbers: dict[tuple[str, int], int] = {}
        self.callees = [text.partition("\n")[0] for text in texts]
        lines = [text.split("\n")[1:] for text in texts]
        self.frames = [self._number_frames(own) for own in lines]
        self.frameworks = [_name_framework_lines(own) for own in lines]
        self.nearest = np.array([next(iter(own), NONE) for own in self.frames], dtype=np.int32)

    def add_by_line(self, weights: Ints) -> Ints:
        return sum_by(self.nearest, weights, len(self.sources))

    def add_by_caller(self, weights: Ints) -> Ints:
        """For each line, with the lines that it calls."""
        counts = list(map(len, self.frames))
        sources = np.array([source for own in self.frames for source in own], dtype=np.int32)
        return sum_by(sources, np.repeat(weights, counts), len(self.sources))

    def blame(self, weights: Ints, whole: int | None = None) -> Source | None:
        """The line with the most weight."""
        sums = self.add_by_line(weights)
        if sums.max(initial=0) <= 0:
            return None
        share = int(sums.max()) / max(whole or 0, int(weights.clip(0).sum()))
        return self.describe(int(sums.argmax()), weights, share)

    def describe(self, line: int, weights: Ints, share: float = 1) -> Source:
        callees: dict[str, int] = {}
        for stack in np.flatnonzero((self.nearest == line) & (weights > 0)).tolist():
            callees[self.callees[stack]] = callees.get(self.callees[stack], 0) + int(weights[stack])
        # A line's exact moments do not know what it calls, so they have no say.
        calls = max(
            callees.keys() - {""}, key=lambda name: (callees[name], name), default=IN_PYTHON
        )
        is_telling = (
            calls not in (IN_PYTHON, HELD_UP) and callees[calls] >= sum(callees.values()) / 4
        )
        return msgspec.structs.replace(
            self.sources[line],
            calls=calls if is_telling else None,
            or_before=2 * callees.get(HELD_UP, 0) > sum(callees.values()),
            share=round(share, 3) if share < 0.8 else None,
            framework=self._find_framework_line(weights * (self.nearest == line)),
        )

    def _find_framework_line(self, weights: Ints) -> str | None:
        """The deepest that holds most of the weight, of the stacks that know theirs."""
        sums: Counter[tuple[str, ...]] = Counter()
        for stack in np.flatnonzero(weights > 0).tolist():
            if (path := self.frameworks[stack]) or self.callees[stack]:
                sums.update({path[:depth]: int(weights[stack]) for depth in range(len(path) + 1)})
        deepest = max((path for path, ns in sums.items() if 2 * ns > sums[()]), key=len, default=())
        return deepest[-1] if deepest else None

    def _number_frames(self, texts: list[str]) -> list[int]:
        numbers, function = [], ""
        own = (text for text in reversed(texts) if not text.startswith(FRAMEWORK))
        for frame in filter(None, map(FRAME.fullmatch, own)):
            function = function if function and _COMPREHENSION.fullmatch(frame[3]) else frame[3]
            numbers.append(self._numbers.setdefault((frame[1], int(frame[2])), len(self.sources)))
            if numbers[-1] == len(self.sources):
                self.sources.append(Source(frame[1], int(frame[2]), function))
        return list(dict.fromkeys(reversed(numbers)))


def _name_framework_lines(texts: list[str]) -> tuple[str, ...]:
    """From the outside in."""
    inside = (text[len(FRAMEWORK) :] for text in reversed(texts) if text.startswith(FRAMEWORK))
    return tuple(f"{f[1]}:{f[2]} in {f[3]}" for f in map(FRAME.fullmatch, inside) if f)


class Lines(Stacks):
    """A trace's stacks over time: `index.once(Lines)`. It is false if the trace has none."""

    def __init__(self, index: Index) -> None:
        self.stretches = index.wrap(index.trace.stacks)
        super().__init__(self.stretches.names)
        if self:  # all else is found now, since it must not keep the index alive
            self._gradients, numbers = find_gradient_functions(index)
            self._homes = index.find_home(self._gradients.thread)
            self._forward = find_forward_operators(index, self._gradients, numbers)
            self._spans, self._work = index.all_spans, index.work

    def __bool__(self) -> bool:
        return bool(self.sources)

    def find(self, thread: Ints, time: Ints) -> Ints:
        """For each moment, a position in `sources`, or NONE."""
        return look_up(self.nearest, self.find_stack(thread, time))

    def find_stack(self, thread: Ints, time: Ints) -> Ints:
        """Autograd's threads work for the line that called `backward`. If that is not known, they
        work for the line of the forward operator."""
        found = self._find_own(thread, time)
        if self and len(unknown := np.flatnonzero(found == NONE)):
            gradient = self._gradients.on_threads.find_innermost(thread[unknown], time[unknown])
            at_home = self._find_own(look_up(self._homes, gradient), time[unknown])
            forward = look_up(self._forward, gradient)
            made = self._find_own(
                *(look_up(c, forward) for c in (self._spans.thread, self._spans.start))
            )
            found[unknown] = np.where(at_home == NONE, made, at_home)
        return found

    def find_caller(self, ranges: Events) -> Ints:
        """The stack from which each of the agent's ranges was opened."""
        return self.find_stack(ranges.thread, ranges.start - _CLOCK_ERROR_NS)

    @cached_property
    def launching_stacks(self) -> Ints:
        """For each row of GPU work."""
        return self.find_stack(self._work.thread, self._work.launch_start)

    def weigh(self, thread: Ints, start: Ints, end: Ints, without: Events | None = None) -> Ints:
        """Each stack's time in these intervals."""
        weights, stretches = np.zeros(len(self.frames), dtype=np.int64), self.stretches
        if not self:
            return weights
        gradient = self._gradients.on_threads.find_innermost(thread, start)
        thread = np.where(gradient == NONE, thread, look_up(self._homes, gradient))
        for number, own in split_by(thread):
            mine, times = stretches[stretches.thread == number], (start[own], end[own])
            others = without[without.thread == number] if without else stretches[own[:0]]
            both = Union(np.append(times[0], others.start), np.append(times[1], others.end))
            ns = both.within(mine.start, mine.end) - others.unite().within(mine.start, mine.end)
            weights += sum_by(mine.name, ns, len(weights))
        return weights

    def locate(self, events: Events) -> Source | None:
        """The line at which most of these calls' or spans' time was spent."""
        if not self:
            return None
        return self.blame(self.weigh(events.thread, events.start, events.end), events.unite().total)

    def locate_callers(self, ranges: Events) -> Source | None:
        weights = sum_by(self.find_caller(ranges), ranges.length, len(self.frames))
        return self.blame(weights, int(ranges.length.sum()))

    def locate_launches(self, work: Work) -> Source | None:
        if not self:
            return None
        weights = sum_by(self.launching_stacks[work.rows], work.length, len(self.frames))
        return self.blame(weights, int(work.length.sum()))

    def _find_own(self, thread: Ints, time: Ints) -> Ints:
        return look_up(self.stretches.name, self.stretches.on_threads.find_innermost(thread, time))


def locate_stack(text: str) -> Source | None:
    return Stacks([text]).blame(np.ones(1, dtype=np.int64))


def is_in_known_package(file: str) -> bool:
    return re.split(r"[/\\.]", file)[0] in _PACKAGES
