"""What the steps of a trial computed, in few enough numbers to compare with another's."""

from __future__ import annotations

from dataclasses import dataclass, field

DRAWS = "draws"  # a file that any process makes if loading or dropout draws random numbers


@dataclass
class Results:
    samples: list[str] = field(default_factory=list)  # a fingerprint of each, as they were loaded
    parts: list[list[str]] = field(default_factory=list)  # and of each tensor of each batch
    epochs: int = 0  # the most of any loader
    # For each step: its loss and its gradients' norm, or else two norms of its output.
    values: list[list[float]] = field(default_factory=list)
    has_losses: bool = False
