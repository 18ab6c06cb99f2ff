"""The step of `train_on_batch`, which survives an overflow without paying for a copy each time."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, NamedTuple

from fastnn import _endings
from fastnn._examples import Examples
from fastnn._scores import Scores
from fastnn._training import Trainer
from fastnn._undoing import ORDINARY_LOSS, Guard, are_ordinary
from fastnn.optimizers._base import is_gentle

if TYPE_CHECKING:
    from fastnn.models import Sequential

_STEPS_TRUSTED = 256


class Trust(NamedTuple):
    """The optimizer's steps that need no copy of their own, and the copy from before them."""

    steps: range = range(0)
    copy: Guard | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Trust, ()


NO_TRUST = Trust()


def take_step(model: Sequential, trainer: Trainer, examples: Examples) -> Scores:
    """The kernels hold the step back if its data or its loss is not finite.

    Undoing an update that overflows takes a copy, which costs as much as the step. So a new one is
    made only now and then, while the rate, the batch, the last loss and the weights are all far
    from overflow.
    """
    optimizer, (steps, copy) = trainer.optimizer, model._trust
    trust, model._trust, trainer.only_step = model._trust, NO_TRUST, optimizer._next_step()
    if (
        copy is not None
        and (number := optimizer.iterations) in steps
        and is_gentle(trainer.only_step)
        and trainer.loss.name != "own"
        and are_ordinary(examples.values())
    ):
        try:
            scores = model._train(trainer, (examples,), len(examples))
        except FloatingPointError as error:
            if copy.finds_all_finite():
                raise
            copy.undo()
            raise FloatingPointError(
                f"{error}. The model is back where it was {number - optimizer.iterations} steps "
                "before this one"
            ) from None
    else:
        owner = weakref.proxy(model)  # which will hold the copy
        copy = Guard(model._device, trainer.parameters, optimizer, [(owner, "_draws")])
        with copy:
            scores = model._train(trainer, (examples,), len(examples))
        # An exponential takes ordinary values to the edge of overflow in one step.
        if _endings.has_exponential(trainer.graph._operations()):
            return scores
        if not are_ordinary(trainer.parameters):
            return scores
        trust = Trust(range(optimizer.iterations, optimizer.iterations + _STEPS_TRUSTED), copy)
    if abs(scores["loss"]) <= ORDINARY_LOSS:
        model._trust = trust
    return scores
