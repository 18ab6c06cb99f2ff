"""The least time that each measured limit of a CPU allows for a row's work."""

from dataclasses import dataclass

_CACHES = ("L1", "L2", "L3")


@dataclass(frozen=True, kw_only=True)
class Demand:
    """What any implementation has to do."""

    flops: float = 0  # less the products of zero features
    reads: tuple[tuple[float, float], ...] = ()  # bytes touched, and the size of what they lie in
    roots: float = 0  # square roots, each with a division
    steps: int = 0  # times that threads must wait for each other


def floors(demand, dtype, machine):
    """Seconds, by the name of the limit."""
    limits, threads = machine["limits"], machine["threads"]
    seconds = {
        "FMA": demand.flops / limits[f"fma_{dtype}_gflop_per_s"] / 1e9,
        "divider": demand.roots / limits["sqrt_and_divide_giga_per_s"] / 1e9,
    }
    # One thread needs no barrier, but takes that much longer over the arithmetic.
    alone = threads * max(seconds.values())
    seconds["barrier"] = min(demand.steps * limits["barrier_ns"] / 1e9, alone) * (threads > 1)
    for touched, size in demand.reads:
        level = next((c for c in _CACHES if size <= machine["caches"].get(c, 0)), "memory")
        rate = 1e9 * limits[f"read_{level.lower()}_gb_per_s"]
        seconds[level] = seconds.get(level, 0) + touched / rate
    return {name: time for name, time in seconds.items() if time}
