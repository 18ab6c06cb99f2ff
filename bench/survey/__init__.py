"""Every feature through every interface, on a small and a large input whose sizes a seed draws."""

from bench.survey import files, ops, tables, training, use
from bench.survey.case import Surveyed

_MODULES = ops, use, files, training, tables
CASES = {case.name: case for module in _MODULES for case in module.CASES}


def rows(seed):
    return [
        Surveyed(
            name=f"{case.name}, {size}",
            group=f"{case.interface}, seed {seed}",
            case=case.name,
            large=size == "large",
            seed=seed,
            peers=tuple(name for name in case.programs if name != "fastnn"),
        )
        for case in sorted(CASES.values(), key=lambda case: case.interface)
        for size in ("small", "large")
    ]
