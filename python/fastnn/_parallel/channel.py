"""Messages among the ranks of one call, arranged so that no rank waits for one that has failed.

Ranks only ever wait for each other in `gather`, or in an `exchange`, which starts with one. So a
rank that fails anywhere else knows where to meet the others, and tells them there.
"""

from __future__ import annotations

import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from mpi4py import MPI
from mpi4py.run import set_abort_status

_Value = TypeVar("_Value")

PATIENCE = 10.0
"""The seconds that a failed rank waits for the others, before it aborts the job."""
LONG_WAIT = 60.0
"""The seconds after which a rank says that others have not started the call."""
_SPIN = 0.001

# What other ranks raise in turn, so that one `except` clause serves on all.
_KINDS = (ValueError, TypeError, FloatingPointError, OSError, MemoryError, KeyboardInterrupt)


class RankTraceback(Exception):
    """The traceback of an error on another rank."""


class _Failure(NamedTuple):
    kind: type[BaseException]
    summary: str
    trace: str


def _wait_for_all(comm: MPI.Intracomm) -> None:
    """MPI cannot tell a slow rank from one that has left, so this can only say what it awaits."""
    meeting, start = comm.Ibarrier(), time.monotonic()
    while not meeting.Test():
        waited = time.monotonic() - start
        if waited > LONG_WAIT:
            print(
                f"rank {comm.rank} has waited {LONG_WAIT:g} s for the others to call fit or "
                "evaluate, and waits on. To end the job when a rank exits with a failure, start "
                "it with: mpiexec ... python -m mpi4py SCRIPT",
                file=sys.stderr,
                flush=True,
            )
            meeting.Wait()
        elif waited > _SPIN:
            time.sleep(_SPIN)


class Channel:
    def __init__(self, comm: MPI.Intracomm):
        _wait_for_all(comm)
        self._comm = comm.Dup()  # apart from any messages of the user's callbacks
        self.rank, self.size = comm.rank, comm.size
        self._is_exchanging = self._all_know = False

    def gather(self, value: _Value) -> list[_Value]:
        """Each rank's `value`. Raises if one has failed instead."""
        self._is_exchanging = True
        self._comm.Ibarrier().Wait()
        values: list[Any] = self._comm.allgather(value)
        self._is_exchanging = False
        for rank, found in enumerate(values):
            if isinstance(found, _Failure):
                self._all_know = True
                cause = RankTraceback(f"on rank {rank}:\n{found.trace}")
                raise found.kind(f"rank {rank} failed with {found.summary}") from cause
        return values

    @contextmanager
    def exchange(self) -> Iterator[MPI.Intracomm]:
        """For collective calls on buffers. An error inside cannot be told, and ends the job."""
        self.gather(None)
        self._is_exchanging = True
        yield self._comm
        self._is_exchanging = False

    def close(self, error: BaseException | None) -> None:
        """Tells the others of `error`. Without one, raises if another rank has failed."""
        if error is not None and self._is_exchanging:
            if isinstance(error, Exception):
                self._abort(error)
            set_abort_status(1)  # after Ctrl-C, the script may still save its work
            return
        try:
            if error is None:
                self.gather(None)
            elif not self._all_know:
                self._tell(error)
        finally:
            self._comm.Free()

    def _tell(self, error: BaseException) -> None:
        meeting, deadline = self._comm.Ibarrier(), time.monotonic() + PATIENCE
        while not meeting.Test():
            if time.monotonic() > deadline:  # they may wait for this rank in the user's own call
                self._abort(error)
            time.sleep(0.001)
        kind = next((kind for kind in _KINDS if isinstance(error, kind)), RuntimeError)
        trace = "".join(traceback.format_exception(error)).rstrip()
        self._comm.allgather(_Failure(kind, f"{type(error).__name__}: {error}", trace))

    def _abort(self, error: BaseException) -> None:
        print(f"rank {self.rank} failed, and ends the job:", file=sys.stderr)
        traceback.print_exception(error)
        sys.stdout.flush()
        sys.stderr.flush()
        self._comm.Abort(1)
