"""Pipelines, labels and reports, against plain lists and counting."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastnn as nn
from reference import assert_close
from strategies import seeded


@seeded(30, campaign=40)
def test_to_categorical(draw):
    shape, classes = (*draw.batch(), draw.pick(0, 2, 9)), draw.size(100, 2)
    labels = draw.rng.integers(classes, size=shape).astype(draw.pick("i8", "u1", "f2", "f8", "?"))
    rows = nn.to_categorical(*draw.place(labels), classes)
    assert_array_equal(rows, (labels[..., None] == np.arange(classes)).astype("f4"), strict=True)
    if labels.size:
        wrong = labels.astype("f8")
        wrong.flat[-1] = draw.pick(-1, classes, 0.5, np.nan, np.inf, 2.0**63, -(2.0**63))
        with pytest.raises(ValueError, match="is not a class"):
            nn.to_categorical(*draw.place(wrong), classes)


@seeded(15, campaign=6)
def test_a_report_counts_right(draw):
    pytest.importorskip("sklearn")
    rows, classes = draw.size(60, 1), draw.size(7, 2)
    y, outputs = draw.rng.integers(classes, size=rows), draw.coarse((rows, classes))
    labels = draw.pick(y, np.eye(classes)[y]).astype(draw.pick("i8", "u1", "f4"))
    report = nn.metrics.classification_report(*draw.place(labels, outputs), from_logits=True)
    counts = np.zeros((classes, classes), int)
    np.add.at(counts, (y, outputs.argmax(axis=1)), 1)
    assert_array_equal(report.confusion_matrix, counts)
    assert_close(report.accuracy, counts.trace() / rows, 1e-15)
    assert_close(report.recall, counts.diagonal() / np.maximum(counts.sum(axis=1), 1), 1e-15)
    assert_close(report.precision, counts.diagonal() / np.maximum(counts.sum(axis=0), 1), 1e-15)


def draw_stage(draw, dataset, numbers):
    """One more stage on elements `(number, row)`, and the numbers that it gives."""
    count, drops = draw.size(20, 1), draw.pick(False, True)
    kept = len(numbers) - drops * (len(numbers) % count)
    return draw.pick(
        lambda: (dataset.take(count), numbers[:count]),
        lambda: (dataset.skip(count), numbers[count:]),
        lambda: (dataset.repeat(count % 3), numbers * (count % 3)),
        lambda: (dataset.batch(count, drops).unbatch(), numbers[:kept]),
        lambda: (dataset.filter(lambda n, row: n % 3 > 0), [n for n in numbers if n % 3]),
        lambda: (dataset.map(lambda n, row: (n, row)), numbers),
        lambda: (dataset.cache(), numbers),
        lambda: (dataset.prefetch(count), numbers),
    )()


@seeded(40, campaign=25)
def test_any_pipeline_gives_the_rows_of_a_list(draw):
    x = draw.coarse((draw.size(40, 1), *draw.batch(1)))
    numbers, (placed,) = list(range(len(x))), draw.place(x)
    dataset = draw.pick(
        nn.Dataset.from_tensor_slices((np.arange(len(x)), placed)),
        nn.Dataset.zip(nn.Dataset.range(len(x)), nn.Dataset.from_tensor_slices(placed)),
        nn.Dataset.from_tensors((np.arange(len(x)), placed)).unbatch(),
        nn.Dataset.from_generator(lambda: enumerate(placed)),
    )
    for _ in range(draw.integer(0, 4)):
        dataset, numbers = draw_stage(draw, dataset, numbers)
    if is_shuffled := draw.pick(False, True):
        dataset = dataset.shuffle(draw.size(50, 1), seed=1)
    assert dataset.cardinality() in (len(numbers), -2)
    size = draw.size(20, 1)
    for _ in range(2):
        batches = list(dataset.batch(size))
        found = [int(n) for batch, _ in batches for n in batch]
        assert sorted(found) == sorted(numbers) if is_shuffled else found == numbers
        assert all(len(batch) == size for batch, _ in batches[:-1])
        for batch, rows in batches:
            assert_array_equal(rows, x[batch])
