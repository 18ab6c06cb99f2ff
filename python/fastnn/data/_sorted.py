"""Rows that are sorted by their targets, from which a model would keep only the last ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from fastnn._device import CPU
from fastnn._examples import Examples
from fastnn._targets import classes_of
from fastnn.data._blocks import Table
from fastnn.data._orders import Permuted, PermutedBatches, Seeds, Turn
from fastnn.data._prefetch import Prefetch
from fastnn.data._slices import SliceBatches
from fastnn.data._stages import Repeat, Stage

_FEWEST_CHANGES = 50  # of target between rows; with fewer to expect, chance could halve them
_MOST_ROWS = 1 << 20
_MOST_PAIRS = 1 << 10


def mixed(stage: Stage) -> Stage:
    """`stage`, with a shuffle if it only picks rows of arrays and their targets are sorted."""
    table = Table.of(stage, labelled=True)
    return _shuffled(stage) if table and _is_sorted(table) else stage


def _is_sorted(table: Table) -> bool:
    """Whether neighbours' targets lie much closer together than those of any two rows."""
    order, targets = table.order, table.arrays[1]
    if isinstance(order, (Permuted, PermutedBatches)) or not isinstance(targets, np.ndarray):
        return False
    length = int(min(order.length, len(targets)))
    if length < _FEWEST_CHANGES or targets.dtype.kind not in "biuf":
        return False
    random, rows = np.random.default_rng(0), order.begin(Turn(0, 0))
    if length <= _MOST_ROWS:
        starts = random.choice(length - 1, min(length - 1, _MOST_PAIRS), replace=False)
        pairs = rows(0, length)[starts[:, None] + [0, 1]]
    else:
        pairs = np.array([rows(i, i + 2) for i in random.integers(length - 1, size=_MOST_PAIRS)])
    first, second = (targets[column].astype(np.float64) for column in pairs.T)
    with np.errstate(all="ignore"):  # reading the rows names a target that is not finite
        return bool(abs(first - second).sum() < abs(first - random.permutation(second)).sum() / 2)


def _shuffled(stage: Stage) -> Stage:
    if isinstance(stage, Prefetch):
        return _shuffled(stage.inner)
    if isinstance(stage, Repeat):
        return Repeat(_shuffled(stage.inner), stage.count)
    assert isinstance(stage, SliceBatches)
    return stage.inner.shuffled(2, Seeds(None, True)).batched(stage.size, stage.drop_remainder)


def refuse_if_sorted(stream: Iterable[Examples], loss: str) -> Iterator[Examples]:
    """`stream`, with an error at its end if its classes come in runs, and some end early."""
    counts = before = tail = np.zeros(0, np.int64)
    random, alike, pairs = np.random.default_rng(0), 0, 0
    for examples in stream:
        with examples.home:
            classes = classes_of(examples.targets, loss)
            if classes is not None:
                classes = CPU.take(classes if examples.subset is None else classes[examples.subset])
                found = np.bincount(classes, minlength=len(counts))
                found[: len(counts)] += counts
                counts, size = found, examples.batch_size or 1
                tail = np.concatenate([tail, classes])[-min(counts.sum() // 10, _MOST_ROWS) - 1 :]
                classes = np.concatenate([before, classes])
                # At one fixed distance, classes that take turns could always meet themselves.
                later = np.arange(max(len(before), 2 * size - 1), len(classes))
                earlier = later - random.integers(size, 2 * size, len(later))
                alike += int(np.count_nonzero(classes[later] == classes[earlier]))
                pairs, before = pairs + len(later), classes[-2 * size :]
        yield examples
    if pairs:
        by_chance = float(np.square(counts / counts.sum()).sum())
        expected = (1 - by_chance) * pairs
        shares, late = counts / counts.sum(), np.bincount(tail, minlength=len(counts)) / len(tail)
        is_forgotten = shares[late < shares / 10].sum() > 0.02
        if expected >= _FEWEST_CHANGES and pairs - alike < expected / 2 and is_forgotten:
            raise ValueError(
                f"the dataset's rows come grouped by class ({alike / pairs:.0%} have the class of "
                f"a row one batch earlier, against {by_chance:.0%} by chance), so the model "
                "would forget all but the last classes. Shuffle them before batch, with a buffer "
                "that spans the classes. If that order is meant, pass shuffle=False to fit"
            )
