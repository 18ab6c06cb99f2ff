"""Data-parallel training on this machine: `python -m bench.ranks [WORKLOAD ...]`.

It starts `mpiexec` with two one-thread ranks. They take turns with rank 0 training alone while the
other sleeps, so that both meet the same noise. Each figure is the best of the rounds.
"""

import argparse
import subprocess
import sys
import time
from unittest import mock

import numpy as np

import fastnn as nn
from bench.suites import WORKLOADS


def compiled(workload):
    *hidden, outputs = workload.widths[1:]
    layers = [*map(nn.Dense, hidden, workload.activations), nn.Dense(outputs)]
    model = nn.Sequential([nn.Input(workload.widths[:1]), *layers], seed=0)
    optimizer = {"adam": nn.Adam, "sgd": nn.SGD}[workload.optimizer](workload.learning_rate)
    model.compile(optimizer, workload.loss)
    return model


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def epoch_times(model, x, y, batch, comm):
    marks = [time.perf_counter()]
    mark = nn.LambdaCallback(on_epoch_end=lambda *_: marks.append(time.perf_counter()))
    model.fit(x, y, batch, epochs=3, verbose=0, callbacks=mark, comm=comm)
    return np.diff(marks)


def meet(comm):
    """A barrier that leaves the core idle."""
    request = comm.Ibarrier()
    while not request.Test():
        time.sleep(0.002)
    comm.Barrier()


class Stopwatch:
    """Stands in for a communicator, and adds up the time in the collectives of the steps."""

    def __init__(self):
        self.comm, self.totals = (
            None,
            dict.fromkeys(["wait", "Sendrecv", "Allgather", "step"], 0.0),
        )

    def __getattr__(self, name):
        def call(*arguments, **options):
            self.totals[name] += seconds(lambda: getattr(self.comm, name)(*arguments, **options))

        return call


def step_costs(model, x, y, batch, comm):
    """Seconds in the parts of each step of a second epoch."""
    from fastnn._parallel.state import FlatState

    watch, step = Stopwatch(), FlatState.step

    def timed_step(state, own_comm, *arguments):
        watch.comm = own_comm
        watch.totals["wait"] += seconds(own_comm.Barrier)
        start = time.perf_counter()
        result = step(state, watch, *arguments)
        watch.totals["step"] += time.perf_counter() - start
        return result

    def restart(epoch, logs):
        watch.totals = dict.fromkeys(watch.totals, 0.0)
        marks.append(time.perf_counter())

    marks = []
    timer = nn.LambdaCallback(restart, lambda *_: marks.append(time.perf_counter()))
    with mock.patch.object(FlatState, "step", timed_step):
        steps = model.fit(x, y, batch, 2, 0, timer, comm=comm).params["steps"]
    total = marks[-1] - marks[-2]
    wait, scatter, gather, whole = watch.totals.values()
    return np.array([total - wait - whole, wait, scatter, whole - scatter - gather, gather]) / steps


def measure(name, batch, rounds, comm):
    workload, size = WORKLOADS[name], comm.size
    batch = batch or workload.batch
    x, y = workload.data()
    own = [np.ascontiguousarray(array[comm.rank :: size]) for array in (x, y)]
    # Each has its threads, and the arguments of `epoch_times`.
    kinds = {
        "one rank": (1, x, y, batch, None),
        f"{size} ranks, same global batch": (1, *own, batch, comm),
        f"{size} ranks, same batch per rank": (1, *own, size * batch, comm),
        f"one rank with {size} threads": (size, x, y, batch, None),
    }
    models, times = {kind: compiled(workload) for kind in kinds}, {kind: [] for kind in kinds}
    for _ in range(rounds):
        for kind, (threads, *arguments) in kinds.items():
            meet(comm)
            nn.set_num_threads(threads)
            if comm.rank == 0 or arguments[-1] is comm:
                times[kind].append(epoch_times(models[kind], *arguments))
    meet(comm)
    nn.set_num_threads(1)
    costs = min((step_costs(compiled(workload), *own, batch, comm) for _ in range(2)), key=sum)
    if comm.rank:
        return
    print(f"{name}, {workload.parameters:,} weights, batch {batch}: seconds for an epoch")
    best = {kind: np.min(found, axis=0) for kind, found in times.items()}
    for kind, (first, *later) in best.items():
        gains = best["one rank"][1:].min() / min(later), best["one rank"][0] / first
        print(
            f"  {kind}: {min(later):.3f} ({gains[0]:.2f}x); "
            f"the first of a fit {first:.3f} ({gains[1]:.2f}x)"
        )
    parts = (
        "gradient and the rest",
        "waiting",
        "sending gradients",
        "sum and update",
        "sending weights",
    )
    print(
        "  ms in a step:",
        ", ".join(f"{p} {1e3 * c:.3f}" for p, c in zip(parts, costs, strict=True)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["wide"], help=", ".join(WORKLOADS))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, help="in place of the workload's")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--inside", action="store_true", help="this is a rank of a running job")
    options = parser.parse_args()
    if not options.inside:
        job = ["mpiexec", "-n", str(options.ranks), sys.executable, "-m", "bench.ranks"]
        sys.exit(subprocess.call([*job, "--inside", *sys.argv[1:]]))
    from mpi4py import MPI

    for name in options.workloads:
        measure(name, options.batch, options.rounds, MPI.COMM_WORLD)


if __name__ == "__main__":
    main()
