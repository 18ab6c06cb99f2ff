"""How a network's last operations meet its loss: what is left out, and what cannot work."""

from __future__ import annotations

from collections.abc import Sequence

from fastnn.layers._base import Operation

PROBABILITIES = ("softmax", "sigmoid")

LEFT_OUT = {
    "cross_entropy": PROBABILITIES,
    "binary_crossentropy": ("sigmoid",),
    "perceptron": ("step", "sigmoid"),
}
"""For each loss that is computed from logits, the final activations that it stands in for."""

_NEVER_NEGATIVE = ("exponential", "relu", "sigmoid", "softmax", "softplus", "step")


def without_dropout(operations: Sequence[Operation]) -> list[Operation]:
    return [operation for operation in operations if operation[0] != "add_dropout"]


def before_final(operations: Sequence[Operation], names: Sequence[str]) -> Sequence[Operation]:
    """The operations before the last that is not dropout, if that is one of these activations."""
    for position in reversed(range(len(operations))):
        if operations[position][0] != "add_dropout":
            return (
                operations[:position] if _activation(operations[position]) in names else operations
            )
    return operations


def require_suitable(operations: Sequence[Operation], loss: str) -> None:
    """Raises if `loss` means nothing on the result of `operations`."""
    operations = without_dropout(operations)
    ends_in_softmax = bool(operations) and operations[-1][0] == "add_softmax"
    if loss == "cross_entropy" and ends_in_softmax and operations[-1][1] > 1:
        raise ValueError(
            "cross-entropy needs one softmax over all outputs, but the last one works on "
            f"{operations[-1][1]} parts of each example: put Flatten() before it"
        )
    if loss in ("binary_crossentropy", "perceptron") and ends_in_softmax:
        raise ValueError(
            f"{loss} takes each output as a yes or no of its own, but softmax ties them together: "
            f"end with {LEFT_OUT[loss][0]!r}, or use the loss 'cross_entropy'"
        )
    if loss == "perceptron" and _is_never_negative(before_final(operations, LEFT_OUT[loss])):
        raise ValueError(
            "the perceptron loss goes by the sign of the output, which this model cannot make "
            "negative: end with Dense(1, 'step')"
        )
    if loss == "poisson" and not _is_never_negative(operations):
        raise ValueError(
            "the Poisson loss needs a rate that cannot be negative: "
            "give the last layer the activation 'exponential'"
        )


def require_learning(operations: Sequence[Operation], first_trained: int | None, loss: str) -> None:
    """Raises unless the gradient of `loss` reaches the operation at `first_trained`."""
    if first_trained is None:
        raise ValueError("the model has no weights to train")
    used = before_final(operations, LEFT_OUT.get(loss, ()))
    if len(used) < len(operations) - 1:
        raise ValueError(
            f"{loss} is computed before the final {_activation(operations[len(used)])}, "
            "so a Dropout after that would do nothing: move it before the last Dense"
        )
    if "step" in map(_activation, used[first_trained:]):
        raise ValueError(
            "the step activation has no slope, so the layers before it could never learn: "
            "train with sigmoid in its place, or have it last and use loss='perceptron'"
        )


def has_exponential(operations: Sequence[Operation]) -> bool:
    return "exponential" in map(_activation, operations)


def _activation(operation: Operation) -> str | None:
    if operation[0] == "add_softmax":
        return "softmax"
    return str(operation[1]) if operation[0] == "add_activation" else None


def _is_never_negative(operations: Sequence[Operation]) -> bool:
    for operation in reversed(operations):
        if operation[0] != "add_rescaling" or min(operation[1:]) < 0:
            return _activation(operation) in _NEVER_NEGATIVE
    return False
