"""What the benchmark ran on, and the limits of that hardware."""

import importlib.metadata
import json
import os
import platform
import re
import shlex
import subprocess
import time
from pathlib import Path

import threadpoolctl

from bench import CACHE

_PACKAGES = "fastnn numpy torch jax keras scikit-learn onnxruntime cupy-cuda12x cupy-cuda13x"


def describe(device, threads):
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {
        name: distribution.version
        for name in _PACKAGES.split()
        for distribution in importlib.metadata.distributions(name=name)
    }
    return {
        "cpu": model[1] if model else platform.machine(),
        "threads": threads,
        "python": platform.python_version(),
        "versions": versions,
        "numpy_blas": [
            " ".join(str(pool.get(key)) for key in ("internal_api", "version", "architecture"))
            for pool in threadpoolctl.threadpool_info()
            if pool["user_api"] == "blas"
        ],
        "environment": {
            name: value
            for name, value in os.environ.items()
            if name.startswith(("OPENBLAS_", "MKL_", "OMP_", "GOMP_", "XLA_", "FASTNN_ISA"))
        },
        **({"limits": _cpu_limits(threads)} if device == "cpu" else _gpu()),
    }


def _cpu_limits(threads):
    source, program = Path(__file__).with_name("limits.cpp"), CACHE / f"limits-{platform.node()}"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        CACHE.mkdir(parents=True, exist_ok=True)
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        flags = ["-std=c++20", "-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno"]
        subprocess.run([*compiler, *flags, "-pthread", source, "-o", program], check=True)
    return json.loads(subprocess.check_output([program, str(threads)]))


def _gpu():
    import cupy

    runtime, size, copies = cupy.cuda.runtime, 2**30, 10
    source, target = cupy.cuda.alloc(size), cupy.cuda.alloc(size)
    source.memset(0x5A, size)
    seconds = []
    for _ in range(5):
        runtime.deviceSynchronize()
        start = time.perf_counter()
        for _ in range(copies):
            target.copy_from_device_async(source, size)
        runtime.deviceSynchronize()
        seconds.append((time.perf_counter() - start) / copies)
    return {
        "gpu": runtime.getDeviceProperties(runtime.getDevice())["name"].decode(),
        "limits": {"gpu_copy_gb_per_s": 2 * size / min(seconds) / 1e9},
    }
