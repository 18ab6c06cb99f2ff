"""The scripts in examples/, run as a user runs them, on real MNIST."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from test_datasets import real_mnist, refusing_url


@pytest.fixture
def run(monkeypatch):
    """A function that runs an example and returns its `name: number` lines."""

    def run(name):
        script = Path(__file__).parents[1] / "examples" / name
        out = subprocess.check_output([sys.executable, "-W", "error", script], text=True)
        lines = re.findall(r"^([\w ]+): ([\d.]+)$", out, re.MULTILINE)
        return {label: float(number) for label, number in lines}

    real_mnist()
    monkeypatch.setenv("no_proxy", "*")
    with refusing_url() as url:
        monkeypatch.setenv("FASTNN_MIRROR", url)
        yield run


def test_mnist(run):
    assert run("mnist.py")["test accuracy"] >= 0.97


def test_softmax_regression_gives_what_numpy_gives(run):
    printed = run("softmax_regression.py")
    assert printed["cost in epoch 1"] == pytest.approx(1.18, abs=0.01)
    assert printed["cost in epoch 50"] == pytest.approx(0.30, abs=0.01)
    assert printed["test accuracy"] == pytest.approx(0.919, abs=0.002)
