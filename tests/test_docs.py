"""The Python examples in the manual run as they are written."""

import re
from pathlib import Path

import pytest

from test_datasets import real_mnist

ROOT = Path(__file__).parent.parent


def run_examples(page):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(example, names)
    return names


def test_the_readme_trains_mnist():
    real_mnist()
    names = run_examples("README.md")
    assert names["accuracy"] > 0.96
    assert names["probabilities"].shape == (10_000, 10)


def test_the_api_page_learns():
    names = run_examples("docs/api.md")
    assert names["history"].history["val_accuracy"][-1] > 0.8
    assert names["input_gradient"].shape == (50, 20)


@pytest.mark.parametrize(
    "page", ["README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: Path(p).name
)
def test_links_lead_to_files(page):
    path = ROOT / page
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", path.read_text())
    assert [link for link in links if not (path.parent / link).exists()] == []
