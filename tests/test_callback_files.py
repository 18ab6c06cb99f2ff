"""The callbacks that write files."""

import sys
import threading

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastnn as nn
from fastnn.callbacks import LambdaCallback, ModelCheckpoint, TensorBoard
from networks import assert_same_state, classifier, table
from reference import assert_close, assert_identical

X, Y = table()


def test_each_checkpoint_resumes_to_the_same_end(tmp_path):
    layers = [nn.Dense(9, "tanh"), nn.Dropout(0.3), nn.Dense(3)]
    model = nn.Sequential(layers, seed=0)
    model.compile(nn.AdamW(nn.optimizers.schedules.CosineDecay(0.01, 6)), "cross_entropy")
    saver = ModelCheckpoint(tmp_path / "new" / "{epoch:02d}-{loss:.2f}.safetensors")
    losses = model.fit(X, Y, epochs=3, verbose=0, callbacks=[saver]).history["loss"]
    paths = sorted((tmp_path / "new").iterdir())
    assert [path.stem for path in paths] == [f"0{i + 1}-{losses[i]:.2f}" for i in range(3)]
    for done, path in enumerate(paths, 1):
        resumed = nn.load(path)
        resumed.fit(X, Y, epochs=3, verbose=0, initial_epoch=done)
        assert_same_state(resumed, model)


@pytest.mark.parametrize("weights_only", [False, True])
def test_only_the_best_is_kept_even_across_fits(tmp_path, weights_only):
    model, values, weights = classifier(), iter([3, 1, 2, 1.5]), []

    def log(epoch, logs):
        logs["val_loss"] = next(values)
        weights.append(model.get_weights())

    path = tmp_path / "best.safetensors"
    saver = ModelCheckpoint(path, save_best_only=True, save_weights_only=weights_only)
    for epochs in 3, 1:
        model.fit(X, Y, 32, epochs, 0, [LambdaCallback(on_epoch_end=log), saver])
    model.load_weights(path)
    assert_identical(model.get_weights(), weights[1])


def test_a_name_with_a_validation_score_waits_for_one(tmp_path):
    saver = ModelCheckpoint(tmp_path / "{epoch}-{val_accuracy:.0f}.safetensors")
    classifier().fit(X, Y, 32, 5, 0, [saver], validation_split=0.2, validation_freq=[2, 5])
    assert sorted(path.name[0] for path in tmp_path.iterdir()) == ["2", "5"]


def test_a_folder_is_refused_before_training(tmp_path):
    model = classifier()
    with pytest.raises(IsADirectoryError):
        model.fit(X, Y, callbacks=[ModelCheckpoint(tmp_path)])
    assert model.optimizer.iterations == 0


def read(folder):
    return EventAccumulator(str(folder), {"scalars": 0, "histograms": 0}).Reload()


def test_tensorboard_reads_what_two_fits_wrote(tmp_path):
    model, board = classifier(), TensorBoard(tmp_path, histogram_freq=3)
    first, second = (
        model.fit(X, Y, 32, start + 2, 0, [board], validation_split=0.2, initial_epoch=start)
        for start in (0, 2)
    )
    for run, prefix in ("train", ""), ("validation", "val_"):
        events = read(tmp_path / run)
        assert sorted(events.Tags()["scalars"]) == ["epoch_accuracy", "epoch_loss"]
        for name in "loss", "accuracy":
            points = events.Scalars(f"epoch_{name}")
            expected = first.history[prefix + name] + second.history[prefix + name]
            assert [point.step for point in points] == [0, 1, 2, 3]
            assert_close([point.value for point in points], np.float32(expected))
    events = read(tmp_path / "train")
    for tag, weight in zip(events.Tags()["histograms"], model.get_weights(), strict=True):
        start, end = events.Histograms(tag)
        assert (start.step, end.step, end.histogram_value.num) == (0, 3, weight.size)
        assert end.histogram_value.max == weight.max()


def test_a_failed_fit_leaves_its_epochs_readable_and_no_writer_running(tmp_path):
    def fail(epoch, logs):
        if epoch == 2:
            raise KeyboardInterrupt

    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        classifier().fit(X, Y, 32, 5, 0, [TensorBoard(tmp_path), LambdaCallback(fail)])
    assert [point.step for point in read(tmp_path / "train").Scalars("epoch_loss")] == [0, 1]
    for thread in set(threading.enumerate()) - before:
        thread.join(10)
        assert not thread.is_alive()


def test_a_missing_writer_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(ImportError, match="pip install tensorboardX"):
        TensorBoard()
