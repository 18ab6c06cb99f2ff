"""The `fastnn` command."""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Sequence

import fastnn as nn
from fastnn import _cpu
from fastnn.cli import _images
from fastnn.cli._console import say
from fastnn.cli._options import parse


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    arguments = parse(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a table's names may be in any script
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments.command == "info":
            _info()
        elif arguments.command == "train" and arguments.target is None:
            _images.train(arguments)
        else:
            from fastnn.cli import _tables

            _tables.run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        say("interrupted")
        return 130
    except BrokenPipeError:  # as in `fastnn train | head`; keep the flush at exit quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ArithmeticError, ImportError, MemoryError, OSError, RuntimeError, ValueError) as error:
        say(f"error: {str(error) or type(error).__name__}")
        return 1
    return 0


def _info() -> None:
    from fastnn._gpu import describe

    note = "" if _cpu.has_openmp else " (built without OpenMP, so single-threaded)"
    print(f"version: {nn.__version__}")
    print(f"instruction set: {_cpu.get_isa()} (supported: {', '.join(_cpu.supported_isas())})")
    print(f"threads: {nn.get_num_threads()}{note}")
    print(f"data folder: {nn.datasets.data_folder()}")
    print(f"gpu: {describe()}")
