"""Process-wide settings: threads and the instruction set."""

from __future__ import annotations

import math
import os

from fastnn import _cpu
from fastnn._arrays import whole_number

_MOST_THREADS = 1024


def set_num_threads(count: int) -> None:
    """Sets how many threads the CPU kernels may use. Results do not depend on it."""
    if whole_number(count, "the thread count") > _MOST_THREADS:
        raise ValueError(f"the thread count must be at most {_MOST_THREADS}, not {count}")
    _cpu.set_num_threads(int(count))


def get_num_threads() -> int:
    """How many threads the CPU kernels may use now."""
    return _cpu.get_num_threads()


def _read(*path: str) -> str:
    try:
        with open(os.path.join(*path), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def cgroup_cpus(membership: str = "/proc/self/cgroup", root: str = "/sys/fs/cgroup") -> int | None:
    """The tightest CPU quota on this process's control group and its parents, rounded up."""
    quotas = []
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, files = root, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = os.path.join(root, "cpu"), ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        parts = [part for part in path.split("/") if part]
        for depth in range(len(parts) + 1):
            fields = " ".join(_read(mount, *parts[:depth], name) for name in files).split()
            if len(fields) == 2 and fields[0].isdigit():  # no quota reads "max" or "-1"
                quotas.append(math.ceil(int(fields[0]) / int(fields[1])))
    return min(quotas, default=None)


def configure() -> None:
    """Applies the environment's settings."""
    if quota := cgroup_cpus():
        _cpu.set_cpu_quota(quota)
    if isa := os.environ.get("FASTNN_ISA"):
        if isa not in _cpu.supported_isas():
            raise ImportError(
                f"FASTNN_ISA is {isa!r}, but this machine runs {', '.join(_cpu.supported_isas())}"
            )
        _cpu.set_isa(isa)
