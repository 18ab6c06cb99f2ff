"""A contender's process: the loop that runs in it, and the handle that drives it."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection

from bench import ROOT, contenders
from bench.rows import CheckError

# With a group of its own, signals also reach the processes that it starts. The affinity, the only
# limit that JAX obeys, is set before any import starts a thread.
_PROGRAM = (
    "import os; os.setpgid(0, 0); os.sched_setaffinity(0, {cores});"
    "from bench.worker import serve; serve{arguments}"
)


class WorkerError(Exception):
    pass


class Server:
    def __init__(self, name, device):
        self.contender = contenders.load(name, device)
        self.jobs = {}

    def prepare(self, row):
        self.contender.select(row)
        cleanup = contextlib.ExitStack()
        job = row.start(self.contender, cleanup)
        self.jobs[row] = job, cleanup
        return replace(job, measure=None)

    def measure(self, row):
        self.contender.select(row)
        return self.jobs[row][0].measure()

    def release(self, row):
        self.jobs.pop(row)[1].close()


def serve(descriptor, name, device):
    """Answers each (method, row) with (result, error). An error may poison CUDA, so it is fatal."""
    connection = Connection(descriptor)
    try:
        server = Server(name, device)
        while True:
            method, row = connection.recv()
            connection.send((getattr(server, method)(row), None))
    except (EOFError, ConnectionError):
        pass  # the benchmark is gone
    except Exception as error:
        if not isinstance(error, CheckError):
            traceback.print_exc()
        connection.send((None, f"{type(error).__name__}: {error}".splitlines()[0]))
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # with the processes that it started


class Worker:
    """The process starts when it is needed, and is stopped between calls so that it cannot spin."""

    def __init__(self, name, device, cores, timeout):
        self.name, self.device, self.cores, self.timeout = name, device, cores, timeout
        self.process = None
        self.jobs, self.failures, self.hangs = {}, {}, 0

    def prepare(self, row):
        if row not in self.jobs:
            self.jobs[row] = self._call("prepare", row)
        return self.jobs[row]

    def measure(self, row):
        return self._call("measure", row)

    def release(self, row):
        if self.jobs.pop(row, None):
            self._call("release", row)

    def close(self):
        if self.process:
            self._signal(signal.SIGKILL)
            self.process.kill()  # it may not have made its group yet
            self.process.wait()
            self.connection.close()
        self.process, self.jobs = None, {}

    def _start(self):
        self.connection, theirs = multiprocessing.Pipe()
        # Hosts of GPU work share the cores, and only NumPy's checks would use more than one.
        threads = str(len(self.cores) if self.device == "cpu" else 2)
        settings = {
            **dict.fromkeys(
                ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), threads
            ),
            "KERAS_BACKEND": "jax",
            "JAX_PLATFORMS": self.device,
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        code = _PROGRAM.format(
            cores=self.cores, arguments=(theirs.fileno(), self.name, self.device)
        )
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", code],
                cwd=ROOT,
                env=os.environ | settings,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )

    def _signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def _call(self, method, row):
        if row in self.failures:
            raise WorkerError(self.failures[row])
        if self.hangs >= 2:
            raise WorkerError("not tried, after two hangs")
        if not self.process:
            self._start()
        self._signal(signal.SIGCONT)
        try:
            self.connection.send((method, row))
            if self.connection.poll(self.timeout):
                result, error = self.connection.recv()
            else:
                self.hangs += 1
                error = f"no answer in {self.timeout:g} s"
        except (EOFError, OSError):
            error = f"the process ended with status {self.process.wait()}"
        if error:
            self.close()
            self.failures[row] = error
            raise WorkerError(error)
        self._signal(signal.SIGSTOP)
        return result
