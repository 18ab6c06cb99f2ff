"""Runs test code in a fresh interpreter, for what concerns a whole process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from fastnn import _cpu

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_openmp = pytest.mark.skipif(not _cpu.has_openmp, reason="built without OpenMP")

IMPORTS = """
import os, re, signal, sys, threading, time
import numpy as np
import fastnn as nn
from fastnn import _cpu, ops
"""


def attempt(code, first="", **variables):
    """Runs `first`, then IMPORTS, then `code`, with only these settings in the environment."""
    settings = ("OMP_", "GOMP_", "KMP_", "FASTNN_ISA")
    environment = {k: v for k, v in os.environ.items() if not k.startswith(settings)}
    path = [str(Path(__file__).parent), *filter(None, [environment.get("PYTHONPATH")])]
    environment |= {"PYTHONPATH": os.pathsep.join(path), **variables}
    command = [sys.executable, "-c", textwrap.dedent(first) + IMPORTS + textwrap.dedent(code)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def run(code, first="", **variables):
    """What the code printed. It must end cleanly."""
    result = attempt(code, first, **variables)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
