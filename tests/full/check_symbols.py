"""Code built for one instruction set must never run in place of another's.

The linker keeps one copy of a weak symbol, and could hand the AVX-512 copy to every machine. This
reads the object files that `make test` leaves.
"""

import subprocess
from pathlib import Path

import pytest

TARGETS = Path(__file__).parents[2] / "build/test/csrc/cpu/CMakeFiles"
BUILDS = sorted(path.stem for real in ("float", "double") for path in TARGETS.glob(f"*_{real}.dir"))


def symbols(build):
    """The kind and the name of each symbol that the build defines."""
    objects = (TARGETS / f"{build}.dir").rglob("*.o")
    listing = subprocess.check_output(["nm", "-AC", "--defined-only", *objects], text=True)
    return [tuple(line.split(".o:", 1)[1].split(" ", 2)[1:]) for line in listing.splitlines()]


def test_the_builds_are_found():
    assert BUILDS


@pytest.mark.parametrize("build", BUILDS)
def test_every_shared_function_is_named_for_its_build(build):
    shared = [name for kind, name in symbols(build) if kind in "TW"]
    assert shared
    assert [name for name in shared if f"::{build}::" not in name] == []


@pytest.mark.parametrize("build", BUILDS)
def test_no_code_runs_at_import(build):
    assert [name for _, name in symbols(build) if name.startswith("_GLOBAL__sub_I")] == []
