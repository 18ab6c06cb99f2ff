"""The command line."""

import argparse
import contextlib
import importlib.util
import os
import shlex
import sys
import time
from pathlib import Path

from bench import RESULTS, machine, report
from bench.contenders import ADAPTERS
from bench.floors import floors
from bench.runner import Runner
from bench.suites import GPU_SUITES, SUITES


def parse():
    parser = argparse.ArgumentParser(
        "python -m bench", description="Check, then time, fastnn beside its installed peers."
    )
    cores = len(os.sched_getaffinity(0))
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)}, all; default: first two")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--only", nargs="+", metavar="TEXT", help="the rows whose name or group holds a TEXT")
    add("--peers", nargs="*", metavar="NAME[@THREADS]", help=f"from {', '.join(ADAPTERS)}")
    add("--threads", type=int, default=cores, help="cores for each contender (default: all)")
    add(
        "--seed",
        type=int,
        default=int(time.time()) % 10**6,
        help="for `random` and `survey` (default: new)",
    )
    add("--rounds", type=int, default=5, help="timings of each contender on a row (default: 5)")
    add("--timeout", type=float, default=120, help="seconds to wait for a contender (default: 120)")
    add("--out", type=Path, default=RESULTS, help="for JSON, tables and charts (bench/results)")
    options = parser.parse_args()

    known = SUITES if options.device == "cpu" else GPU_SUITES
    options.suites = list(known) if options.suites == ["all"] else options.suites or [*GPU_SUITES]
    for suite in options.suites:
        if suite not in known:
            parser.error(f"no suite {suite!r} on {options.device}: choose from {', '.join(known)}")
    counts = [str(options.threads)]
    for peer in options.peers or []:
        name, *count = peer.split("@", 1)
        counts += count
        if name not in ADAPTERS:
            parser.error(f"no peer {name!r}: choose from {', '.join(ADAPTERS)}")
    if not all(count.isdigit() and 1 <= int(count) <= cores for count in counts):
        parser.error(f"thread counts must be from 1 to {cores}, the cores that this process has")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    options.plan = {suite: entries for suite in options.suites if (entries := plan(suite, options))}
    if not options.plan:
        parser.error(f"no row of {', '.join(options.suites)} matches --only")
    return options


def plan(suite, options):
    """The chosen rows, each with its contenders."""
    rows, peers = SUITES[suite](options)
    if options.peers is not None:
        peers = options.peers
    elif options.threads == 1:
        peers = [peer for peer in peers if "@" not in peer]
    contenders = ["fastnn"]
    for peer in peers:
        adapter = ADAPTERS[peer.partition("@")[0]]
        if adapter.suites and suite not in adapter.suites.split():
            print(f"{peer} has no part in {suite}, and is left out", file=sys.stderr)
        elif not importlib.util.find_spec(adapter.package):
            print(f"{peer} is not installed, and is left out", file=sys.stderr)
        elif peer not in contenders:
            contenders.append(peer)
    texts = options.only or [""]
    return [
        (row, [c for c in contenders if not row.peers or c.split("@")[0] in ("fastnn", *row.peers)])
        for row in rows
        if any(text in row.name or text in row.group for text in texts)
    ]


def main():
    options = parse()
    header = {
        "command": shlex.join(["python", "-m", "bench", *sys.argv[1:]]),
        "machine": machine.describe(options.device, options.threads),
    }
    print(report.heading(header), flush=True)
    options.out.mkdir(parents=True, exist_ok=True)
    failed, start = False, time.perf_counter()
    with contextlib.closing(Runner(options)) as runner:
        if options.device != "cpu":
            runner.prepare_together([entry for rows in options.plan.values() for entry in rows])
            print(f"warmed up in {time.perf_counter() - start:.0f} s", flush=True)
        for suite, entries in options.plan.items():
            results = header | {"suite": suite, "rows": []}
            path = options.out / (suite if options.device == "cpu" else f"{suite}-cuda")
            for row, contenders in entries:
                record = runner.run(row, contenders)
                if options.device == "cpu" and report.best(record):
                    record["floors"] = floors(row.demand(), row.dtype, header["machine"])
                results["rows"].append(record)
                report.save(results, path)
                print(report.progress(record), flush=True)
                failed |= bool(report.failures(record))
            print(f"\n{report.tables(results)}", flush=True)
            report.chart(results, path)
    print(f"{time.perf_counter() - start:.0f} s; results are in {options.out}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
