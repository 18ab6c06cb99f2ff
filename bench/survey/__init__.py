"""Every feature through every interface, on a small and a large input whose sizes a seed draws."""

from bench.survey import ops, tables, training, use
from bench.survey.case import Surveyed

CASES = {case.name: case for module in (ops, use, training, tables) for case in module.CASES}


def rows(seed):
    return [
        Surveyed(
            name=f"{case.name}, {size}",
            group=case.interface,
            case=case.name,
            large=size == "large",
            seed=seed,
            peers=tuple(name for name in case.programs if name != "fastnn"),
        )
        for case in CASES.values()
        for size in ("small", "large")
    ]
