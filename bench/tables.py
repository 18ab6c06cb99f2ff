"""Times `fastnn train` on a table, as a whole process, beside a scikit-learn script.

Run it as `python -m bench.tables DATA COLUMN`. Each draws its own held-out fifth from the seed.
"""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(arguments):
    """The seconds that a Python module takes, and the first score that it prints."""
    start = time.perf_counter()
    out = subprocess.check_output([sys.executable, "-m", *map(str, arguments)], text=True)
    return time.perf_counter() - start, float(re.search(r"^ *(R2|accuracy) +(\S+)", out, re.M)[2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("target")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    data, target = options.data, options.target
    results = {"fastnn": [], "scikit-learn": []}
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "model")
        for seed in options.seeds:
            ours = ["fastnn", "train", data, "--target", target, "--out", out, "--seed", seed]
            results["fastnn"].append(measure(ours))
            results["scikit-learn"].append(
                measure(["bench.tables_sklearn", "train", data, target, out, seed])
            )
    for name, runs in results.items():
        each = ", ".join(f"{score:.4f} in {seconds:.2f} s" for seconds, score in runs)
        print(f"{name:13} median {statistics.median(run[0] for run in runs):.2f} s: {each}")


if __name__ == "__main__":
    main()
