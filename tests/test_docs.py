"""The manual's snippets and `fastnn` commands run as written, and its links lead somewhere."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

import fastnn as nn
from fastnn.cli import main
from scripts import ROOT, offline_in
from tables import as_csv
from test_datasets import real_mnist

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in ROOT.glob("docs/*.md"))]

# The snippet that reads this folder is a test of its own, so that only it is skipped without it.
DEBIAN_DATA = "/usr/share/datasets/fashion-mnist"

# What must hold of a page's variables once it has run.
OUTCOMES = {
    "README.md": ["accuracy > 0.96", "probabilities.shape == (10_000, 10)"],
    "docs/api.md": [
        "history.history['val_accuracy'][-1] > 0.8",
        "input_gradient.shape == (50, 20)",
    ],
    "docs/cuda.md": ["(on_host == np.maximum(x, 0)).all()"],
    "docs/emulator.md": ["launches", "library.probe"],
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
    return [code for code in snippets(page) if DEBIAN_DATA not in code]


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


@pytest.mark.skipif(not Path(DEBIAN_DATA).is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_the_snippet_for_debians_data_runs():
    (code,) = [code for page in PAGES for code in snippets(page) if DEBIAN_DATA in code]
    exec(code, {"nn": nn})


def commands(page, program):
    """The words of each line that starts with that program. A synopsis, with `[`, is no command."""
    blocks = [block[2] for block in _FENCED.finditer(read(page)) if block[1] in ("sh", "")]
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    found = [shlex.split(line, comments=True) for line in lines if line.startswith(f"{program} ")]
    return [words for words in found if not any(word.startswith("[") for word in words)]


def write_the_readers_tables(rng):
    """Each has every column that the manual's commands name."""
    for name in "data", "penguins", "labelled", "new":
        rows = [
            {
                "mass": round(mass, 2),
                "island": rng.choice(["Biscoe", "Dream"]),
                "species": "Gentoo" if mass > 5 else "Adelie",
                "price": round(10 * mass + rng.normal(), 2),
            }
            for mass in rng.uniform(3, 7, 200).tolist()
        ]
        Path(f"{name}.csv").write_text(as_csv(rows))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page, "fastnn")])
def test_the_fastnn_commands_of_a_page_run(page, rng, tmp_path, capsys):
    with offline_in(tmp_path):
        write_the_readers_tables(rng)
        for words in commands(page, "fastnn"):
            if "mnist" in words:
                real_mnist()
            assert main(words[1:]) == 0, (words, capsys.readouterr().err)
            if "--out" in words:
                assert Path(words[words.index("--out") + 1]).stat().st_size
            else:
                assert capsys.readouterr().out


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page, "make")])
def test_make_knows_the_commands_of_a_page(page):
    for words in commands(page, "make"):
        assert subprocess.check_output([*words, "--dry-run", "--no-print-directory"], cwd=ROOT)


@pytest.mark.parametrize("page", PAGES)
def test_no_snippet_hides_from_these_tests(page):
    """One that is indented, or marked `py` or `bash`, would never run."""
    assert {block[1] for block in _FENCED.finditer(read(page))} <= {"python", "sh", "text", ""}
    assert "```" not in _FENCED.sub("", read(page))


def test_the_files_that_the_architecture_page_names_exist():
    named = re.findall(r"`([\w/]+\.(?:h|cpp|cu|pyi?))`", read("docs/architecture.md"))
    folders = [ROOT / "csrc", ROOT / "python/fastnn"]
    assert named
    assert [name for name in named if not any(any(top.rglob(name)) for top in folders)] == []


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
