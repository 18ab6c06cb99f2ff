"""Small tables, and ways to train on them, for the tests of tables."""

import csv
import datetime
import io
import os
import warnings
from pathlib import Path

import numpy as np
import pytest

from fastnn.tables import TableWarning
from fastnn.tables._encoding import encode
from fastnn.tables._learning import learn
from fastnn.tables._table import as_table


def orders(count=240, seed=0):
    """Rows as dicts. `cost` depends on weight, region and weekends; `size` on weight and depth."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        weight, depth = (round(float(v), 2) for v in random.uniform(1, 9, 2))
        region = int(random.integers(3))
        day = datetime.date(2023, 1, 1) + datetime.timedelta(int(random.integers(700)))
        rows.append(
            {
                "weight": weight,
                "depth": depth,
                "region": ["north", "south", "Côte"][region],
                "day": day,
                "cost": round(1000 + 100 * weight + 200 * region + 300 * (day.weekday() > 4), 2),
                "size": "large" if weight + depth > 10 else "small",
            }
        )
    return rows


def as_csv(rows, spell=str, **dialect):
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", **dialect)
    writer.writerow(rows[0])
    writer.writerows(["" if cell is None else spell(cell) for cell in r.values()] for r in rows)
    return text.getvalue()


def column(cells, name="a"):
    return [{name: cell} for cell in cells]


def learnt(rows, **options):
    """The preprocessing of these rows, and a function that applies it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TableWarning)
        preprocessing = learn(as_table(rows, **options))
    return preprocessing, lambda rows, **options: encode(as_table(rows, **options), preprocessing)


def shared_table(name):
    path = Path(os.environ.get("FASTNN_DATA", ""), "tables", name)
    if not path.is_file():
        pytest.skip(f"needs tables/{name} in FASTNN_DATA")
    return path
