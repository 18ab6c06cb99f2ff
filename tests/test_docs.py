"""The manual's Python snippets run as they are written, and its links lead somewhere."""

import re

import pytest

from scripts import ROOT, offline_in
from test_datasets import real_mnist

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]

# Snippets that are only compiled, by a phrase in them. Each needs something that is not here.
FRAGMENTS = {
    "docs/cuda.md": "cupy.cuda.Stream",  # CuPy itself
    "docs/data.md": "/usr/share/datasets",  # a Debian package
    "docs/emulator.md": "my_kernels.cu",  # the reader's own file
}

# What must hold of a page's variables once it has run.
OUTCOMES = {
    "README.md": ["accuracy > 0.96", "probabilities.shape == (10_000, 10)"],
    "docs/api.md": [
        "history.history['val_accuracy'][-1] > 0.8",
        "input_gradient.shape == (50, 20)",
    ],
    "docs/migrating.md": ["np.mean(model.predict(x).argmax(axis=1) == y) > 0.85"],
    "docs/sklearn.md": [
        "(labels == y_test).mean() == classifier.score(X_test, y_test) > 0.96",
        "search.score(X_test, y_test) > 0.96",
    ],
    "docs/tutorial.md": ["accuracy > 0.95", "len(history.epoch) < 200"],
}

_FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def snippets(page):
    """Each is padded, so that a traceback gives the page's line numbers."""
    text = read(page)
    blocks = [block for block in _FENCED.finditer(text) if block[1] == "python"]
    return ["\n" * text.count("\n", 0, block.start(2)) + block[2] for block in blocks]


def runnable(page):
    return [code for code in snippets(page) if page not in FRAGMENTS or FRAGMENTS[page] not in code]


def needs_a_gpu(page):
    return any('"cuda"' in code for code in runnable(page))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.cuda] if needs_a_gpu(page) else [])
        for page in PAGES
        if runnable(page) or page in OUTCOMES
    ],
)
def test_a_page_runs(page, request, tmp_path):
    if needs_a_gpu(page):
        request.getfixturevalue("cuda")
    if any(".mnist.load_data()" in code for code in runnable(page)):
        real_mnist()
    names = {"__name__": "__main__"}
    with offline_in(tmp_path):
        for code in runnable(page):
            exec(compile(code, ROOT / page, "exec"), names)
    assert [claim for claim in OUTCOMES.get(page, []) if not eval(claim, names)] == []


@pytest.mark.parametrize("page", FRAGMENTS)
def test_a_fragment_is_one_snippet_of_valid_python(page):
    left_out = [code for code in snippets(page) if code not in runnable(page)]
    assert len(left_out) == 1
    compile(left_out[0], ROOT / page, "exec")


def anchors(text):
    """The names that GitHub gives to the headings."""
    titles = re.findall(r"^#+ (.+)$", _FENCED.sub("", text), re.MULTILINE)
    names = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    repeats = [names[:index].count(name) for index, name in enumerate(names)]
    return [f"{name}-{n}" if n else name for name, n in zip(names, repeats, strict=True)]


def broken_links(path):
    def resolves(link):
        file, _, anchor = link.partition("#")
        target = path.parent / file if file else path
        return target.exists() and (not anchor or anchor in anchors(read(target)))

    links = re.findall(r"\]\((?!https?:)([^)]+)\)", _FENCED.sub("", read(path)))
    return [link for link in links if not resolves(link)]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    assert broken_links(ROOT / page) == []


def test_a_broken_link_is_noticed(tmp_path):
    good = ["#own", "b.md", "b.md#the-nnops-api-v1", "b.md#own", "b.md#own-1"]
    bad = ["#the-nnops-api-v1", "c.md", "b.md#own-2", "b.md#comment"]
    (tmp_path / "a.md").write_text("# Own\n" + " ".join(f"[a]({link})" for link in good + bad))
    (tmp_path / "b.md").write_text("# The `nn.ops` API, v1\n## Own\n## Own\n```\n# comment\n```\n")
    assert broken_links(tmp_path / "a.md") == bad
