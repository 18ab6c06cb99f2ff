"""Runs the CPU's property tests on many cases, and counts those that pass.

Usage: python tests/campaign.py CASES [--seed S] [--only N] [pytest arguments]

The tests share the cases. A case is one draw of a test's inputs, from a seed of its own. It runs on
one instruction set, with one thread and then with two or three.
"""

import argparse
import collections
import math
import sys
import time
from unittest import mock

import pytest


class Campaign:
    __name__ = "campaign"

    def __init__(self, cases, seed, only):
        self._cases, self._seed, self._only = cases, seed, only
        self._passed, self._seconds = collections.Counter(), collections.Counter()

    _unjudged = 0

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if hasattr(item.function, "share")]
        self._shares = sum(item.function.share for item in items)

    def run(self, item, test):
        import devices
        from fastnn import _cpu
        from networks import NoReference
        from strategies import PlainDraw

        count = math.ceil(self._cases * item.function.share / self._shares)
        kind, isas = item.nodeid.partition("[")[0], _cpu.supported_isas()
        start = time.process_time()
        for case in range(count) if self._only is None else [self._only]:
            draw = PlainDraw(f"{self._seed} {item.nodeid} {case}", devices.CPU)
            isa, threads = isas[case % len(isas)], draw.pick(2, 3)
            with (
                mock.patch.object(_cpu, "supported_isas", [isa].copy),
                mock.patch.object(devices, "THREAD_COUNTS", (1, threads)),
                devices.cpu_setting(isa, threads),
            ):
                try:
                    test(draw)
                except NoReference:
                    self._unjudged += 1
                    continue
                except BaseException:
                    print(f"again: campaign.py 1 --seed {self._seed} --only {case} '{item.nodeid}'")
                    raise
            self._passed[kind] += 1
        self._seconds[kind] += time.process_time() - start

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.section("cases passed, and CPU seconds")
        for kind, count in self._passed.items():
            terminalreporter.line(f"{count:9,} {self._seconds[kind]:7.1f}  {kind}")
        terminalreporter.line(f"{self._passed.total():9,} {self._seconds.total():7.1f}  in all")
        terminalreporter.line(f"{self._unjudged:9,} more had no reference, and were not run")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("cases", type=int, help="the least number of cases, over all tests")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--only", type=int, help="run just this case of each test")
    options, rest = parser.parse_known_args()
    campaign = Campaign(options.cases, options.seed, options.only)
    # A sanitizer's report ends the process, so pytest must not hold it back.
    sys.exit(pytest.main(["-q", "--capture=sys", "-m", "not cuda", *rest], plugins=[campaign]))
