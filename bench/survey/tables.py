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


_MAKERS = {
    "fastnn": "make = lambda: TableRegressor(random_state=0)",
    "sklearn": "from bench.tables_sklearn import pipeline; make = lambda: pipeline(x, True, 0)",
}
_ESTIMATOR = {
    "fit": ("make().fit(x, y)", "check result.score(x, y)"),
    "predict": (
        "e, rows = make().fit(x, y), x[: 1 if len(x) < 2000 else None]",
        "e.predict(rows)",
        "check e.score(x, y)",
    ),
}
_SHELL = """
import pandas, re, subprocess, sys

def run(*words):
    command = [sys.executable, "-m", *words]
    return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)

data, model, out = map(path, ["table.csv", "model", "out.csv"])
table.to_csv(data, index=False)
"""
_COMMANDS = {
    "fastnn": {
        "train": "run('fastnn', 'train', data, '--target', 'y', '--out', model)",
        "evaluate": "run('fastnn', 'evaluate', model, data)",
        "predict": "run('fastnn', 'predict', model, data, '--out', out)",
    },
    "sklearn": {
        "train": "run('bench.tables_sklearn', 'train', data, 'y', model, '0')",
        "evaluate": "run('bench.tables_sklearn', 'evaluate', data, 'y', model)",
        "predict": "run('bench.tables_sklearn', 'predict', data, model, out)",
    },
}
_R2 = r"check float(re.search(r'R2 +(\S+)', result)[1])"
_CHECKS = {
    "train": _R2,
    "evaluate": _R2,
    "predict": "check pandas.read_csv(out).iloc[:, -1].mean()",
}


def _cases():
    for name, program in _ESTIMATOR.items():
        programs = {library: (make, *program) for library, make in _MAKERS.items()}
        yield Case("estimator", f"TableRegressor.{name}", _table, programs, 0.2)
    for name, check in _CHECKS.items():
        programs = {
            library: (_SHELL, *[lines["train"]] * (name != "train"), lines[name], check)
            for library, lines in _COMMANDS.items()
        }
        yield Case("command", f"fastnn {name}", _table, programs, 0.2)


CASES = list(_cases())
