"""Refuses the uses of a shuffle that go wrong because each pass has another order."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

_FIX_IT = "shuffle(..., reshuffle_each_iteration=False)"


@dataclass(eq=False)
class Reshuffle:
    """One call of `shuffle`, which all the datasets that are made from it share."""

    has_seed: bool
    parts_read: set[tuple[int, bool]] = field(default_factory=set)
    """Where each starts, and whether it is cut from the first order only."""


@dataclass(frozen=True)
class Part:
    """What a dataset keeps of a reshuffled one."""

    source: Reshuffle
    start: int | None = None
    """None until `take` or `skip` cuts it."""
    is_repeated: bool = False
    """Later cuts then pick a stretch of several passes, which is no split."""
    is_cached: bool = False
    is_branched: bool = False
    """Whether a later shuffle or `zip` gives it another seed than a cache alone would."""

    def cut(self, offset: int) -> Part:
        if self.is_repeated or self.is_cached:
            return self
        return replace(self, start=(self.start or 0) + offset)

    def repeated(self) -> Part:
        return replace(self, is_repeated=True)

    def cached(self) -> Part:
        return replace(self, is_cached=True)

    def branched(self) -> Part:
        return self if self.is_cached or self.source.has_seed else replace(self, is_branched=True)

    def note_read(self) -> None:
        """One part alone is a fresh sample in each pass. Two are meant as a split, and overlap."""
        if self.start is None:
            return
        is_first = self.is_cached and not self.is_branched
        others = list(self.source.parts_read)
        if any(start != self.start and not (is_first and too) for start, too in others):
            raise ValueError(
                "take and skip cannot split a dataset that is shuffled anew in each pass: the "
                f"parts would share rows. Split after {_FIX_IT}, then shuffle the training part"
            )
        self.source.parts_read.add((self.start, is_first))


def require_fixed_order(parts: Iterable[Part]) -> None:
    if not all(part.is_cached for part in parts):
        raise ValueError(
            "the dataset is shuffled anew in each pass, so nothing could tell which row an output "
            f"belongs to. Predict from one without shuffle, or with {_FIX_IT}"
        )


def require_apart(inputs: Iterable[Iterable[Part]]) -> None:
    """For the inputs of a `zip`, each of which makes a pass of its own."""
    sources = [
        source for parts in inputs for source in {p.source for p in parts if not p.is_cached}
    ]
    if len(set(sources)) < len(sources):
        raise ValueError(
            "two inputs of zip come from one shuffle, which would give each another order and "
            "so part rows from their labels. Shuffle after zip, or for random pairs shuffle "
            "each input"
        )
