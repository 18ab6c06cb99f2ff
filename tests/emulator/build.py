"""Builds the emulator incrementally, one caller at a time."""

import fcntl
import hashlib
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pybind11

HERE = Path(__file__).resolve().parent
SANITIZER = os.environ.get("FASTNN_EMULATOR_SANITIZE", "")


def folder():
    root = os.environ.get("FASTNN_EMULATOR_BUILD", HERE.parents[1] / "build" / "emulator")
    return Path(root).resolve() / f"{sys.implementation.cache_tag}-{SANITIZER or 'plain'}"


def make(target, *variables):
    out = folder()
    out.mkdir(parents=True, exist_ok=True)
    includes = f"-isystem {pybind11.get_include()} -isystem {sysconfig.get_path('include')}"
    command = ["make", "-s", f"-j{os.cpu_count()}", "-f", HERE / "Makefile", out / target]
    command += [f"OUT={out}", f"SANITIZE={SANITIZER}", f"INCLUDES={includes}", *variables]
    # The compiler must not run under the sanitizer, or take its flags from an outer make.
    environment = {k: v for k, v in os.environ.items() if k not in ("LD_PRELOAD", "MAKEFLAGS")}
    with open(out / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"the emulator did not build:\n{result.stderr}")
    return out / target


def library(sources):
    """Builds a shared library of just these files."""
    paths = " ".join(str(Path(source).resolve()) for source in sources)
    name = hashlib.sha256(paths.encode()).hexdigest()[:16]
    return make(f"{name}.so", f"NAME={name}", f"SOURCES={paths}")
