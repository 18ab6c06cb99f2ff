"""Refuses the uses of a shuffle that go wrong because each pass has another order."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

_FIX_IT = "shuffle(..., reshuffle_each_iteration=False)"


@dataclass(eq=False)
class Reshuffle:
    """One call of `shuffle`, which all the datasets that are made from it share."""

    part_read: int | None = None
    """Where the part that has been read starts, if that was not the whole."""


@dataclass(frozen=True)
class Part:
    """What a dataset keeps of a reshuffled one."""

    source: Reshuffle
    start: int | None = None
    """None until `take` or `skip` cuts it."""
    is_repeated: bool = False
    """Later cuts then pick a stretch of several passes, which is no split."""

    def cut(self, offset: int) -> Part:
        return self if self.is_repeated else replace(self, start=(self.start or 0) + offset)

    def repeated(self) -> Part:
        return replace(self, is_repeated=True)

    def note_read(self) -> None:
        """One part alone is a fresh sample in each pass. Two are meant as a split, and overlap."""
        if self.start is None:
            return
        if self.source.part_read not in (None, self.start):
            raise ValueError(
                "take and skip cannot split a dataset that is shuffled anew in each pass: the "
                f"parts would share rows. Split after {_FIX_IT}, then shuffle the training part"
            )
        self.source.part_read = self.start


def require_fixed_order(parts: Iterable[Part]) -> None:
    if any(parts):
        raise ValueError(
            "the dataset is shuffled anew in each pass, so nothing could tell which row an output "
            f"belongs to. Predict from one without shuffle, or with {_FIX_IT}"
        )


def require_apart(inputs: Iterable[Iterable[Part]]) -> None:
    """For the inputs of a `zip`, each of which makes a pass of its own."""
    sources = [source for parts in inputs for source in {part.source for part in parts}]
    if len(set(sources)) < len(sources):
        raise ValueError(
            "two inputs of zip come from one shuffle, which would give each another order and "
            "so part rows from their labels. Shuffle after zip, or for random pairs shuffle "
            "each input"
        )
