"""Checks the contenders' answers on a row, then times them in turn."""

import contextlib
import itertools
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np

from bench.worker import Worker, WorkerError

# Compiling takes most of a GPU run, so there each contender's rows are dealt to several processes.
_GPU_LANES = 5

_NO_DATA = ImportError, OSError  # how loading MNIST fails


class Runner:
    def __init__(self, options):
        self.options = options
        self.workers, self.lanes, self.expected = {}, {}, {}

    def close(self):
        for worker in self.workers.values():
            worker.close()

    def worker(self, contender, row):
        """`contender` is a name, or NAME@THREADS."""
        options = self.options
        key = contender, self.lanes.get(row, 0)
        if key not in self.workers:
            name, _, threads = contender.partition("@")
            cores = sorted(os.sched_getaffinity(0))[: int(threads or options.threads)]
            self.workers[key] = Worker(name, options.device, cores, options.timeout)
        return self.workers[key]

    def prepare_together(self, entries):
        """Warms up every (row, contenders) at once, while the right answers are worked out."""
        queues = {}
        for number, (row, contenders) in enumerate(entries):
            self.lanes[row] = number % _GPU_LANES
            for contender in contenders:
                queues.setdefault(self.worker(contender, row), []).append(row)

        def prepare(worker):
            for row in queues[worker]:
                with contextlib.suppress(WorkerError):  # `run` meets it again and reports it
                    worker.prepare(row)

        def solve(kind):
            for row in self.lanes:
                if type(row) is kind:
                    with contextlib.suppress(*_NO_DATA):
                        self.expected[row] = row.expected()

        kinds = set(map(type, self.lanes))
        with ThreadPoolExecutor(len(queues) + len(kinds)) as pool:
            list(itertools.chain(pool.map(solve, kinds), pool.map(prepare, queues)))

    def run(self, row, contenders):
        """The row's record. A contender with a "failure" has no "seconds"."""
        results = {contender: {} for contender in contenders}

        def each(action, backwards=False):
            for contender in contenders[:: -1 if backwards else 1]:
                if "failure" not in results[contender]:
                    try:
                        action(self.worker(contender, row), results[contender])
                    except WorkerError as error:
                        results[contender]["failure"] = str(error)
                        results[contender].pop("seconds", None)

        def check(worker, result):
            nonlocal expected
            job = worker.prepare(row)
            expected = job.answer if expected is None else expected
            result.update(losses=job.losses, peak_memory=job.peak_memory)
            error = _relative_error(job.answer, expected)
            if not error <= row.tolerance:
                raise WorkerError(f"wrong result: error {error:.2g}, limit {row.tolerance:g}")
            result["error"] = error

        def keep_pace(worker, result):
            """A contender that skipped most of its batches would learn less than the others."""
            falls = [r["losses"][0] - r["losses"][1] for r in results.values() if r.get("losses")]
            if falls:
                before, after = result["losses"]
                if after > 1.1 * before - 0.8 * statistics.median(falls):
                    raise WorkerError(f"the loss fell less than the others', to {after:.4g}")

        def measure(worker, result):
            result.setdefault("seconds", []).append(worker.measure(row))

        expected = None
        try:
            expected = self.expected[row] if row in self.expected else row.expected()
        except _NO_DATA as error:
            results = {contender: {"failure": f"no data: {error}"} for contender in contenders}
        each(check)
        each(keep_pace)
        for number in range(self.options.rounds):
            each(measure, backwards=number % 2)
        for contender in contenders:
            with contextlib.suppress(WorkerError):
                self.worker(contender, row).release(row)
        return asdict(row) | {"flops": row.flops, "bytes": row.bytes_moved, "results": results}


def _relative_error(answer, expected):
    if answer.shape != expected.shape:
        return np.inf
    return float(np.linalg.norm(answer - expected) / (np.linalg.norm(expected) or 1))
