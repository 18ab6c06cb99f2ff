"""What the benchmark ran on, and the limits of that hardware."""

import collections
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
        **(_cpu(threads) if device == "cpu" else _gpu()),
    }


def _caches(threads):
    """The bytes of each level of data cache that the first `threads` cores have in all."""
    sizes = collections.defaultdict(dict)
    for core in sorted(os.sched_getaffinity(0))[:threads]:
        for size in Path(f"/sys/devices/system/cpu/cpu{core}/cache").glob("index*/size"):
            kind, level, sharers = (
                size.with_name(name).read_text().strip()
                for name in ("type", "level", "shared_cpu_list")
            )
            if kind != "Instruction":
                sizes[f"L{level}"][sharers] = 1024 * int(size.read_text().strip().rstrip("K"))
    return {level: sum(sizes[level].values()) for level in sorted(sizes)}


def _cpu(threads):
    source, program = Path(__file__).with_name("limits.cpp"), CACHE / f"limits-{platform.node()}"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        CACHE.mkdir(parents=True, exist_ok=True)
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        flags = ["-std=c++20", "-O3", "-march=native", "-ffp-contract=fast", "-fno-math-errno"]
        subprocess.run([*compiler, *flags, "-pthread", source, "-o", program], check=True)
    caches = _caches(threads)
    arguments = [threads, *(caches.get(level, 0) for level in ("L1", "L2", "L3"))]
    limits = json.loads(subprocess.check_output([program, *map(str, arguments)]))
    return {"caches": caches, "limits": limits}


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
