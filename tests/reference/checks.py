"""Comparisons that never let NaN pass, and finite differences."""

import numpy as np


def wide(array):
    return np.asarray(array, np.float64)


def eps(dtype):
    return float(np.finfo(dtype).eps)


def assert_close(actual, expected, bound=0.0, what="the result"):
    """Every entry is within its `bound` of `expected`. NaN and infinity are never close."""
    __tracebackhide__ = True
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"{what} has shape {actual.shape}, not {expected.shape}"
    assert np.isfinite(bound).all(), f"the bound on {what} is not finite"
    with np.errstate(invalid="ignore"):
        wrong = ~(np.abs(wide(actual) - expected) <= bound)
    if wrong.any():
        at = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
        raise AssertionError(
            f"{what} is wrong in {wrong.sum()} of {wrong.shape} entries; at {at} it "
            f"is {actual[at]}, not {expected[at]} +- {np.broadcast_to(bound, wrong.shape)[at]:.3g}"
        )


def assert_identical(actual, expected, what="array"):
    """Two lists of finite arrays hold the same values in the same dtypes."""
    __tracebackhide__ = True
    for i, (one, other) in enumerate(zip(actual, expected, strict=True)):
        assert one.dtype == other.dtype
        assert_close(one, other, 0.0, f"{what} {i}")


def finite_differences(function, array, step=1e-6):
    """The gradient of the number `function()` at the float64 `array`, which it must read."""
    gradient = np.empty(array.shape)
    for at in np.ndindex(array.shape):
        value = array[at]
        array[at] = value + step
        above = function()
        array[at] = value - step
        gradient[at] = (above - function()) / (2 * step)
        array[at] = value
    return gradient
