"""Writes that fail lose nothing, and files that are wrong say how."""

import errno
import json
import os
import pickle
import resource
import signal
import stat
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import fastnn as nn
from networks import assert_same_state, classifier, table
from processes import attempt
from reference import assert_identical
from saved_models import bits, every_layer, train


@pytest.fixture(scope="module")
def model():
    return train(every_layer())


@pytest.fixture
def path(tmp_path, model):
    model.save(tmp_path / "model")
    return tmp_path / "model"


@pytest.fixture(params=["save", "export_onnx"])
def write(request):
    return getattr(every_layer(), request.param)


def test_a_full_disk_keeps_the_old_file(path, write):
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.filename == str(path)
    assert (os.listdir(path.parent), path.read_bytes()) == (["model"], before)


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("error", [OSError(errno.EIO, "broken"), KeyboardInterrupt()])
def test_a_late_failure_keeps_the_old_file(path, write, monkeypatch, call, error):
    def fail(*arguments):
        raise error

    before = path.read_bytes()
    monkeypatch.setattr(os, call, fail)
    with pytest.raises(type(error)):
        write(path)
    assert (os.listdir(path.parent), path.read_bytes()) == (["model"], before)


@pytest.mark.parametrize(
    "write",
    [
        "model.save(path)",
        "model.export_onnx(path)",
        "model.fit(*table(), verbose=0, callbacks=nn.ModelCheckpoint(path))",
    ],
)
def test_a_kill_in_the_middle_of_a_write_keeps_the_old_file(path, write):
    """A limit on the file's size marks the moment, when part of the data is written."""
    code = f"""
        import resource
        from networks import classifier, table
        model, path, sys.dont_write_bytecode = classifier(), {str(path)!r}, True
        signal.signal(signal.SIGXFSZ, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))
        {write}
    """
    before = path.read_bytes()
    assert attempt(code).returncode == -signal.SIGKILL
    assert sorted(file.stat().st_size for file in path.parent.iterdir()) == [300, len(before)]
    assert path.read_bytes() == before


def test_a_full_disk_at_a_checkpoint_keeps_the_last_one_and_the_epoch(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "full")

    def fill(epoch, logs):
        if epoch == 2:
            monkeypatch.setattr(os, "fsync", fail)

    model, twin, path = classifier(), classifier(), tmp_path / "model"
    callbacks = [nn.LambdaCallback(on_epoch_begin=fill), nn.ModelCheckpoint(path)]
    with pytest.raises(OSError, match="full"):
        model.fit(*table(), epochs=5, verbose=0, callbacks=callbacks)
    twin.fit(*table(), epochs=2, verbose=0)
    assert_same_state(nn.load(path), twin)
    twin.fit(*table(), verbose=0)
    assert_same_state(model, twin)
    assert (model.history.epoch, os.listdir(tmp_path)) == ([0, 1, 2], ["model"])


def test_links_permissions_and_long_names(tmp_path, write):
    link, target, plain = tmp_path / "link", tmp_path / ("n" * 255), tmp_path / "plain"
    link.symlink_to(target.name)
    plain.touch()
    write(link)
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o640)
    write(link)
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_paths_that_cannot_be_used(tmp_path, model):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="Not a regular file"):
        model.save(tmp_path / "pipe")
    for use in model.save, nn.load:
        with pytest.raises(IsADirectoryError):
            use(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere/model"):
        nn.load(tmp_path / "nowhere/model")
    with pytest.raises(IsADirectoryError, match="one file, not a folder"):
        model.save(f"{tmp_path}/nowhere/")
    assert os.listdir(tmp_path) == ["pipe"]


@pytest.mark.parametrize("method", ["save", "save_weights"])
def test_missing_folders_are_made(tmp_path, model, method):
    getattr(model, method)(tmp_path / "runs/first/model")
    assert_identical(nn.load(tmp_path / "runs/first/model").get_weights(), model.get_weights())


def test_a_model_that_is_not_fit_to_save_replaces_nothing(path, model):
    broken = every_layer()
    broken.parameters[1][0, 0] = np.nan
    with pytest.raises(ValueError, match="kernel of layer 'dense' is not finite"):
        broken.save(path)
    with pytest.raises(ValueError, match="not built"):
        nn.Sequential([nn.Dense(2)]).save(path)
    assert bits(nn.load(path)) == bits(model)


def test_truncated_and_foreign_files(path):
    whole = path.read_bytes()
    cuts = [whole[:size] for size in (0, 5, 8, 100, len(whole) // 2, len(whole) - 1)]
    for content in *cuts, whole + b"x", pickle.dumps([1] * 50), b"PK\3\4" * 9, b"<html></html>":
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"cannot load .*model: it is cut short, damaged"):
            nn.load(path)
    for metadata, message in (
        (None, "not a fastnn model"),
        ({"fastnn": "{"}, "not JSON"),
        ({"fastnn": "[]"}, "must be a dict"),
        ({"fastnn": "[" * 100_000}, "cannot load"),
    ):
        safetensors.numpy.save_file({"weight": np.zeros(2)}, path, metadata)
        with pytest.raises(ValueError, match=message):
            nn.load(path)


def read(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["fastnn"]), safetensors.numpy.load(path.read_bytes())


def rewrite(path, description, tensors):
    path.write_bytes(safetensors.numpy.save(tensors, {"fastnn": json.dumps(description)}))


KERNEL = "layers.3.kernel"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d, t: d.update(version=99, layers=None), "version 99.*upgrade fastnn"),
        (lambda d, t: d.update(input_shape=[10**12]), r"layers.3.kernel' has shape \(6, 8\)"),
        (lambda d, t: d.update(dtype="float64"), "is F32, not F64"),
        (lambda d, t: d.pop("random"), "lacks the field 'random'"),
        (lambda d, t: d["layers"][3].update(units=10**9), r"needs \(6, 1000000000\)"),
        (lambda d, t: d["layers"][1].update(input_dim=10**12), "embeddings' has shape"),
        (lambda d, t: d["layers"][3].update(kind="Sequential"), "layer 'Sequential' is unknown"),
        (lambda d, t: d["layers"][3].update(groups=2), "field 'groups' of the layer 'dense'"),
        (lambda d, t: d["layers"][3].update(trainable="no"), "trainable must be a bool"),
        (lambda d, t: d["layers"][3].update(use_bias=False), "no place for .*layers.3.bias"),
        (lambda d, t: d["training"].update(steps=2**64), "steps is too large"),
        (lambda d, t: d["training"].update(slots=["first_moment"]), "its optimizer keeps"),
        (lambda d, t: t.pop(KERNEL), "needs the tensor 'layers.3.kernel'"),
        (lambda d, t: t.pop(f"optimizer.first_moment.{KERNEL}"), "needs the tensor 'optimizer"),
        (lambda d, t: t.update({KERNEL: t[KERNEL] * np.nan}), "not finite"),
        (lambda d, t: t.update({"layers.0.mean": np.zeros(3)}), "statistics of shape"),
    ],
)
def test_a_description_that_is_wrong_costs_no_memory(path, change, message):
    description, tensors = read(path)
    change(description, tensors)
    rewrite(path, description, tensors)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            nn.load(path)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def test_any_wrong_value_loads_or_raises_value_error(path):
    description, tensors = read(path)
    refused = 0
    for node, key in list(places(description)):
        right = node[key]
        for node[key] in None, "x", -1, 10**400, [[]], {}:
            rewrite(path, description, tensors)
            try:
                nn.load(path)
            except ValueError as error:
                refused += str(error).startswith("cannot load")
        node[key] = right
    assert refused > 500
