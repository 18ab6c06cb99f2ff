"""Runs pytest with the emulated kernels under a sanitizer.

Usage: python tests/emulator/sanitize.py address|thread [CASES] [pytest arguments]

With a number of cases, it runs tests/campaign.py.
"""

import os
import subprocess
import sys
from pathlib import Path

LIBRARIES = {"address": "libasan.so", "thread": "libtsan.so"}


def environment(sanitizer):
    """The variables under which a Python process builds and runs sanitized kernels."""
    # The sanitizer wraps functions of the C++ library, so that must be there from the start too.
    preloaded = [
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in (LIBRARIES[sanitizer], "libstdc++.so")
    ]
    return os.environ | {
        "FASTNN_EMULATOR_SANITIZE": sanitizer,
        "LD_PRELOAD": " ".join(preloaded),
        "ASAN_OPTIONS": "detect_leaks=0",
        "UBSAN_OPTIONS": "print_stacktrace=1",
        "TSAN_OPTIONS": "halt_on_error=1 history_size=1 die_after_fork=0",
        # The sanitizer cannot see how these libraries' own threads synchronize.
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in LIBRARIES:
        sys.exit(__doc__)
    # A report ends the process, so pytest must not hold it back.
    program, arguments = ["-m", "pytest", "--capture=sys"], sys.argv[2:]
    if arguments and arguments[0].isdigit():
        program = [Path(__file__).resolve().parents[1] / "campaign.py"]
    os.execve(sys.executable, [sys.executable, *program, *arguments], environment(sys.argv[1]))
