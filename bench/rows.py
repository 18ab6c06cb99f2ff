"""The kinds of row: what a contender is asked to do, and which answer is right."""

import dataclasses
import functools
import math
import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bench import reference
from bench.floors import Demand
from bench.workload import Workload, normal

_WINDOW = 0.03  # seconds that a timing lasts at least


class CheckError(Exception):
    pass


class Timer:
    """Gives the seconds for one call of `run`, from enough calls to fill the window."""

    def __init__(self, run, wait=lambda result: None):
        self.run, self.wait, self.calls = run, wait, 1

    def __call__(self):
        if self.calls > 1:
            self.wait(self.run())  # the process was stopped: wake its threads and fill its caches
        while True:
            run, start = self.run, time.perf_counter()
            for _ in range(self.calls - 1):
                run()
            self.wait(run())
            elapsed = time.perf_counter() - start
            if elapsed >= _WINDOW:
                return elapsed / self.calls
            self.calls = math.ceil(self.calls * min(10, 1.2 * _WINDOW / elapsed))


@dataclass
class Job:
    """A contender's warmed-up work on a row."""

    measure: Callable[[], float]
    answer: np.ndarray  # to be compared with the row's `expected()`
    losses: tuple[float, float] | None = None  # before and after the first training run
    peak_memory: int | None = None


@dataclass(frozen=True, kw_only=True)
class Row:
    name: str
    group: str = ""  # a group's rows share a table and a geometric mean
    baseline: str = ""  # the row of which this one's times are also shown as a multiple
    dtype: str = "float32"
    precision: str = "float32"
    peers: tuple[str, ...] | None = None  # those that can enter this row, if not all

    flops = 0
    bytes_moved = 0

    @property
    def tolerance(self):
        """On the norm of the answer's error over the norm of what was expected."""
        if self.dtype == "float64":
            return 1e-12
        return {"float32": 2e-5, "tf32": 2e-3, "bf16": 1e-2}[self.precision]

    def demand(self):
        return Demand()

    def expected(self):
        """The right answer, or None where the contenders need only agree."""
        raise NotImplementedError

    def start(self, contender, cleanup):
        """The `Job`. `cleanup` is an `ExitStack` that closes when the row is done."""
        raise NotImplementedError


def sample(array):
    """Few enough elements to send to another process, once all are known to be finite."""
    flat = np.ravel(array)
    if not np.isfinite(flat).all():
        raise CheckError("the result is not finite")
    return flat[:: 1 if flat.size < 2**20 else 101].astype(np.float64)


@dataclass(frozen=True, kw_only=True)
class Op(Row):
    """One function of `fastnn.ops`, which allocates its result."""

    op: str
    shape: tuple[int, ...]  # m, k, n for matmul; else rows, columns
    transposed: tuple[bool, bool] = (False, False)  # which factors are transposed views
    ready: bool = False  # peers are handed bf16 factors, and return bf16

    @property
    def flops(self):
        return 2 * math.prod(self.shape) if self.op == "matmul" else 0

    @property
    def bytes_moved(self):
        if self.op == "matmul":
            return 0
        reduces = self.op in ("bias_add_backward", "softmax_cross_entropy")
        arrays = 1 if reduces else 3 if self._takes_gradient else 2
        return arrays * math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def demand(self):
        size = self.bytes_moved
        if self.op == "matmul":
            m, k, n = self.shape
            size = (m * k + k * n + m * n) * np.dtype(self.dtype).itemsize
        return Demand(flops=self.flops, reads=((size, size),))

    @property
    def _takes_gradient(self):
        return self.op in (f"{name}_backward" for name in reference.SLOPES)

    def stored(self):
        """The arguments as they lie in memory."""
        if self.op == "matmul":
            shapes = zip((self.shape[:2], self.shape[1:]), self.transposed, strict=True)
            shapes = [shape[::-1] if flip else shape for shape, flip in shapes]
        elif self.op == "bias_add":
            shapes = [self.shape, self.shape[1:]]
        else:
            shapes = [self.shape] * (2 if self._takes_gradient else 1)
        arrays = [_operand(shape, self.dtype, seed) for seed, shape in enumerate(shapes)]
        if "cross_entropy" in self.op:
            arrays.append(np.random.default_rng(0).integers(self.shape[1], size=self.shape[0]))
        return arrays

    def viewed(self, arrays):
        """The arguments as the function gets them."""
        return [a.T if flip else a for a, flip in zip(arrays, self.transposed, strict=False)]

    def expected(self):
        arrays = [a.astype(np.float64) if a.dtype.kind == "f" else a for a in self.stored()]
        return sample(reference.OPS[self.op](*self.viewed(arrays)))

    def start(self, contender, cleanup):
        run = contender.op(self)
        return Job(Timer(run, contender.wait), sample(contender.to_numpy(run())))


_operand = functools.lru_cache(4)(normal)


@dataclass(frozen=True, kw_only=True)
class Prediction(Row):
    workload: Workload
    api: str = "predict"  # or "evaluate"

    @property
    def flops(self):
        return self.workload.rows * self.workload.forward_flops

    def demand(self):
        workload = self.workload
        size = workload.feature_bytes + 4 * (workload.parameters - workload.idle_weights)
        flops = self.flops - 2 * workload.rows * workload.idle_weights
        return Demand(flops=flops, reads=((size, size),))

    def expected(self):
        x, y = self.workload.data()
        logits = reference.outputs(self.workload, self.workload.weights(), x)
        if self.api == "predict":
            return sample(reference.softmax(logits))
        return sample([reference.cross_entropy(logits, y), (logits.argmax(axis=1) == y).mean()])

    def start(self, contender, cleanup):
        run = getattr(contender, self.api)(self, *self.workload.data())
        return Job(Timer(run), sample(run()))


@dataclass(frozen=True, kw_only=True)
class Training(Row):
    """One shuffled epoch. The answer is how a few steps on one batch change the outputs."""

    workload: Workload
    api: str = "fit"  # or "train_on_batch", "own_loop"
    goal: float = 0.95  # the first run must bring the loss below this share of where it began

    check_runs = 3
    epochs = 1

    @property
    def flops(self):
        dense = self.workload.source != "csr"
        return dense * self.epochs * self.workload.rows * self.workload.training_flops

    def demand(self):
        workload, adam = self.workload, self.workload.optimizer == "adam"
        steps = self.epochs * math.ceil(workload.rows / workload.batch)
        # Adam touches every weight and two moments. SGD may pass over the weights of zeros.
        state = 4 * (
            3 * workload.parameters if adam else workload.parameters - workload.idle_weights
        )
        features = workload.feature_bytes
        return Demand(
            flops=self.epochs
            * workload.rows
            * (workload.training_flops - 4 * workload.idle_weights),
            reads=((steps * state, state), (self.epochs * features, features)),
            roots=adam * steps * workload.parameters,
            steps=steps,
        )

    @property
    def tolerance(self):
        # Adam's first steps follow the gradient's sign, which rounding can turn.
        return 0.1 if self.precision == "bf16" else 0.02

    def expected(self):
        return _expected_change(self.workload, self.check_runs * self.epochs)

    def start(self, contender, cleanup):
        workload, build = self.workload, getattr(contender, self.api)
        trainer = build(self, *_one_batch(workload))
        for _ in range(self.check_runs):
            trainer.run()
        answer = _change(workload, trainer.weights())

        x, y = workload.data()
        trainer = build(self, x, y)
        trainer.run()
        rows = slice(max(256, 10**9 // workload.forward_flops))
        before, after = (
            reference.loss(workload, weights, x[rows], y[rows])
            for weights in (workload.weights(), trainer.weights())
        )
        if not after < self.goal * before:
            raise CheckError(f"training took the loss from {before:.4g} to {after:.4g}")
        return Job(Timer(trainer.run, contender.wait), answer, (before, after))


@functools.lru_cache(1)
def _one_batch(workload):
    return dataclasses.replace(workload, rows=workload.batch).data()


def _change(workload, weights):
    x = _one_batch(workload)[0][:256]
    before, after = (reference.outputs(workload, w, x) for w in (workload.weights(), weights))
    return sample(after - before)


@functools.cache
def _expected_change(workload, steps):
    return _change(workload, reference.train(workload, *_one_batch(workload), steps))


@dataclass(frozen=True, kw_only=True)
class ManyNetworks(Training):
    """Separate networks, each trained from the start with its own shuffles."""

    networks: int
    epochs: int = 20
    api: str = "fit_many"

    check_runs = 1

    @property
    def flops(self):
        return self.networks * super().flops

    def demand(self):
        one, count = super().demand(), self.networks
        reads = tuple((count * touched, size) for touched, size in one.reads)
        return Demand(flops=count * one.flops, reads=reads, roots=count * one.roots)


def _standalone(row, contender):
    """Starts `bench.standalone` and waits until it has trained for `row.epochs`."""
    command = [sys.executable, "-m", "bench.standalone", contender.name]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    process.stdin.write(pickle.dumps(row))
    report = process.stdout.readline()
    if not report:
        raise CheckError(f"the training process ended with status {process.wait()}")
    return process, int(report)


def _end(process):
    with process:
        process.kill()


@dataclass(frozen=True, kw_only=True)
class SharedCores(Training):
    """An epoch, while a second process does the same work on the same cores."""

    def start(self, contender, cleanup):
        job = super().start(contender, cleanup)
        cleanup.callback(_end, _standalone(self, contender)[0])
        return job


@dataclass(frozen=True, kw_only=True)
class Startup(Training):
    """From the start of a process to the end of its last epoch."""

    epochs: int = 5

    flops = 0

    def demand(self):
        return Demand()

    def expected(self):
        return _expected_change(self.workload, self.check_runs)

    def start(self, contender, cleanup):
        def run():
            start = time.perf_counter()
            process, peak_memory = _standalone(self, contender)
            elapsed = time.perf_counter() - start
            _end(process)
            return elapsed, peak_memory

        job = super().start(contender, cleanup)
        return dataclasses.replace(job, measure=lambda: run()[0], peak_memory=run()[1])


@dataclass(frozen=True, kw_only=True)
class Import(Row):
    """The import statement in a new process. Each package's time includes NumPy's."""

    def expected(self):
        return np.empty(0)

    def start(self, contender, cleanup):
        code = (
            "from time import perf_counter as now; start = now();"
            f"import numpy, {contender.package}; print(now() - start)"
        )
        command = [sys.executable, "-c", code]
        return Job(lambda: float(subprocess.check_output(command)), self.expected())


@dataclass(frozen=True, kw_only=True)
class AdamStep(Row):
    """`optimizer.step`, after one small gradient and 2,000 that are `later` times as large."""

    later: float

    size, steps, learning_rate = 100_000, 2000, 1e-3

    def demand(self):
        size = 4 * 4 * self.size  # the parameter, its gradient and two moments
        return Demand(reads=((size, size),), roots=self.size)

    def gradients(self):
        first = 1e-3 * normal(self.size)
        return [first] + [self.later * first] * self.steps

    def expected(self):
        parameter, moments = 0, (0, 0)
        for step, gradient in enumerate(self.gradients(), 1):
            gradient = gradient[:100].astype(np.float64)
            change, moments = reference.adam(gradient, moments, step, self.learning_rate)
            parameter -= change
        return parameter

    @property
    def tolerance(self):
        return 1e-3

    def start(self, contender, cleanup):
        parameter, gradient = np.zeros((2, self.size), np.float32)
        step = contender.adam_step(parameter, gradient, self.learning_rate)
        for gradient[:] in self.gradients():
            step()
        return Job(Timer(step), sample(parameter[:100]))
