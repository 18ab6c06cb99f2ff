"""Python threads that predict with one model at once: `python -m bench.callers`.

Each caller makes call after call for a fixed time, and times every one. The libraries take turns,
and each row shows the round with the most calls.
"""

import argparse
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from bench import reference
from bench.contenders.fastnn import Fastnn
from bench.contenders.onnxruntime import OnnxRuntime
from bench.contenders.torch import Torch
from bench.suites import WORKLOADS

CONTENDERS = {"fastnn": Fastnn, "onnxruntime": OnnxRuntime, "torch": Torch}
CASES = ("mlp32", 1), ("wide", 1), ("mlp32", 1000)
"""The name of a workload's network, and the rows in a call."""


def measure(predict, expected, callers, seconds):
    """Calls in a second, then the median, 99th percentile and longest of their times."""
    ends = []
    start = threading.Barrier(callers, lambda: ends.append(time.perf_counter() + seconds))

    def call(_):
        predict()
        start.wait()
        marks, end = [time.perf_counter()], ends[0]
        while len(marks) < 2 or marks[-1] < end:
            answer = predict()
            marks.append(time.perf_counter())
        return marks, answer

    with ThreadPoolExecutor(callers) as pool:
        marks, answers = zip(*pool.map(call, range(callers)), strict=True)
    for answer in answers:
        np.testing.assert_allclose(answer, expected, atol=1e-5, equal_nan=False)
    times = np.concatenate([np.diff(each) for each in marks])
    elapsed = max(each[-1] for each in marks) - (ends[0] - seconds)
    return len(times) / elapsed, *np.percentile(times, [50, 99, 100])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--seconds", type=float, default=0.25, help="the length of a round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    options = parser.parse_args()

    print("| Network | Rows | Callers | Library | Calls/s | Median, µs | 99%, µs | Longest, ms |")
    print("|---" * 8 + "|")
    for network, rows in CASES:
        workload = replace(WORKLOADS[network], rows=rows)
        row, (x, y) = SimpleNamespace(workload=workload, precision="float32"), workload.data()
        expected = reference.softmax(reference.outputs(workload, workload.weights(), x))
        calls = {name: CONTENDERS[name](name, "cpu").predict(row, x, y) for name in options.only}
        for callers in options.callers:
            rounds = {name: [] for name in calls}
            for _ in range(options.rounds):
                for name, predict in calls.items():
                    time.sleep(0.05)  # for the last library's workers to stop spinning
                    rounds[name].append(measure(predict, expected, callers, options.seconds))
            for name, results in rounds.items():
                rate, median, tail, longest = max(results)
                print(
                    f"| {network} | {rows} | {callers} | {name} | {rate:,.0f} | "
                    f"{median * 1e6:,.1f} | {tail * 1e6:,.1f} | {longest * 1e3:.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
