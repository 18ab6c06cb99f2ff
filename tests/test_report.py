"""The classification report, against counts and areas worked out from their definitions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastnn.metrics import classification_report


def softmax(z):
    return np.exp(z) / np.exp(z).sum(axis=1, keepdims=True)


def assert_class(report, index, truth, chosen, scores):
    hits = (truth & chosen).sum()
    inside, outside = scores[truth, None], scores[~truth]
    expected = {
        "precision": hits / chosen.sum(),
        "recall": hits / truth.sum(),
        "f1": 2 * hits / (chosen.sum() + truth.sum()),
        "support": truth.sum(),
        "roc_auc": np.mean((inside > outside) + (inside == outside) / 2),
        "average_precision": np.mean([truth[scores >= s].mean() for s in scores[truth]]),
    }
    for name, value in expected.items():
        assert getattr(report, name)[index] == pytest.approx(value), name
    roc, pr = report.roc[index], report.pr[index]
    passed = scores >= roc.thresholds[:, None] - 1e-12
    assert roc.x == pytest.approx(passed[:, ~truth].mean(axis=1))
    assert roc.y == pytest.approx(passed[:, truth].mean(axis=1))
    passed = scores >= pr.thresholds[:, None] - 1e-12
    assert pr.x == pytest.approx(passed[:, truth].mean(axis=1))
    assert pr.y[1:] == pytest.approx([truth[rows].mean() for rows in passed[1:]])


@pytest.mark.parametrize("as_logits", [False, True])
@pytest.mark.parametrize("form", ["numbers", "column", "one-hot", "soft"])
def test_several_classes(rng, form, as_logits):
    y = rng.integers(4, size=90)
    hot = np.eye(4)[y]
    z = rng.normal(size=hot.shape) + hot
    given = {"numbers": y, "column": y[:, None], "one-hot": hot, "soft": 0.6 * hot + 0.1}[form]
    report = classification_report(given, z if as_logits else softmax(z))
    assert_array_equal(report.confusion_matrix, hot.T @ np.eye(4)[z.argmax(axis=1)])
    assert report.accuracy == np.mean(z.argmax(axis=1) == y)
    for index in range(4):
        assert_class(report, index, y == index, z.argmax(axis=1) == index, softmax(z)[:, index])
    assert report.macro.f1 == pytest.approx(report.f1.mean())
    assert report.weighted.recall == pytest.approx(report.accuracy)


@pytest.mark.parametrize("as_logits", [False, True])
@pytest.mark.parametrize("threshold", [None, 0.7])
@pytest.mark.parametrize("outputs", [1, 3])
def test_sigmoid_outputs(rng, outputs, threshold, as_logits):
    y = rng.random((80, outputs)) < 0.4
    z = rng.normal(size=y.shape) + y
    p = 1 / (1 + np.exp(-z))
    chosen = p > (threshold or 0.5)
    report = classification_report(y, z if as_logits else p, threshold=threshold)
    assert report.multi_label == (outputs > 1)
    assert report.accuracy == (chosen == y).all(axis=1).mean()
    for column in range(outputs):
        index = column if outputs > 1 else 1
        assert_class(report, index, y[:, column], chosen[:, column], p[:, column])
        table = report.confusion_matrix[column] if outputs > 1 else report.confusion_matrix
        assert table[0, 1] == (chosen & ~y)[:, column].sum()
    if outputs == 1:
        assert_class(report, 0, ~y[:, 0], ~chosen[:, 0], 1 - p[:, 0])


@pytest.mark.parametrize("logits", [[[900], [800], [-5]], [[0, 900], [0, 800], [5, 0]]])
def test_logits_keep_their_order_where_probabilities_round_to_one(logits):
    assert_array_equal(classification_report([1, 0, 0], logits).roc_auc, [1, 1])


def test_guesses_can_be_overruled():
    assert classification_report([1, 1], [0.2, 0.3]).accuracy == 0
    assert classification_report([1, 1], [0.2, 0.3], from_logits=True).accuracy == 1
    y, p = np.eye(2), [[0.9, 0.8], [0.1, 0.9]]
    assert classification_report(y, p).accuracy == 1
    assert classification_report(y, p, multi_label=True).accuracy == 0.5


def test_an_absent_class_has_no_curve_and_no_part_in_the_means():
    report = classification_report([0, 0, 2], np.eye(3)[[0, 2, 2]], ["ant", "bee", "cat"])
    assert_array_equal(report.confusion_matrix, [[1, 0, 1], [0, 0, 0], [0, 0, 1]])
    assert_allclose(report.roc_auc, [0.75, np.nan, 0.75])
    assert str(pickle.loads(pickle.dumps(report))).splitlines() == [
        "               precision  recall      F1  ROC AUC  PR AUC  support",
        "ant               1.0000  0.5000  0.6667   0.7500  0.8333        2",
        "bee               0.0000  0.0000  0.0000        -       -        0",
        "cat               0.5000  1.0000  0.6667   0.7500  0.5000        1",
        "",
        "macro mean        0.7500  0.7500  0.6667   0.7500  0.6667        3",
        "weighted mean     0.8333  0.6667  0.6667   0.7500  0.7222        3",
        "",
        "accuracy: 0.6667 of 3",
    ]


@pytest.mark.parametrize(
    ("y", "p"), [([0], [0.1]), ([1, 1], [[0, 1, 0]] * 2), ([[0, 0]] * 2, [[0.1, 0.2]] * 2)]
)
def test_data_of_one_class_prints(y, p):
    assert "1.0000 of" in str(classification_report(y, p))


def test_arrays_of_a_device(device):
    assert classification_report(device.put(np.arange(3)), device.put(np.eye(3))).accuracy == 1


@pytest.mark.parametrize(
    ("y", "p", "options", "message"),
    [
        ([0, 1], np.eye(3), {}, "2 rows, but y_pred has 3"),
        ([0, 1, 3], np.eye(3), {}, "label 3.* in row 2"),
        ([0, 1, 2], [0, 1, 2], {}, "without argmax"),
        ([0, 1], [0.1, np.nan], {}, "y_pred has nan in row 1"),
        ([], [], {}, "one row for each example"),
        (np.eye(3)[:, :2], np.eye(3), {}, "2 columns, but y_pred has 3"),
        ([[2, 1]], [[0.1, 0.2]], {}, "targets are 0 or 1"),
        ([[1, 1]], [[0.1, 0.2]], {"multi_label": False}, "add up to 1"),
        ([0, 1], [0.1, 2], {"from_logits": False}, "not a probability"),
        ([0, 1], np.eye(2), {"threshold": 0.2}, "threshold is for"),
        ([0, 1], np.eye(2), {"class_names": ["a"]}, "2 classes, but 1 class_names"),
    ],
)
def test_bad_input(y, p, options, message):
    with pytest.raises(ValueError, match=message):
        classification_report(y, p, **options)
