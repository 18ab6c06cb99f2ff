"""The `fastnn` command. Its only mirror here is a loopback port that refuses connections."""

import re
import signal
import subprocess
import sys

import numpy as np
import pytest

import fastnn as nn
from fastnn import _cpu
from fastnn.cli import main
from test_datasets import ARRAYS, IMAGES, LABELS, real_mnist, refusing_url, synthetic, write_folder


@pytest.fixture(autouse=True)
def no_mirror(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with refusing_url() as url:
        monkeypatch.setenv("FASTNN_MIRROR", url)
        yield


@pytest.fixture
def no_data(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTNN_DATA", str(tmp_path))


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "images", ARRAYS)


@pytest.fixture
def run(capsys):
    """A function that runs the command, checks its status, and returns stdout and error lines."""

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as raised:
            sys.exit(main([str(argument) for argument in arguments]))
        out, err = capsys.readouterr()
        assert raised.value.code == status, err
        return out, err.splitlines()

    return run


def losses(out):
    return [float(loss) for loss in re.findall(r"\bloss:? (\S+)", out)]


def accuracy(out):
    return float(re.search(r"^test accuracy: (\S+)\ntime: [\d.]+ s", out, re.MULTILINE)[1])


def test_the_default_trains_on_mnist(run):
    real_mnist()
    out, err = run("train")
    assert "784-128-10 on mnist" in out
    assert len(losses(out)) == 5
    assert accuracy(out) >= 0.97
    assert not err


def test_without_mnist_the_default_says_so_and_trains_on_the_digits(run, no_data):
    pytest.importorskip("sklearn")
    out, [notice] = run("train")
    assert "MNIST is unavailable" in notice
    assert "64-128-10 on digits" in out
    assert accuracy(out) >= 0.96


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist"])
def test_a_named_data_set_never_falls_back(run, no_data, name):
    pytest.importorskip("pooch")
    out, [error] = run("train", name, status=1)
    assert f"cannot download {name}" in error.lower()
    assert not out


def test_the_digits_without_scikit_learn(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    _, [error] = run("train", "digits", status=1)
    assert "pip install scikit-learn" in error


@pytest.mark.parametrize(("hidden", "widths"), [("16,8", [16, 8]), ("0", [])])
def test_the_options_describe_the_model_and_its_training(run, folder, hidden, widths):
    options = f"--hidden {hidden} --epochs 3 --batch-size 7 --optimizer sgd --lr 0.2 --seed 5"
    out, _ = run("train", folder, *options.split(), "--device", "cpu")
    relus = [nn.Dense(units, "relu") for units in widths]
    scale = nn.Rescaling(1 / int(ARRAYS[IMAGES].max()))
    model = nn.Sequential([nn.Flatten(), scale, *relus, nn.Dense(3, "softmax")], seed=5)
    model.compile(optimizer=nn.SGD(0.2), loss="cross_entropy")
    history = model.fit(ARRAYS[IMAGES], ARRAYS[LABELS], epochs=3, batch_size=7, verbose=0)
    assert losses(out) == pytest.approx(history.history["loss"], abs=1e-4)


def test_a_folder_may_hold_any_numbers(run, tmp_path):
    arrays = {
        name: array * np.float32(-40) if "images" in name else array.astype(np.int32) * 1000 - 1
        for name, array in ARRAYS.items()
    }
    out, _ = run("train", write_folder(tmp_path, arrays), "--epochs", 20)
    assert "20-128-3" in out
    assert accuracy(out) == 1


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("", 2, "required"),
        ("fly", 2, "invalid choice"),
        ("train --epochs 0", 2, "--epochs: '0' is not a whole number"),
        ("train --batch-size 1.5", 2, "--batch-size: '1.5'"),
        ("train --hidden 64,-3", 2, "--hidden: '-3'"),
        ("train --lr nan", 2, "--lr: 'nan' is not a positive number"),
        ("train --lr 0,1", 2, "--lr: '0,1'"),
        ("train --seed -1", 2, "--seed: '-1'"),
        ("train --optimizer magic", 2, "adam"),
        ("train --device gpu", 1, "'cpu', 'cuda' or 'cuda:N'"),
        ("train minst", 1, "'minst' is neither a folder nor one of mnist"),
    ],
)
def test_a_bad_argument_gives_one_line(run, arguments, status, cause):
    out, [error] = run(*arguments.split(), status=status)
    assert error.startswith("fastnn: error: ")
    assert cause in error
    assert not out


def test_a_bad_file_gives_one_line(run, folder):
    (folder / LABELS).write_text("label\n1\n")
    _, [error] = run("train", folder, status=1)
    assert f"{LABELS}: not an IDX file" in error


def test_other_data_in_the_place_of_mnist_is_an_error(run, no_data, tmp_path):
    write_folder(tmp_path / "mnist", synthetic())
    _, [error] = run("train", status=1)
    assert "checksum is not that of MNIST" in error


@pytest.mark.parametrize(
    ("part", "value", "cause"), [("labels", np.uint8(0), "every label"), ("images", np.nan, "NaN")]
)
def test_unusable_data_gives_one_line(run, tmp_path, part, value, cause):
    arrays = {name: array * value if part in name else array for name, array in ARRAYS.items()}
    _, [error] = run("train", write_folder(tmp_path, arrays), status=1)
    assert cause in error


def test_divergence_gives_one_line(run, folder):
    _, [error] = run("train", folder, "--optimizer", "sgd", "--lr", "1e30", status=1)
    assert "learning rate" in error


@pytest.mark.parametrize(
    ("stop", "status", "message"),
    [
        (lambda process: process.send_signal(signal.SIGINT), 130, "fastnn: interrupted\n"),
        (lambda process: process.stdout.close(), 141, ""),
    ],
    ids=["Ctrl-C", "closed pipe"],
)
def test_stopping_prints_no_traceback(folder, stop, status, message):
    with subprocess.Popen(
        [sys.executable, "-m", "fastnn", "train", folder, "--epochs", "1000000"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs, and so their children, with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline().startswith("training")
            stop(process)
            assert process.communicate(timeout=60)[1] == message
            assert process.returncode == status
        finally:
            process.kill()


@pytest.mark.parametrize("has_openmp", [True, False])
def test_info(run, no_data, tmp_path, monkeypatch, has_openmp):
    monkeypatch.setattr(_cpu, "has_openmp", has_openmp)
    out, _ = run("info")
    facts = dict(line.split(": ", 1) for line in out.splitlines())
    assert facts["version"] == nn.__version__
    assert re.findall(r"\w+", facts["instruction set"]) == [
        _cpu.get_isa(),
        "supported",
        *_cpu.supported_isas(),
    ]
    assert facts["threads"].split()[0] == str(nn.get_num_threads())
    assert ("without OpenMP, so single-threaded" in facts["threads"]) != has_openmp
    assert facts["data folder"] == str(tmp_path)
    assert facts["gpu"]
