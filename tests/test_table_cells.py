"""What cells mean, and how columns are treated."""

import datetime
import decimal
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastnn.tables import TableWarning, _cells, _spelling
from fastnn.tables._learning import learn
from fastnn.tables._splits import folds, hold_out
from fastnn.tables._table import as_table
from fastnn.tables._targets import Target
from tables import column, learnt

NAN = math.nan
UTC = datetime.timezone.utc
HALVES = [n / 2 for n in range(40)]


def kinds(rows):
    return {rule["name"]: rule.get("reason", rule["kind"]) for rule in learnt(rows)[0]["columns"]}


@pytest.mark.parametrize(
    "cells",
    [
        [1, 1.0, "1", "1.0", " 01 ", "1,0", True, "TRUE", np.True_, np.int8(1), "1e0"],
        [0, -0.0, "-0", False, "false", decimal.Decimal("0.00")],
        [0.1, np.float32(0.1), ".10", "\uff10.\uff11"],
        [2**63 + 1, str(2**63 + 1)],
        ["Côte d'Or", " CÔTE  D'OR\0", "Co\u0302te\xa0d'Or."],
        [None, NAN, "", "  ", np.datetime64("NaT", "s"), np.float32("nan")],
        [datetime.date(2024, 3, 1), np.datetime64("2024-03-01", "ns"), "2024-03-01"],
    ],
)
def test_spellings_of_one_category(cells):
    assert len({_cells.key(cell) for cell in cells}) == 1


def test_different_categories_stay_apart():
    cells = ["", "NA", "none", "1_0", 10, 100, 2**63, 2**63 + 1, "1e999", "inf"]
    assert len({_cells.key(cell) for cell in cells}) == len(cells)


@pytest.mark.parametrize(
    ("text", "point", "comma", "unit"),
    [
        ("12.5", 12.5, NAN, ""),
        ("-12,5", NAN, -12.5, ""),
        ("1.234", 1.234, 1234, ""),
        ("0.234", 0.234, NAN, ""),
        ("1,234.5", 1234.5, NAN, ""),
        ("1\xa0234,5", NAN, 1234.5, ""),
        ("\u22121.5E3", -1500, NAN, ""),
        ("($1,200.50)", -1200.5, NAN, "$"),
        ("0.84-", -0.84, NAN, ""),
        ("39.1 mm", 39.1, NAN, "mm"),
        ("1,23,4", NAN, NAN, ""),
        ("1_000", NAN, NAN, ""),
        ("about 3", NAN, NAN, ""),
    ],
)
def test_numbers(text, point, comma, unit):
    assert_array_equal(_cells.number(text)[:2], [point, comma])
    assert _cells.number(text)[2] == unit


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.from_regex(r" ?[-+]?[0-9]{0,4}\.?[0-9]{0,4}([eE]-?[0-9])? ?", fullmatch=True))
def test_the_quick_reading_of_numbers_is_the_general_one(text):
    if (quick := _spelling._plain_numbers([text])) is not None:
        assert_array_equal(quick[:, 0], _cells.number(text)[:2])


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-25 14:30",
        "2024/3/25T14:30:00.000Z",
        "2024-03-25T09:00:00-05:30",
        "25.03.2024 14:30",
        "3/25/24 2:30 PM",
        "Mon, 25 Mar 2024 16:30:00 +0200",
        "March 25th, 2024, 2:30 p.m.",
        "25-Mar-24 14:30 UTC",
        datetime.datetime(
            2024, 3, 25, 15, 30, tzinfo=datetime.timezone(datetime.timedelta(hours=1))
        ),
        np.datetime64("2024-03-25T14:30", "ns"),
    ],
)
def test_dates(cell):
    expected = datetime.datetime(2024, 3, 25, 14, 30, tzinfo=UTC).timestamp()
    assert np.fmin(*_cells.moment(cell)) == expected


@pytest.mark.parametrize("cell", ["2024-02-30", "1.2.3", "2024", "May", "25:00", "", None, 7.5])
def test_what_is_not_a_date(cell):
    assert np.isnan(_cells.moment(cell)).all()


@pytest.mark.parametrize(
    ("pattern", "month"),
    [("%d/%m/%Y", datetime.date(2024, 2, 1)), ("%m/%d/%Y", datetime.date(2024, 1, 2))],
)
def test_one_row_is_read_in_the_date_order_of_training(pattern, month):
    days = [datetime.date(2024, 1, 1) + datetime.timedelta(n) for n in range(60)]
    _, encode = learnt(column(day.strftime(pattern) for day in days))
    assert_array_equal(encode(column(["01/02/2024"])), encode(column([month])))


def test_one_row_is_read_with_the_decimal_mark_of_training():
    _, encode = learnt(column(f"{n}.{n:03},5" for n in range(1, 30)))
    assert_array_equal(encode(column(["1.234"])), encode(column([1234])))
    assert_array_equal(encode(column(["1.234"]), decimal="."), encode(column([1.234])))


@pytest.mark.parametrize(
    ("trained", "cells", "cause"),
    [
        (["25/01/2024", "26/01/2024"], ["01/02/2024", "01/27/2024"], "training had 'dmy'"),
        (["2024-01-25", "2024-01-26"], ["01/02/2024"], "date_order='dmy' or date_order='mdy'"),
        (["1.5", "2.5"], ["1,234"], "row 0 could be either.*decimal='.' or decimal=','"),
        (["1.5", "2.5"], ["1.234", "2,5"], "'2,5' in column 'a', row 1 needs ','"),
        (["1.5", "2.5"], ["heavy"], "'heavy' in column 'a', row 0 is not a number"),
    ],
)
def test_what_training_does_not_settle_is_not_guessed(trained, cells, cause):
    _, encode = learnt(column(trained))
    with pytest.raises(ValueError, match=cause):
        encode(column(cells))


@pytest.mark.parametrize("cells", [HALVES, [0, 1, 2] * 10, [1, 2, 3]])
@pytest.mark.parametrize("stray", ["about 3", "#DIV/0!", math.inf, "-inf"])
def test_a_stray_cell_leaves_a_column_numeric_and_is_named(cells, stray):
    with pytest.warns(TableWarning, match=f"row {len(cells)} is not a finite number"):
        [rule] = learn(as_table(column([*cells, stray])))["columns"]
    assert (rule["kind"], rule["flag"]) == ("number", True)


def test_a_word_that_training_took_as_empty_is_empty_in_serving():
    _, encode = learnt(column(HALVES + ["unknown"] * 60))
    assert_array_equal(encode(column(["Unknown"])), encode(column([None])))


def test_one_padded_number_does_not_make_codes():
    assert kinds(column([*map(str, range(10, 40))] * 2 + ["05"])) == {"a": "number"}


def test_a_spreadsheets_day_counts_are_pointed_out():
    with pytest.warns(TableWarning, match="format them as dates"):
        learn(as_table(column([44955, 45001, 45120], "order date")))


def test_a_mixed_column_becomes_categories_aloud():
    with pytest.warns(TableWarning, match="'5more'.*read as categories"):
        learn(as_table(column(["2", "3", "4", "5more"] * 10)))


def test_na_is_a_category_of_its_own():
    _, encode = learnt(column(["NA", "EU", None] * 5))
    assert_array_equal(encode(column([None, "EU", "na", "mars"])), np.eye(4, 3))
    _, encode = learnt(column(["NA", "EU"] * 5))
    assert_array_equal(encode(column([NAN])), encode(column(["NA"])))  # as pandas would read it


def test_which_columns_are_dropped():
    random = np.random.default_rng(0)
    rows = [
        {
            "serial": n + 1,
            "customer_id": int(random.integers(10**9)),
            "name": f"person {n}",
            "same": 4,
            "almost": "b" if n == 7 else "a",
            "void": None,
            "income": int(random.integers(10**7)),
            "year": 1800 + n,
            "rare_flag": n % 40 == 0,
            "postcode": f"0{n % 5}123",
            "paid": f"${n}.50",
            "compact_day": 20240101 + n % 28,
        }
        for n in range(200)
    ]
    assert kinds(rows) == {
        **dict.fromkeys(["serial", "customer_id", "name"], "like an id"),
        **{"same": "constant", "almost": "nearly constant", "void": "empty"},
        **dict.fromkeys(["income", "year", "rare_flag", "paid"], "number"),
        **{"postcode": "category", "compact_day": "date"},
    }
    forced = learn(as_table(rows), categories=["rare flag"], numbers=["SERIAL"])["columns"]
    assert {("serial", "number"), ("rare_flag", "category")} < {
        (r["name"], r["kind"]) for r in forced
    }


def test_rare_and_unseen_categories_share_one_encoding():
    common = [f"c{n}" for n in range(50)] * 4
    preprocessing, encode = learnt(column([*common, "rare"]))
    assert preprocessing["columns"][0]["kind"] == "embedded"
    assert encode(column(["rare", "new", "c0", "c1"])).ravel().tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("outlier", [1e6, -1e300])
def test_an_outlier_does_not_flatten_the_other_values(outlier):
    values = np.random.default_rng(0).normal(size=500).tolist()
    _, encode = learnt(column([*values, outlier]))
    assert encode(column(values)).std() > 0.5
    assert abs(encode(column([outlier, 1e308]))).max() <= 5


def test_a_long_tail_is_spread_out():
    logs = np.random.default_rng(0).normal(size=500)
    rows = column(np.exp(3 * logs).tolist())
    assert np.corrcoef(learnt(rows)[1](rows)[:, 0], logs)[0, 1] > 0.97


def test_the_end_of_a_cycle_meets_its_start():
    hours = np.datetime64("2021-01-01T00") + np.arange(0, 17_000, 7)
    preprocessing, encode = learnt(column(hours))
    assert preprocessing["columns"][0]["cycles"] == ["year", "month", "week", "day"]
    before, after = encode(column(["2021-12-31 23:59", "2022-01-01 00:01"]))
    assert_allclose(before[[1, 2, 7, 8]], after[[1, 2, 7, 8]], atol=0.02)


def test_splits_keep_the_shares_of_sorted_and_rare_classes():
    target = Target("y", np.repeat([0, 1, 2, 3, 4], [1, 1, 1, 80, 20]), list("abcde"))
    for seed in range(5):
        kept, held = hold_out(target, 0.2, seed)
        assert sorted([*kept, *held]) == list(range(103))
        assert np.bincount(target.values[held]).tolist() == [0, 0, 0, 16, 4]
    assert sorted(np.concatenate([held for _, held in folds(target, 4, 0)])) == list(range(103))
