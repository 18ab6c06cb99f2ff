"""The plots hold the right numbers and text, and leave nothing behind."""

import gc
import io
import weakref

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_array_equal

import fastnn as nn
from fastnn import plot
from fastnn.metrics import classification_report

NAMES = [r"$\oops$", "_under", r"a \$ b"]
X = np.random.default_rng(0).normal(size=(60, 2)) * [1, 3]
Y = (X[:, 0] > 0).astype(int) + (X[:, 1] > 1)


def trained(units=8):
    model = nn.Sequential([nn.Dense(units, "tanh"), nn.Dense(3, "softmax")], seed=0)
    model.compile(nn.Adam(0.03), "cross_entropy", ["accuracy"])
    model.fit(X, Y, epochs=4, verbose=0, validation_split=0.2)
    return model


def report_of(model):
    return classification_report(Y, model.predict(X), NAMES)


def texts(figure):
    return {text.get_text() for text in figure.findobj(Text)}


NAMED = {
    "curves": lambda m, **o: plot.learning_curves(dict.fromkeys(NAMES, m.history), **o),
    "confusion": lambda m, **o: plot.confusion_matrix(report_of(m), **o),
    "roc": lambda m, **o: plot.roc(report_of(m), **o),
    "pr": lambda m, **o: plot.precision_recall(report_of(m), **o),
    "boundary": lambda m, **o: plot.decision_boundary(m, X, Y, NAMES, steps=20, **o),
}
WITH_AX = {
    **NAMED,
    "size": lambda m, **o: plot.loss_against_size([m], X, Y, **o),
    "surface": lambda m, **o: plot.loss_surface(m, X, Y, steps=3, **o),
}
ALL = {**WITH_AX, "images": lambda m: plot.images(np.ones((3, 4)), [0, 1, 2], None, NAMES)}


@pytest.mark.parametrize("name", ALL)
def test_a_figure_shows_itself_with_plain_text_and_is_freed(name):
    figure = ALL[name](trained())
    assert figure._repr_png_().startswith(b"\x89PNG")  # as TeX, the first name would raise
    if name not in ("size", "surface"):
        assert all(any(label in text for text in texts(figure)) for label in NAMES)
    assert pyplot.get_fignums() == []
    alive = weakref.ref(figure)
    del figure
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("name", WITH_AX)
def test_drawing_on_given_axes(name):
    figure = Figure()
    left, right = (part.subplots() for part in figure.subfigures(1, 2))
    assert WITH_AX[name](trained(), ax=right) is figure
    assert right.has_data()
    assert not left.has_data()


def test_learning_curves_hold_the_history():
    history = trained().history
    for given in history, history.history:
        panels = plot.learning_curves(given, log=True).axes
        assert [ax.get_yscale() for ax in panels] == ["log", "linear"]
        for ax, name in zip(panels, ["loss", "accuracy"], strict=True):
            for line, key in zip(ax.lines, [name, f"val_{name}"], strict=True):
                assert_array_equal(line.get_data(), [[1, 2, 3, 4], history.history[key]])
            assert [line.get_linestyle() for line in ax.lines] == ["-", "--"]


def test_learning_curves_place_each_score_at_its_epoch():
    options = {"initial_epoch": 4, "validation_split": 0.2, "validation_freq": 2, "verbose": 0}
    figure = plot.learning_curves(trained().fit(X, Y, epochs=8, **options), "loss")
    assert [list(line.get_xdata()) for line in figure.axes[0].lines] == [[5, 6, 7, 8], [6, 8]]


def test_a_boundary_stays_where_a_logarithm_is_defined():
    logarithm = nn.Normalization(transform="log", mean=0, variance=1)
    model = nn.Sequential([logarithm, nn.Dense(3)], seed=0)
    assert plot.decision_boundary(model, np.exp(X), Y, steps=9).axes[0].get_xlim()[0] > 0


def test_a_surface_leaves_frozen_layers_still(monkeypatch):
    model, seen = trained(), []
    model.layers[0].trainable = False
    monkeypatch.setattr(nn.Sequential, "set_weights", lambda self, weights: seen.append(weights))
    plot.loss_surface(model, X, Y, steps=2)
    moved = [(a != b).any() for a, b in zip(seen[-1], model.parameters, strict=True)]
    assert moved == [False, False, True, True]


def test_confusion_matrices_hold_the_counts():
    report = classification_report([0, 0, 0, 2], np.eye(3)[[0, 2, 2, 2]])
    shown = plot.confusion_matrix(report, normalize=True).axes[0].images[0].get_array()
    assert_array_equal(shown, [[1 / 3, 0, 2 / 3], [0, 0, 0], [0, 0, 1]])
    report = classification_report([[1, 1], [1, 0], [1, 0]], [[1, 1], [0, 1], [0, 1]])
    ax = plot.confusion_matrix(report).axes[0]
    assert_array_equal(ax.images[0].get_array(), [[1, 2, 0, 0], [1, 0, 2, 0]])
    assert ax.get_xticklabels()[1].get_text() == "false\nnegative"


def test_curves_of_chosen_classes():
    report = report_of(trained())
    for draw, curves in (plot.roc, report.roc), (plot.precision_recall, report.pr):
        lines = draw(report, ["_under", 0]).axes[0].lines
        assert_array_equal(lines[0].get_data(), curves[1][:2])
        assert_array_equal(lines[1].get_data(), curves[0][:2])


def test_of_many_classes_the_worst_are_named(rng):
    y = np.arange(300) % 60
    report = classification_report(y, rng.normal(size=(300, 61)))
    labels = [text.get_text() for text in plot.roc(report).axes[0].get_legend().get_texts()]
    assert [int(label.split()[0]) for label in labels] == [*report.roc_auc.argsort()[:5], 55]
    figure = plot.confusion_matrix(report)
    figure.savefig(io.BytesIO(), format="svg")
    assert len(figure.axes[0].get_xticks()) == 31


def test_loss_against_size_sorts_the_models():
    small, large = trained(2), trained(9)
    figure = plot.loss_against_size([large, small], X, Y, validation_data=(X[:9], Y[:9]))
    for line, rows in zip(figure.axes[0].lines, [60, 9], strict=True):
        losses = [model.evaluate(X[:rows], Y[:rows]).loss for model in (small, large)]
        assert_array_equal(line.get_data(), [[15, 57], losses])


def test_the_surface_of_a_line_is_drawn_over_its_two_weights(monkeypatch):
    x, y = X[:, :1], 2 * X[:, 0] + X[:, 1]
    model = nn.Sequential([nn.Input((1,)), nn.Dense(1)])
    model.compile("sgd", "mse")
    model.set_weights([[[3]], [-1]])
    ax, drawn = Figure().subplots(), []
    contourf = ax.contourf
    monkeypatch.setattr(ax, "contourf", lambda *a, **o: drawn.extend(a) or contourf(*a, **o))
    plot.loss_surface(model, x, y, span=2, steps=3, ax=ax)
    assert_array_equal(drawn[:2], [[1, 3, 5], [-3, -1, 1]])
    expected = [[np.mean((w * x[:, 0] + b - y) ** 2) for w in drawn[0]] for b in drawn[1]]
    assert np.array(drawn[2]) == pytest.approx(np.array(expected), rel=1e-5)


def test_a_surface_never_writes_the_weights():
    model = trained()
    before = model.get_weights()
    for weight in model.parameters:
        weight.flags.writeable = False
    plot.loss_surface(model, X, Y, steps=3)
    with pytest.raises(ValueError, match="not a class"):
        plot.loss_surface(model, X, Y + 5)
    for weight, expected in zip(model.parameters, before, strict=True):
        assert_array_equal(weight, expected)


@pytest.mark.parametrize("shape", [(16,), (4, 5), (4, 5, 1), (4, 5, 3)])
def test_images_and_their_titles(rng, shape):
    x, p = rng.integers(256, size=(3, *shape)), [[0.9, 0.1], [0.7, 0.3], [0.2, 0.8]]
    titles = [ax.get_title() for ax in plot.images(x, [0, 1, 1], p, ["a", "b"], count=2).axes]
    assert titles == ["a (90%)", "a (70%)\ntrue: b"]
    (ax,) = plot.images(x, [0, 1, 1], p, only_mistakes=True).axes
    assert np.ravel(ax.images[0].get_array().data) == pytest.approx(x[1].ravel() / x[1].max())
    assert "No mistakes" in texts(plot.images(x, [0, 0, 1], p, only_mistakes=True))


def test_a_boundary_lies_where_the_model_puts_it():
    model = nn.Sequential([nn.Input((2,)), nn.Dense(1, "sigmoid")])
    model.set_weights([[[2], [-1]], [0.5]])
    ax = plot.decision_boundary(model, X, Y > 0).axes[0]
    boundary, points = ax.collections
    assert abs(boundary.get_paths()[0].vertices @ [2, -1] + 0.5).max() < 0.1
    assert_array_equal(points.get_offsets(), X)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda m: plot.learning_curves({}), "no epochs"),
        (lambda m: plot.learning_curves(m.history, "mae"), "has loss, accuracy"),
        (lambda m: plot.roc(Y), "classification_report"),
        (lambda m: plot.roc(report_of(m), ["dog"]), "no class 'dog'"),
        (lambda m: plot.roc(classification_report([1], [0.9])), "no curve"),
        (lambda m: plot.roc(report_of(m), ax=Figure().subplots(2)), "one matplotlib Axes"),
        (lambda m: plot.images(X), "flattened squares"),
        (lambda m: plot.images(np.ones((2, 4)), Y), "2 rows, but y_true has 60"),
        (lambda m: plot.decision_boundary(m, np.ones((4, 3)), Y), r"\(rows, 2\)"),
    ],
)
def test_bad_input(draw, message):
    with pytest.raises((TypeError, ValueError), match=message):
        draw(trained())
