"""Prices, short dates and measurements are read as what they are, or the user is told."""

import datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastnn.sklearn import TableClassifier, TableRegressor
from fastnn.tables import TableWarning
from fastnn.tables._learning import learn
from fastnn.tables._table import as_table
from tables import column, learnt, orders

PRICES = [5 + 37.25 * n for n in range(60)]
DAYS = [datetime.date(2022, 1, 3) + datetime.timedelta(11 * n) for n in range(60)]
MONTHS = [datetime.date(2019 + n // 12, n % 12 + 1, 1) for n in range(60)]


def encoded(cells):
    rows = column(cells)
    return learnt(rows)[1](rows)


@pytest.mark.parametrize("count", [4, 60])
@pytest.mark.parametrize(
    "form", ["USD {:.2f}", "eur{:,.2f}", "{:.2f} CHF", "US${}", "R$ {}", "Rs. {}", "kr {}", "₩{}"]
)
def test_a_price_in_any_currency_is_its_number(form, count):
    assert_array_equal(encoded(map(form.format, PRICES[:count])), encoded(PRICES[:count]))


@pytest.mark.parametrize(
    ("days", "spell"),
    [
        (DAYS, lambda d: f"{d.day}.{d.month}.{d:%y}"),
        (DAYS, lambda d: f"{d.month}-{d.day}-{d:%y}"),
        (MONTHS, lambda d: f"{d:%b-%y}"),
        (MONTHS, lambda d: f"{d:%B '%y}"),
        (MONTHS, lambda d: f"{d.month}/{d.year}"),
        (MONTHS, lambda d: f"{d:%Y %b}"),
        (MONTHS[::3], lambda d: f"Q{d.month // 3 + 1} {d.year}"),
        (MONTHS[::3], lambda d: f"{d.year}Q{d.month // 3 + 1}"),
    ],
)
def test_short_dates(days, spell):
    assert_array_equal(encoded(map(spell, days)), encoded(days))


def test_a_short_date_that_nothing_settles_is_not_guessed():
    with pytest.raises(ValueError, match=r"'1\.2\.24'.*date_order='dmy'.*categories="):
        learn(as_table(column(["1.2.24", "1.3.24", "1.4.24"] * 3)))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("app", ["1.2.10", "1.2.11", "1.3.12", "1.4.20", "2.0.1"]),
        ("python_version", ["3.9.18", "3.10.12", "3.11.10"]),
        ("birthday", [f"Mar-{day:02}" for day in range(1, 32)]),
        ("product", [f"SKU {n}" for n in range(20)]),
        ("airport", [f"FR{n}" for n in range(20)]),
    ],
)
def test_names_that_resemble_them_stay_categories(name, cells):
    [rule] = learnt(column(cells * 3, name))[0]["columns"]
    assert (rule["kind"], len(rule["categories"])) == ("category", len(cells))


@pytest.mark.parametrize("form", ["~{}.5", "XAU {}.25", "{}h 30m", "{}'11\""])
@pytest.mark.parametrize(("repeats", "outcome"), [(1, "left out"), (3, "read as categories")])
def test_another_notation_is_pointed_out(form, repeats, outcome):
    rows = [{"a": form.format(n), "b": n % 2} for n in range(50)] * repeats
    with pytest.warns(TableWarning, match=f"column 'a' is {outcome}, since cells such as"):
        learn(as_table(rows))
    assert learn(as_table(rows), categories=["a"])["columns"][0]["kind"] != "number"


def test_dates_among_too_many_words_are_pointed_out():
    with pytest.warns(TableWarning, match="'soon'.*not dates.*read as categories"):
        learn(as_table(column(["2024-01-05", "2024-02-07", "soon"] * 9)))


@pytest.mark.parametrize(("kind", "target"), [(TableClassifier, "size"), (TableRegressor, "cost")])
def test_rows_of_no_weight_leave_no_trace(kind, target):
    rows = orders(120)
    y = [row[target] for row in rows]
    x = [{name: row[name] for name in ("weight", "depth", "region")} for row in rows]
    junk = [{"weight": 1e6, "depth": "?", "region": "mars"}] * 400
    options = {"random_state": 0, "max_iter": 5}
    weighted = kind(**options).fit(x + junk, y + y[:1] * 400, np.arange(520) < 120)
    assert_array_equal(weighted.predict(x), kind(**options).fit(x, y).predict(x))
    assert weighted.model_.transform(x).shape == (120, 5)
