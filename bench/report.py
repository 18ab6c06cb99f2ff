"""Results as JSON, Markdown and a chart. `python -m bench.report FILE.json` redraws them."""

import itertools
import json
import statistics
import sys
from pathlib import Path


def best(record):
    """Each contender's shortest time."""
    results = record["results"].items()
    return {name: min(result["seconds"]) for name, result in results if "seconds" in result}


def failures(record):
    results = record["results"].items()
    return [
        f"{name} FAILED: {result['failure']}" for name, result in results if "failure" in result
    ]


def lead(record):
    """The fastest peer's time over fastnn's, and that peer; None where either is missing."""
    times = best(record)
    ours = times.pop("fastnn", None)
    if not ours or not times:
        return None
    peer = min(times, key=times.get)
    return times[peer] / ours, peer


def _duration(seconds):
    units = [("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)]
    unit, size = next((u for u in units if seconds >= 0.9995 * u[1]), units[-1])
    return f"{seconds / size:#.3g}".rstrip(".") + f" {unit}"


def _rate(record, limits):
    """fastnn's arithmetic or traffic, and its share of the limit where that was measured."""
    seconds = best(record).get("fastnn")
    if seconds and record["flops"]:
        rate, unit = record["flops"] / seconds / 1e9, "GFLOP/s"
        limit, name = limits.get(f"fma_{record['dtype']}_gflop_per_s"), "FMA peak"
    elif seconds and record["bytes"]:
        rate, unit = record["bytes"] / seconds / 1e9, "GB/s"
        limit, name = limits.get("gpu_copy_gb_per_s"), "a copy"
    else:
        return ""
    return f"{rate:,.0f} {unit}" + (f", {rate / limit:.0%} of {name}" if limit else "")


def _floor(record):
    """The time that the binding limit allows, and that as a share of fastnn's time."""
    floors, seconds = record.get("floors"), best(record).get("fastnn")
    if not floors or not seconds:
        return ["", ""]
    name = max(floors, key=floors.get)
    return [f"{_duration(floors[name])}, {name}", f"{floors[name] / seconds:.0%}"]


def _cell(record, name, baseline):
    seconds, result = best(record).get(name), record["results"].get(name)
    if seconds is None:
        return "failed" if result else ""
    notes = [f"{seconds / baseline[name]:.2f} times"] if name in baseline else []
    if result["peak_memory"]:
        notes.append(f"{result['peak_memory'] / 1e6:.0f} MB")
    return ", ".join([_duration(seconds), *notes])


def _markdown(lines):
    columns = [column for column in zip(*lines, strict=True) if any(column[1:])]
    columns = [[column[0], "-" * max(map(len, column)), *column[1:]] for column in columns]
    columns = [[cell.ljust(len(column[1])) for cell in column] for column in columns]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def _groups(results):
    groups = itertools.groupby(results["rows"], lambda record: record["group"])
    return [(group, list(records)) for group, records in groups]


def heading(results):
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    limits = ", ".join(f"{name} {value:.1f}" for name, value in machine["limits"].items())
    return (
        f"`{results['command']}` on {_hardware(machine)}.\n\n"
        f"- Packages: {versions}.\n- NumPy's BLAS: {', '.join(machine['numpy_blas'])}.\n"
        f"- Limits: {limits}.\n"
    )


def _hardware(machine):
    return machine.get("gpu") or f"{machine['cpu']} (threads: {machine['threads']})"


def progress(record):
    times = [f"{name} {_duration(seconds)}" for name, seconds in best(record).items()]
    return f"{record['name']}: {', '.join(times + failures(record))}"


def tables(results):
    parts, times = [], {record["name"]: best(record) for record in results["rows"]}
    for group, records in _groups(results):
        names = list(dict.fromkeys(name for record in records for name in record["results"]))
        lines = [["Row", *names, "Ratio", "fastnn's rate", "Floor", "Share"]]
        for record in records:
            cells = [_cell(record, name, times.get(record["baseline"], {})) for name in names]
            ratio = f"{lead(record)[0]:.2f}x" if lead(record) else ""
            rate = _rate(record, results["machine"]["limits"])
            lines.append([record["name"], *cells, ratio, rate, *_floor(record)])
        parts += [f"### {results['suite']}{': ' * bool(group)}{group}", _markdown(lines)]
        ratios = [ratio for ratio, _ in filter(None, map(lead, records))]
        if len(ratios) > 1:
            mean = statistics.geometric_mean(ratios)
            parts.append(
                f"Geometric mean of {len(ratios)}: {mean:.2f}x; lowest {min(ratios):.2f}x."
            )
        parts += [f"{record['name']}: {text}" for record in records for text in failures(record)]
    return "\n\n".join(parts) + "\n"


def save(results, path):
    path.with_suffix(".json").write_text(json.dumps(results, indent=1) + "\n")
    path.with_suffix(".md").write_text(f"{heading(results)}\n{tables(results)}", encoding="utf-8")


def chart(results, path):
    from matplotlib.figure import Figure

    rows = [(record["name"], *lead(record)) for record in results["rows"] if lead(record)]
    if not rows:
        path.with_suffix(".png").unlink(missing_ok=True)
        return
    names, ratios, peers = zip(*rows, strict=True)
    figure = Figure((9, 1.3 + 0.28 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(names, ratios, color=["#2a78b5" if r >= 1 else "#d9822b" for r in ratios])
    labels = [f"{ratio:.2f}x {peer}" for ratio, peer in zip(ratios, peers, strict=True)]
    axes.bar_label(bars, labels, padding=4, bbox={"color": "white", "pad": 1})
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlim=(0, 1.3 * max(1, *ratios)), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xlabel("The fastest peer's time over fastnn's (more than 1: fastnn is faster)")
    axes.set_title(f"{results['suite']} on {_hardware(results['machine'])}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path.with_suffix(".png"), dpi=120)


if __name__ == "__main__":
    for file in map(Path, sys.argv[1:]):
        saved = json.loads(file.read_text())
        save(saved, file)
        chart(saved, file)
