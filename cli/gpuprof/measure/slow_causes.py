"""What held up a run's rare slow steps, from where the agent saw them and the ordinary ones."""

import re
from collections import Counter
from collections.abc import Mapping

from gpuprof.protocol import labels
from gpuprof.trace.arrays import NONE, Ints, np
from gpuprof.trace.lines import Source, Stacks

DATA_LOADING, NEW_EPOCH, LOGGING = "data loading", "new epoch", "logging"
Key = tuple[str, int]  # a cause, if it has a name, and a position in `sources`

_SELDOM = 0.05  # of the ordinary steps' samples, at a line that is no part of them
_FAR_LONGER = 4  # than it ordinarily takes, for a line of theirs to be a cause
_FEW_SAMPLES_NS = 200_000_000
_NOTABLE = 0.2  # of a slow step's extra time
_BY_CALL = {
    NEW_EPOCH: r"DataLoader\.__iter__|_shutdown_workers",
    DATA_LOADING: r"DataLoader|dataloader",
}
_BY_FUNCTION = {
    labels.CHECKPOINT: r"(^|_)save(_|$)",
    labels.EVALUATION: r"(^|_)(eval|evaluate|evaluation|validate|validation|test)(_|$)",
    LOGGING: r"(^|_)(log|logging)(_(?!softmax|prob|sigmoid)|$)",
}


class Samples(Stacks):
    """A journal's stacks. Each begins with a line that names its pause, if it is in one."""

    def __init__(self, texts: list[str]) -> None:
        self._texts, parts = texts, [text.partition("\n") for text in texts]
        self._pauses = [part[0] for part in parts]
        super().__init__([part[2] for part in parts])

    def weigh(self, samples: Mapping[str, int]) -> Ints:
        return np.array([samples.get(text, 0) for text in self._texts], dtype=np.int64)

    def list_texts(self, weights: Ints) -> set[str]:
        return {self._texts[stack] for stack in np.flatnonzero(weights).tolist()}

    def keep_loading(self, weights: Ints) -> Ints:
        return weights * [bool(re.search(_BY_CALL[DATA_LOADING], call)) for call in self.callees]

    def share_out(self, slow: Ints, usual: Ints) -> dict[Key, Ints]:
        """The weights of each cause. `usual` is what as many ordinary steps would have had."""
        is_seldom = self.add_by_caller(usual) <= _SELDOM * usual.sum()
        extra, causes = (slow - usual).clip(0), dict[Key, Ints]()
        # Noise slows the ordinary lines too, but a different one each time.
        is_stuck = (slow > _FAR_LONGER * usual) & (2 * extra > max(extra.sum(), _FEW_SAMPLES_NS))
        for stack in np.flatnonzero(extra).tolist():
            frames = self.frames[stack][::-1]
            # Where it leaves the ordinary steps' path, as an evaluation does that calls their
            # model.
            branch = next((n for n, line in enumerate(frames) if is_seldom[line]), None)
            cause = self._name_cause(stack, frames[branch:] if branch is not None else [])
            if frames and (cause or branch is not None or is_stuck[stack]):
                weights = causes.setdefault(
                    (cause, frames[NONE if branch is None else branch]), 0 * slow
                )
                weights[stack] = extra[stack]
        return {key: own for key, own in causes.items() if own.sum() >= _NOTABLE * extra.sum()}

    def locate(self, key: Key, weights: Ints) -> Source:
        """The line that has most of it, or else the one that leads to them all."""
        nearest = self.blame(weights)
        if nearest and (nearest.share or 1) > 0.5 and key[0] != labels.EVALUATION:
            return nearest
        return self.describe(key[1], weights)

    def _name_cause(self, stack: int, lines: list[int]) -> str:
        if self._pauses[stack]:
            return self._pauses[stack]
        inside = [line.rpartition(" in ")[2] for line in self.frameworks[stack]]
        for function in (*(self.sources[line].function for line in lines), *inside):
            causes = [cause for cause, name in _BY_FUNCTION.items() if re.search(name, function)]
            if len(causes) == 1:  # and not `_maybe_log_save_evaluate`
                return causes[0]
        return next((c for c, call in _BY_CALL.items() if re.search(call, self.callees[stack])), "")


def add_samples(some: list[Mapping[str, int]]) -> Counter[str]:
    return sum(map(Counter, some), Counter())
