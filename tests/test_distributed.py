"""`fit` and `evaluate` with `comm`, in real MPI jobs. Most checks are in `ranks/`."""

import re
import textwrap

import numpy as np
import pytest

import fastnn as nn
from processes import run
from ranks import TESTS, checks_of, mpiexec, require_passed


@pytest.mark.parametrize("check", checks_of("matching"))
def test_two_ranks_match_one_process(check, device):
    require_passed("matching", check, 2, device)


@pytest.mark.parametrize("check", checks_of("matching"))
def test_three_ranks_match_one_process(check):
    require_passed("matching", check, 3)


@pytest.mark.parametrize("check", checks_of("callbacks"))
def test_callbacks(check):
    require_passed("callbacks", check, 2)


@pytest.mark.parametrize("check", checks_of("errors"))
def test_errors_reach_every_rank(check, device):
    require_passed("errors", check, 3 if device == "cpu" else 2, device)


START = """
import sys
import numpy as np
from mpi4py import MPI
import fastnn as nn
comm = MPI.COMM_WORLD
x, y = np.ones((8, 2)), np.ones(8)
model = nn.Sequential([nn.Dense(1)])
model.compile("sgd", "mse")
def fail(*arguments):
    if comm.rank == 1:
        raise KeyError("the cause")
"""
FATAL = {
    "before the first fit": "fail(); model.fit(x, y, comm=comm)",
    "between two fits": "model.fit(x, y, comm=comm); fail(); model.fit(x, y, comm=comm)",
    "in a callback": "model.fit(x, y, callbacks=nn.LambdaCallback(fail), comm=comm)",
    "while the others wait in a call of their own": """
        from fastnn._parallel import channel
        channel.PATIENCE = 0.1
        waiting = nn.LambdaCallback(lambda *_: comm.Barrier())
        model.fit(x, y, callbacks=[nn.LambdaCallback(fail), waiting], comm=comm)
        """,
}


@pytest.mark.parametrize("when", FATAL)
def test_an_uncaught_error_on_one_rank_ends_the_job_and_is_shown(when, tmp_path):
    job = mpiexec(2, "-c", START + textwrap.dedent(FATAL[when]), folder=tmp_path)
    assert job.returncode not in (0, None), job.stderr
    assert "KeyError: 'the cause'" in job.stderr


def test_the_runner_of_mpi4py_also_ends_the_job_on_an_exit(tmp_path):
    code = START + "sys.exit(3) if comm.rank else model.fit(x, y, comm=comm)"
    assert mpiexec(2, "-m", "mpi4py", "-c", code, folder=tmp_path).returncode not in (0, None)


def test_a_rank_says_that_it_waits_for_one_that_is_late(tmp_path):
    code = """
        import time
        from fastnn._parallel import channel
        channel.LONG_WAIT = 0.05
        comm.Barrier()
        time.sleep(comm.rank)
        model.fit(x, y, comm=comm)
        """
    job = mpiexec(2, "-c", START + textwrap.dedent(code), folder=tmp_path)
    assert (job.returncode, job.stderr.count("rank 0 has waited 0.05 s")) == (0, 1), job.stderr


def test_the_documented_script_runs(tmp_path):
    page = (TESTS.parent / "docs/distributed.md").read_text(encoding="utf-8")
    script = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    job = mpiexec(2, "-m", "mpi4py", "-c", script, folder=tmp_path)
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("Epoch 1/") == 1
    assert float(re.search(r"^accuracy: (.*)", job.stdout, re.MULTILINE)[1]) > 0.9
    assert nn.load(tmp_path / "model.safetensors").built


def test_comm_must_be_a_communicator():
    model = nn.Sequential([nn.Dense(1)])
    model.compile("sgd", "mse")
    with pytest.raises(TypeError, match="comm must be a communicator of mpi4py"):
        model.fit(np.ones((2, 2)), np.ones(2), comm=2)


def test_mpi_is_not_imported_without_comm():
    code = """
        model = nn.Sequential([nn.Dense(1)])
        model.compile("sgd", "mse")
        model.fit(np.ones((2, 2)), np.ones(2), verbose=0)
        print("mpi4py" in sys.modules)
        """
    assert run(code) == "False"
