"""The error bounds of exp, tanh and log that csrc/cpu/kernels/functions.h states."""

import numpy as np

from fastnn import ops
from reference import assert_close, eps

# Relative, in units of epsilon. A GPU uses CUDA's own functions, whose exp is allowed 2.
EXP, TANH, LOG = {"cpu": 1, "cuda": 2}, 3, 2


def exact(array):
    return np.asarray(array, np.longdouble)


def assert_within(result, expected, epsilons):
    __tracebackhide__ = True
    # Where long double is only double, the reference has an error of its own.
    slack = 2 * eps(np.longdouble) / eps(result.dtype)
    errors = (exact(result) - expected) / expected / eps(result.dtype)
    assert_close(errors, np.zeros(errors.shape), epsilons + slack, "the error in epsilons")


def sweep(device, rng, dtype, low, high):
    """Values all over a range, and many where the reduction by ln 2 leaves the most."""
    count = device.size(100_000, 10_000)
    spread = rng.uniform(low, high, count)
    edges = (np.round(2 * spread / np.log(2)) + rng.normal(0, 0.01, count)) * np.log(2) / 2
    return np.clip(np.concatenate([spread, edges]), low, high).astype(dtype)


def test_exp(device, dtype, rng):
    """Far below zero, the softmax of (0, x) is exp(x) divided by exactly 1."""
    x = sweep(device, rng, dtype, np.log(2 * np.finfo(dtype).tiny), np.log(eps(dtype) / 4))
    expected = np.exp(exact(x))
    for result in device.call(ops.softmax, np.column_stack([np.zeros_like(x), x])):
        assert_within(result[:, 1], expected, EXP[device])


def test_sigmoid(device, dtype, rng):
    """One exp, then an addition and a division that each round by half an epsilon."""
    lowest = np.log(2 * np.finfo(dtype).tiny)
    x = np.concatenate([sweep(device, rng, dtype, *ends) for ends in ((lowest, 40), (-2, 2))])
    expected = 1 / (1 + np.exp(-exact(x)))
    for result in device.call(ops.sigmoid, x):
        assert_within(result, expected, EXP[device] + 1)


def test_tanh(device, dtype, rng):
    small = np.geomspace(np.finfo(dtype).tiny, 1, 5000).astype(dtype)
    halves = [sweep(device, rng, dtype, -end, end) / 2 for end in (50, 2)]
    x = np.concatenate([*halves, small, -small])
    x = x[x != 0]
    expected = np.tanh(exact(x))
    for result in device.call(ops.tanh, x):
        assert_within(result, expected, TANH)
        assert np.abs(result).max() == 1


def test_log_of_whole_numbers(device, dtype):
    """The cross-entropy of n equal logits is the log of a sum that is exactly n."""
    counts = [*range(2, device.size(400, 100)), 1023, 1025, 1448, 1449, 46_340, 46_341, 65_537]

    def losses(logits, label):
        return [ops.softmax_cross_entropy(logits[None, :n], label) for n in counts]

    for results in device.call(losses, np.zeros(max(counts), dtype), np.zeros(1, np.int64)):
        assert_within(np.array(results), np.log(exact(counts)), LOG)


def test_log_between_one_and_two(device, dtype):
    """The cross-entropy of (0, x) is log(1 + exp(x)), so it also has the error of that sum."""
    x = np.log(np.geomspace(1e-6, 1, 300)).astype(dtype)
    expected = np.log1p(np.exp(exact(x)))
    bound = eps(dtype) * (LOG * expected + (1 + EXP[device]) / 2)

    def losses(logits, label):
        return [ops.softmax_cross_entropy(logits[i : i + 1], label) for i in range(len(x))]

    logits = np.column_stack([np.zeros_like(x), x])
    for results in device.call(losses, logits, np.zeros(1, np.int64)):
        assert_close(np.array(results), expected, bound)
