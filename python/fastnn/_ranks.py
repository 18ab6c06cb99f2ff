"""The processes that share a call of `fit` or `evaluate`. `_parallel` overrides this for MPI."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from fastnn._feeds import Feeds
from fastnn._graph import Graph
from fastnn._training import Trainer

if TYPE_CHECKING:
    from fastnn.models import Sequential

_Value = TypeVar("_Value")


class Ranks:
    """One process on its own.

    With more, all ranks call each method together, inside a `with` block. An error on one rank
    then comes out of that block on all.
    """

    rank = 0

    def __enter__(self) -> Ranks:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        pass

    def gather(self, value: _Value) -> list[_Value]:
        """Each rank's `value`."""
        return [value]

    def require_same(self, values: Mapping[str, object]) -> None:
        """Raises unless every rank has the same value for each of these names."""

    def feeds(self, model: Sequential) -> Feeds:
        return Feeds(model)

    def trainer(self, model: Sequential, graph: Graph) -> Trainer:
        """Builds the model if need be."""
        return model._trainer(graph)

    def follow_first(self, trainer: Trainer, with_slots: bool = False) -> None:
        """Gives every rank rank 0's weights and learning rate, and on request its slots."""


_ALONE = Ranks()


def ranks_of(comm: Any) -> Ranks:
    if comm is None:
        return _ALONE
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Intracomm) or not comm:
        raise TypeError(
            f"comm must be a communicator of mpi4py, such as MPI.COMM_WORLD, not {comm!r}"
        )
    if comm.size == 1:
        return _ALONE
    from fastnn._parallel.ranks import MpiRanks

    return MpiRanks(comm)


@atexit.register
def _end_job_after_error() -> None:
    """A rank that dies of an exception would wait in MPI_Finalize for ranks that wait for it.

    That can be before its first `fit`, so this is registered on import.
    """
    mpi, error = sys.modules.get("mpi4py.MPI"), getattr(sys, "last_value", None)
    if mpi is None or error is None or hasattr(sys, "ps1"):  # a prompt survives its errors
        return
    if mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.size > 1:
        from mpi4py.run import set_abort_status

        set_abort_status(error)
