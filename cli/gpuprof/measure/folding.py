"""One name for the repeated blocks of a model: `h.0.attn` to `h.11.attn` are `h.*.attn`."""

import re
from collections import defaultdict
from collections.abc import Mapping

_Path = tuple[str, ...]

# torch's stack tracer knows no paths, and numbers the modules of each class.
_TRACED = re.compile(r"([A-Z]\w*_)\d+")


def fold_names(classes: Mapping[str, str | None]) -> dict[str, str]:
    """`classes` has each module's, where known. A sequence of unlike layers stays as it is."""
    paths = {name: tuple(name.split(".")) for name in classes}
    for depth in range(max(map(len, paths.values()), default=0)):
        lists: defaultdict[_Path, list[str]] = defaultdict(list)
        for name, path in paths.items():
            if len(path) > depth and path[depth].isdecimal():
                lists[path[:depth]].append(name)
        for names in lists.values():
            if _are_alike({name: paths[name][depth:] for name in names}, classes):
                paths |= {n: (*paths[n][:depth], "*", *paths[n][depth + 1 :]) for n in names}
    traced: defaultdict[str, list[str]] = defaultdict(list)
    for name in classes:
        if found := _TRACED.fullmatch(name):
            traced[f"{found[1]}*"].append(name)
    numbered = {
        name: folded for folded, names in traced.items() for name in names if len(names) > 1
    }
    return {name: ".".join(path) for name, path in paths.items()} | numbered


def _are_alike(paths: Mapping[str, _Path], classes: Mapping[str, str | None]) -> bool:
    """The members of one list: by their class, or else by having parts of the same names."""
    parts: dict[str, set[str]] = {path[0]: set() for path in paths.values()}
    for number, *below in paths.values():
        parts[number].update(below[:1])
    own = {classes[name] for name, path in paths.items() if len(path) == 1}
    if len(parts) < 2 or len(own) > 1:
        return False
    return bool(own - {None} or set.intersection(*parts.values()))
