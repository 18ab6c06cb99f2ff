"""Where the examples and the manual's snippets run."""

import contextlib
from pathlib import Path

import pytest

from test_datasets import refusing_url

ROOT = Path(__file__).parents[1]


@contextlib.contextmanager
def offline_in(folder):
    """Works in that folder, with every download refused."""
    with pytest.MonkeyPatch.context() as patch, refusing_url() as url:
        patch.chdir(folder)
        patch.setenv("no_proxy", "*")
        patch.setenv("FASTNN_MIRROR", url)
        yield
