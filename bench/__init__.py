"""fastnn beside its peers: `python -m bench --help`. docs/benchmarks.md describes the method."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "bench" / "results"
CACHE = RESULTS / "cache"
