"""`fastnn train`, `evaluate` and `predict` on tables."""

import csv
import datetime
import gzip
import io
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastnn as nn
import test_cli
from fastnn.cli import main
from fastnn.tables._files import Layout, read_table
from fastnn.tables._splits import hold_out
from fastnn.tables._targets import Target
from tables import as_csv, orders, shared_table

pytest.importorskip("clevercsv")

run = test_cli.run

ROWS = orders()
CLEAN = as_csv(ROWS)
HEADER, *LINES = CLEAN.splitlines(keepends=True)
COST = ["--target", "cost", "--drop", "size"]
SIZE = ["--target", "size", "--drop", "cost"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(CLEAN, "clean.csv")


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    data = write(CLEAN, folder / "clean.csv")
    for options in COST, SIZE:
        assert main(["train", str(data), *options, "--out", str(folder / options[1])]) == 0
    return folder


def write(content, name="data.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def scores(out, name):
    """The model's and the baseline's."""
    return [float(score) for score in re.search(rf"^  {name} +(\S+) +(\S+)$", out, re.M).groups()]


def parse(out, **dialect):
    return list(csv.reader(io.StringIO(out, newline=""), **dialect))


def german(cell):
    if isinstance(cell, float):
        return f"{cell:,}".translate(str.maketrans(".,", ",."))
    return cell.strftime("%d.%m.%Y") if isinstance(cell, datetime.date) else cell


def dated(pattern):
    return as_csv(ROWS, lambda c: c.strftime(pattern) if isinstance(c, datetime.date) else c)


@pytest.mark.parametrize(
    ("name", "target", "task", "score", "least"),
    [
        ("penguins.csv", "species", "classification", "accuracy", 0.97),
        ("diamonds.csv", "price", "regression", "R2", 0.975),
    ],
)
def test_the_defaults_on_real_tables(run, name, target, task, score, least):
    out, err = run("train", shared_table(name), "--target", target)
    assert out.startswith(f"task: {task}")
    assert scores(out, score)[0] >= least
    assert not err


def test_the_report_is_of_the_saved_model_on_rows_that_left_no_trace_in_it(run):
    costs = np.array([row["cost"] for row in ROWS])
    kept, held = hold_out(Target("cost", costs), 0.2, seed=0)
    out, _ = run("train", "clean.csv", *COST, "--out", "first")
    errors = nn.load("first").predict([ROWS[row] for row in held]) - costs[held]
    expected = [abs(errors).mean(), abs(costs[held] - costs[kept].mean()).mean()]
    assert scores(out, "MAE") == pytest.approx(expected, rel=1e-4)
    assert "on 48 rows" in out

    changes = {"weight": 1e4, "depth": None, "region": "mars", "cost": -5.5}
    rows = [row | changes if number in held else row for number, row in enumerate(ROWS)]
    run("train", write(as_csv(rows)), *COST, "--out", "second")
    assert Path("first").read_bytes() == Path("second").read_bytes()


@pytest.mark.parametrize(
    ("content", "options", "note"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), "", None),
        (CLEAN.replace("\n", "\r"), "", None),
        (as_csv(ROWS, german, delimiter=";"), "", None),
        (as_csv(ROWS, german), "--decimal , --date-order dmy", None),
        (as_csv(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL), "", None),
        (as_csv(ROWS, delimiter="~"), "--delimiter ~", None),
        (CLEAN.replace(",", " , ").replace("\n", ",\n"), "", None),
        (CLEAN.replace("north", " North").replace("ô", "o\u0302"), "", None),
        (CLEAN.replace("north", "north\0", 1).replace("south", "south.", 1), "", None),
        (as_csv([dict(reversed(row.items())) for row in ROWS]), "", None),
        (CLEAN.encode("cp1252"), "--encoding cp1252", None),
        (CLEAN.encode("utf-16"), "--encoding utf-16", None),
        (dated("%m/%d/%y"), "", None),
        (dated("%d %b %Y"), "", None),
        (dated("%Y%m%d"), "", None),
        ("Orders, by cost\n\nexported,today,,,,\n" + CLEAN, "", "took line 4 as the header"),
        ('"An open quote\n' + CLEAN, "--skip-rows 1", None),
        (HEADER + "\n,,,,,\n" + "".join(LINES), "", "skipped 2 empty rows, the first at line 2"),
    ],
    ids=lambda value: "" if len(value or "") > 40 else None,
)
def test_other_spellings_give_the_clean_files_results(run, models, content, options, note):
    data, model = write(content), models / "cost"
    _, err = run("train", data, *COST, "--out", "model", *options.split())
    assert [note in line for line in err] == [True] * bool(note)
    assert np.array_equal(nn.load("model").predict(ROWS), nn.load(model).predict(ROWS))
    for command in "predict", "evaluate":
        assert run(command, model, data, *options.split())[0] == run(command, model, "clean.csv")[0]


def test_files_frames_and_dicts_give_the_same_predictions(run, models):
    pd = pytest.importorskip("pandas")
    parquet = pytest.importorskip("pyarrow.parquet")
    rows = [ROWS[0] | {"weight": None, "region": None, "day": None}, *ROWS[1:]]
    model = nn.load(models / "cost")
    expected = model.predict(rows).tolist()
    write(as_csv(rows).upper())
    assert model.predict(pd.read_csv("data.csv")).tolist() == expected
    assert [
        float(cost) for [cost] in parse(run("predict", models / "cost", "data.csv")[0])[1:]
    ] == expected
    pd.DataFrame(rows).astype({"region": "category"}).to_parquet("data.parquet")
    run("predict", models / "cost", "data.parquet", "--keep", "day", "--out", "out.parquet")
    assert parquet.read_table("out.parquet").to_pydict() == {
        "day": [row["day"] for row in rows],
        "predicted_cost": expected,
    }


def test_predict_keeps_rows_and_columns_and_disarms_formulas(run, models):
    notes = ["=1+1", "-5", "-1,5e3", "+A1", "@x", " =1", "-2+3", "007", 'a "b",\r=c', "", "\tx"]
    rows = [{"=note": note, **row, "region": "new"} for note, row in zip(notes, ROWS, strict=False)]
    write(as_csv(rows, quoting=csv.QUOTE_ALL))
    run(
        "predict",
        models / "size",
        "data.csv",
        "--keep",
        "=note,Weight",
        "--proba",
        "--out",
        "o.tsv",
    )
    header, *lines = parse(Path("o.tsv").read_bytes().decode(), delimiter="\t")
    assert header == [
        "'=note",
        "weight",
        "predicted_size",
        "probability_large",
        "probability_small",
    ]
    kept, weights, labels, *shares = map(list, zip(*lines, strict=True))
    assert kept == [f"'{n}" if i in (0, 3, 4, 5, 6, 10) else n for i, n in enumerate(notes)]
    assert weights == [str(row["weight"]) for row in rows]
    model = nn.load(models / "size")
    assert labels == model.predict(rows).tolist()
    assert np.allclose(np.array(shares, float).T, model.predict_proba(rows))


def test_a_formula_behind_another_separator_is_quoted(run, models):
    rows = [ROWS[0] | {"note": "a;=1"}, ROWS[1] | {"note": "b\t=1"}]
    out, _ = run("predict", models / "size", write(as_csv(rows)), "--keep", "note")
    assert re.fullmatch('note,predicted_size\n"a;=1",\\w+\n"b\t=1",\\w+\n', out)


def test_a_kept_column_cannot_pass_for_the_prediction(run, models):
    data = write(as_csv([row | {"predicted_size": "old"} for row in ROWS]))
    _, [error] = run("predict", models / "size", data, "--keep", "predicted_size", status=1)
    assert "two columns would be named 'predicted_size'" in error


def test_the_file_behind_standard_output_is_not_replaced(models):
    command = [sys.executable, "-m", "fastnn", "predict", models / "size", "clean.csv"]
    with open(write("earlier lines\n", "log"), "a") as log:
        done = subprocess.run(
            [*command, "--out", "/dev/stdout"], stdout=log, stderr=subprocess.PIPE, check=False
        )
    assert (done.returncode, Path("log").read_text()) == (1, "earlier lines\n")
    assert b"is standard output" in done.stderr


def test_a_footnote_that_becomes_a_class_is_named(run):
    rows = [*ROWS, dict.fromkeys(ROWS[0], "") | {"size": "Source: a survey"}]
    _, [note] = run("train", write(as_csv(rows)), *SIZE, "--epochs", 1)
    assert "1 label in only one row, the first at line 242: 'Source: a survey'" in note


def test_an_unseen_category_is_accepted_with_a_note(run, models):
    out, [note] = run("predict", models / "size", write(CLEAN.replace("south", "mars", 2)))
    assert re.search("in 2 rows: 'mars' in column 'region'", note)
    assert len(out.splitlines()) == 241


def test_a_row_with_nothing_to_go_on_is_kept_with_a_note(run, models):
    out, err = run("predict", models / "size", write(HEADER + "-,-,,,$,\n" + LINES[0]))
    assert "columns are empty in 1 row, the first at line 2" in err[-1]
    assert len(out.splitlines()) == 3


def test_a_header_alone_gives_a_header(run, models):
    assert run("predict", models / "size", write(HEADER))[0] == "predicted_size\n"


@pytest.mark.parametrize("name", ["da[t]a*.csv", "file:data.csv", "~data.csv"])
def test_a_path_is_only_a_path(run, models, name):
    write(CLEAN)
    assert len(run("predict", models / "size", write(HEADER + LINES[0], name))[0].split()) == 2


@pytest.mark.parametrize(
    ("cells", "options", "task", "classes", "skipped"),
    [
        (["1", "0", "1.0", "NA", ""], [], "classification", [0, 1], 96),
        (["NA", "EU", "eu", "EU", ""], [], "classification", ["EU", "NA"], 48),
        (["1.0", "-1.0"], [], "classification", [-1.0, 1.0], 0),
        (["01", "02", "03"], [], "classification", ["01", "02", "03"], 0),
        (["1", "2", "3"], ["--task", "regression"], "regression", None, 0),
        (["1.5", "2.5", "3.5", "n/a"], [], "regression", None, 60),
    ],
)
def test_the_task_the_labels_and_rows_without_one(run, cells, options, task, classes, skipped):
    rows = [row | {"y": cells[number % len(cells)]} for number, row in enumerate(ROWS)]
    out, err = run("train", write(as_csv(rows)), "--target", "Y", "--out", "model", *options)
    assert out.startswith(f"task: {task}")
    assert nn.load("model").extras.get("classes") == classes
    assert re.findall(r"skipped (\d+) rows", "".join(err)) == [str(skipped)] * bool(skipped)


def test_a_label_that_training_never_met_counts_as_wrong(run, models):
    rows = [row | {"size": "huge"} for row in ROWS[:120]] + ROWS[120:]
    out, [note] = run("evaluate", models / "size", write(as_csv(rows)))
    assert "never learnt 'huge'" in note
    assert 0.45 < scores(out, "accuracy")[0] <= 0.5


def test_the_scores_of_a_classifier_are_scikit_learns(run, models):
    metrics = pytest.importorskip("sklearn.metrics")
    rows = [row | {"size": "small"} for row in ROWS[:60]] + ROWS[60:]
    out, _ = run("evaluate", models / "size", write(as_csv(rows)))
    model, y = nn.load(models / "size"), [row["size"] for row in rows]
    printed = [line.split()[1:] for line in out.splitlines()[-2:]]
    expected = metrics.precision_recall_fscore_support(y, model.predict(rows), average=None)
    assert np.allclose(np.array(printed, float).T, expected, atol=1e-4)
    balanced = metrics.balanced_accuracy_score(y, model.predict(rows))
    assert scores(out, "balanced accuracy") == pytest.approx([balanced, 0.5], abs=1e-4)
    loss = metrics.log_loss(y, model.predict_proba(rows))
    assert scores(out, "log loss")[0] == pytest.approx(loss, abs=1e-4)


def test_a_stray_cell_is_named_once(run):
    rows = [ROWS[0] | {"weight": "heavy"}, *ROWS[1:]]
    out, [note] = run("train", write(as_csv(rows)), *COST, "--cv", 3)
    assert "'heavy' in column 'weight', line 2 is not a finite number" in note
    assert re.search("weight +number", out)


@pytest.mark.parametrize(
    ("options", "pictures"),
    [(COST, ["predictions"]), (SIZE, ["confusion_matrix", "precision_recall", "roc"])],
)
def test_cross_validation_and_plots(run, options, pictures):
    pytest.importorskip("matplotlib")
    pytest.importorskip("sklearn")
    out, _ = run("train", "clean.csv", *options, "--cv", 3, "--plots", "a/b")
    assert "trained on 240 rows" in out
    assert min(map(float, re.search(r"by fold: (\S+) (\S+) (\S+) \(", out).groups())) > 0.85
    assert {path.stem for path in Path("a/b").iterdir()} == {"learning_curves", *pictures}


@pytest.mark.parametrize("link", [os.symlink, os.link, None])
def test_no_command_overwrites_its_input(run, models, link):
    saved = (models / "size").read_bytes()
    write(saved, "model")
    for command, source in [
        (["train", "clean.csv", *SIZE], "clean.csv"),
        (["predict", "model", "clean.csv"], "clean.csv"),
        (["predict", "model", "clean.csv"], "model"),
    ]:
        if link:
            link(source, "link")
        _, [error] = run(*command, "--out", "link" if link else f"./{source}", status=1)
        assert "would overwrite the input" in error
        Path("link").unlink(missing_ok=True)
    assert (Path("clean.csv").read_bytes(), Path("model").read_bytes()) == (CLEAN.encode(), saved)


def test_predictions_are_not_passed_off_as_a_workbook(run, models):
    _, [error] = run("predict", str(models / "size"), "clean.csv", "--out", "x.xlsx", status=1)
    assert "name it .csv" in error
    assert not Path("x.xlsx").exists()


def test_a_backslash_escapes_only_what_needs_it(tmp_path):
    rows = [rf'{i},"say \"a,{i}\"",C:\new' for i in range(9)]
    (tmp_path / "a.csv").write_text("\n".join(["n,text,path", *rows]))
    _, text, path = read_table(str(tmp_path / "a.csv"), ["n"], Layout()).columns
    assert 'say "a,3"' in text.cells
    assert list(path.cells) == [r"C:\new"]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN.encode("cp1252"), "", "is not utf-8 text.*--encoding"),
        (CLEAN, "--encoding rot13", "not a text encoding"),
        ("", "", "it is empty"),
        (HEADER, "", "no rows"),
        (HEADER + LINES[0], "", "need 10 rows"),
        (CLEAN + "1,2\n", "", "line 242 has 2 cells, but the table has 6"),
        (CLEAN + "1," + LINES[0], "", "line 242 has 7 cells"),
        (HEADER + "".join(f"1,{line}" for line in LINES), "", "line 2 has 7 cells"),
        (HEADER + '"' + "".join(LINES), "", "line 2 is not valid CSV"),
        (CLEAN + CLEAN, "", "line 242 repeats the header"),
        (CLEAN + "Total,,,,99,\n", "", "line 242 holds totals"),
        ("".join(LINES), "", "no column 'cost'.*--skip-rows"),
        (CLEAN.replace("depth", "weight"), "", "2 columns are named 'weight'"),
        (dated("01/%m/%Y"), "", "in column 'day', line .* could be either.*--date-order dmy"),
        ("x;cost\n" + "1.234;1\n2.345;2\n" * 9, "", "could be either.*--decimal"),
        (CLEAN, "--decimal ,", "does not fit --decimal ,"),
        (CLEAN, "--target cots", "did you mean 'cost'"),
        (CLEAN, "--drop wieght", "did you mean 'weight'"),
        (CLEAN, "--target day", "too many to learn"),
        (CLEAN, "--target size --task regression", "regression needs numbers"),
        (CLEAN, "--out nowhere/model", "No folder"),
        (CLEAN, "--out .", "Not a regular file"),
        (CLEAN, "--cv 241", "need 241 rows"),
        (b"PAR1 PAR1", "", "Parquet"),
        (gzip.compress(CLEAN.encode(), mtime=0), "", "is compressed"),
        (b"PK\x03\x04\x14\x00\xff", "--encoding cp1252", "a workbook"),
    ],
    ids=lambda value: "" if len(value) > 40 else None,
)
def test_a_mistake_in_training_gets_one_line(run, content, options, cause):
    _, [error] = run("train", write(content), "--target", "cost", *options.split(), status=1)
    assert re.match(f"fastnn: error: .*{cause}", error)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("train clean.csv", 1, "--target"),
        ("train clean.csv --out model", 2, "--out is for a table, which needs --target"),
        ("train --target cost", 2, "needs a CSV"),
        ("train missing.csv --target cost", 1, "No such file"),
        ("predict {}/cost clean.csv --proba", 1, "is for a classifier"),
        ("predict {}/cost clean.csv --keep colour", 1, "no column 'colour'"),
        ("predict clean.csv {}/cost", 1, "not a safetensors file"),
        ("predict plain clean.csv", 1, "not a table's model"),
        ("evaluate {}/cost data.csv", 1, "no column 'cost'"),
    ],
)
def test_a_mistake_in_the_arguments_gets_one_line(run, models, arguments, status, cause):
    write(CLEAN.replace("cost", "other"))
    nn.Sequential([nn.Input((1,)), nn.Dense(1)]).save("plain")
    _, [error] = run(*(word.format(models) for word in arguments.split()), status=status)
    assert cause in error
