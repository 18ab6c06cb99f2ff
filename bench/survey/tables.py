"""Raw tables, through the estimators and the command line."""

import numpy as np

from bench.survey.case import Case


def _table(draw):
    import pandas

    rows, rng = draw.size(400, 40_000), draw.rng
    numbers = rng.normal(size=(rows, draw.size(4, 12))).round(3)
    towns, kinds = rng.integers(25, size=rows), rng.integers(3, size=rows)
    table = pandas.DataFrame(numbers).add_prefix("x")
    table["town"] = [f"town {chr(97 + number)}" for number in towns]
    table["kind"] = np.array(["flat", "house", "boat"])[kinds]
    table["y"] = numbers[:, 0] * numbers[:, 1] + np.sin(towns) + kinds + rng.normal(0, 0.2, rows)
    table.loc[rng.random(rows) < 0.05, "x2"] = np.nan
    return {"table": table, "x": table.drop(columns="y"), "y": table["y"]}


_OURS = "fit = lambda: TableRegressor(random_state=0).fit(x, y)\n"
_THEIRS = (
    "from bench.tables_sklearn import pipeline; fit = lambda: pipeline(x, True, 0).fit(x, y)\n"
)
_COMMAND = """
import re, subprocess, sys, pandas; data, model, out = map(path, ["t.csv", "model", "out.csv"]); table.to_csv(data, index=False)
run = lambda *words: subprocess.check_output([sys.executable, "-m", *words], text=True, stderr=subprocess.DEVNULL)
"""
_R2 = "\ncheck float(re.search(r'R2 +(\\S+)', result)[1])"
_TRAIN = {
    "fastnn": "run('fastnn', 'train', data, '--target', 'y', '--out', model)",
    "sklearn": "run('bench.tables_sklearn', 'train', data, 'y', model, '0')",
}
_USE = {
    "evaluate": {
        "fastnn": "run('fastnn', 'evaluate', model, data)" + _R2,
        "sklearn": "run('bench.tables_sklearn', 'evaluate', data, 'y', model)" + _R2,
    },
    "predict": {
        "fastnn": "run('fastnn', 'predict', model, data, '--out', out)",
        "sklearn": "run('bench.tables_sklearn', 'predict', data, model, out)",
    },
}
_WRITTEN = "\ncheck pandas.read_csv(out).iloc[:, -1].mean()"


def _both(program):
    return {"fastnn": _OURS + program, "sklearn": _THEIRS + program}


def _command(name):
    if name == "train":
        return {peer: _COMMAND + train + _R2 for peer, train in _TRAIN.items()}
    check = _WRITTEN * (name == "predict")
    return {peer: f"{_COMMAND}{_TRAIN[peer]}\n{use}{check}" for peer, use in _USE[name].items()}


_SOME = "e = fit(); a = x[: 1 if len(x) < 2000 else None]\ne.predict(a)\ncheck e.score(x, y)"
CASES = [
    Case("estimator", "TableRegressor.fit", _table, _both("fit()\ncheck result.score(x, y)"), 0.2),
    Case("estimator", "TableRegressor.predict", _table, _both(_SOME), 0.2),
    *(Case("command", f"fastnn {name}", _table, _command(name), 0.2) for name in ("train", *_USE)),
]
