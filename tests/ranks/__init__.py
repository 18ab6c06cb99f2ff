"""Runs code under a real `mpiexec`, on this machine.

Starting a job takes longer than most checks, so one job runs all the `check_` functions of a module
of this package. Every rank calls each, and asserts only after its last collective call.
"""

import functools
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

TESTS = Path(__file__).parents[1]
_TIMEOUT = 240


def mpiexec(count, *arguments, folder):
    """Runs Python with these arguments. A job that hangs is ended, and has no return code."""
    search = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    launcher = shutil.which("mpiexec", path=search)
    assert launcher, "these tests need mpiexec, which the extra 'test' brings"
    environment = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    path = [str(TESTS), *filter(None, [environment.get("PYTHONPATH")])]
    environment["PYTHONPATH"] = os.pathsep.join(
        map(os.path.abspath, os.pathsep.join(path).split(os.pathsep))
    )
    # A waiting rank of MPICH otherwise spins, which is slow where ranks outnumber free cores.
    environment |= {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "MPIR_CVAR_POLLS_BEFORE_YIELD": "1"}
    command = [launcher, "-n", str(count), sys.executable, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes) as job:
        try:
            output = job.communicate(timeout=_TIMEOUT)
        except subprocess.TimeoutExpired:
            job.terminate()  # unlike a kill, this lets it end its ranks
            printed, errors = job.communicate()
            return subprocess.CompletedProcess(command, None, printed, f"The job hung.\n{errors}")
    return subprocess.CompletedProcess(command, job.returncode, *output)


def checks_of(module):
    """The names of the checks. Importing the module would start MPI in this process."""
    lines = (TESTS / "ranks" / f"{module}.py").read_text().splitlines()
    return [line[10:].partition("(")[0] for line in lines if line.startswith("def check_")]


@functools.cache
def _outcomes(module, count, device):
    with tempfile.TemporaryDirectory() as folder:
        job = mpiexec(count, "-m", "ranks", module, device, folder=folder)
        files = sorted(Path(folder).glob("outcomes-*.json"))
        return job, [json.loads(file.read_text()) for file in files]


def require_passed(module, check, count, device="cpu"):
    job, outcomes = _outcomes(module, count, str(device))
    assert (job.returncode, len(outcomes)) == (0, count), job.stderr
    failures = [f"rank {rank}: {own[check]}" for rank, own in enumerate(outcomes) if own[check]]
    assert not failures, "\n".join(failures)
