"""Every function of `ops`, on any dtype, layout, `out=`, shape and value."""

import functools
import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import reference
from fastnn import ops
from reference import assert_close, eps, wide
from strategies import HOST_LAYOUTS, Frame, extremes, seeded

NOT_FINITE = [np.nan, np.inf, -np.inf, -0.0]

# Each family draws arguments for its forward and its backward function, and has their formulas.


def activation(name, draw):
    shape = (*draw.batch(), draw.size(70))
    x, grad = draw.coarse(shape), draw.coarse(shape)
    return ([x], reference.ACTIVATIONS[name][0]), ([x, grad], reference.ACTIVATIONS[name][1])


def loss(name, draw):
    shape = (*draw.batch(1), draw.size(9, 1), draw.size(40, 1 + (name == "cross_entropy")))
    predictions = draw.coarse(shape, low=1 if name == "poisson" else -3)
    targets = draw.coarse(shape, None, *draw.pick((0, 1), (0, 1), (-1, 2)))
    if name == "cross_entropy" and draw.pick(True, False):
        targets = draw.coarse(shape[:-1], draw.pick("i8", "u1", "i2", "u8"), 0, shape[-1] - 1)
    formula = reference.LOSSES[name]
    return [([predictions, targets], lambda p, y, i=i: formula(p, y)[i]) for i in (0, 1)]


def _sum_rows(array):
    return array.sum(tuple(range(array.ndim - 1)))


def bias(draw):
    x = draw.coarse((*draw.batch(), draw.size(70)))
    return ([x, draw.coarse(x.shape[-1:])], np.add), ([x], _sum_rows)


def _product(a, b):
    return (a[..., None] * b).sum(-2)  # as BLAS may skip zeros, and lose a NaN


def _gradients(a, b, grad):
    return _product(grad, b.T), (a[..., None] * grad[..., None, :]).sum(tuple(range(a.ndim - 1)))


def _factors(draw):
    rows, inputs, outputs = (*draw.batch(), draw.size(9)), draw.size(40), draw.size(40)
    return map(draw.coarse, [(*rows, inputs), (inputs, outputs), (outputs,), (*rows, outputs)])


def matmul(draw):
    a, b, _, grad = _factors(draw)
    return ([a, b], _product), ([a, b, grad], _gradients)


def dense(draw):
    x, w, b, grad = _factors(draw)
    return (
        ([x, w, b], lambda x, w, b: _product(x, w) + b),
        ([x, w, b, grad], lambda x, w, b, grad: (*_gradients(x, w, grad), _sum_rows(grad))),
    )


ACTIVATIONS = [name for name in reference.ACTIVATIONS if name != "linear"]
FAMILIES = {
    **{name: functools.partial(activation, name) for name in ACTIVATIONS},
    **{name: functools.partial(loss, name) for name in reference.LOSSES},
    "swish": functools.partial(activation, "silu"),
    "bias_add": bias,
    "matmul": matmul,
    "dense": dense,
}
FAMILIES["softmax_cross_entropy"] = FAMILIES.pop("cross_entropy")
NAMES = [name + ending for name in FAMILIES for ending in ("", "_backward")]


def test_every_public_op_has_a_property_test():
    public = {name for name, value in vars(ops).items() if callable(value) and name[0] != "_"}
    assert set(NAMES) == set(ops.__all__) == public


def draw_call(draw, name):
    return FAMILIES[name.removesuffix("_backward")](draw)[name.endswith("_backward")]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def result_type(name, arrays):
    has_labels = name.startswith("softmax_cross") and arrays[1].dtype.kind != "f"
    fits = all(np.can_cast(array.dtype, np.float32) for array in arrays[: 1 if has_labels else 4])
    return np.dtype(np.float32 if fits else np.float64)


def draw_out(draw, arguments, expected):
    """An array for a result: an argument, one that overlaps it, or one in a `Frame`."""
    index, shape, dtype = draw.integer(0, len(arguments) - 1), expected.shape, expected.dtype
    way, given = draw.pick("frame", "same", "shifted", "flipped"), arguments[index]
    if way == "frame" or given.dtype != dtype:
        return Frame(draw.device, np.zeros_like(expected), draw.pick(*HOST_LAYOUTS))
    if way != "shifted" and given.shape == shape:
        return given if way == "same" or not shape else np.flip(given)
    size, shift = math.prod(shape), draw.integer(0, 17)
    memory = np.zeros(max(size, given.size) + 17, dtype)
    arguments[index] = memory[8 : 8 + given.size].reshape(given.shape)
    arguments[index][...] = given
    return memory[shift : shift + size].reshape(shape)


@pytest.mark.parametrize("name", NAMES)
@seeded(12, campaign=8)
def test_any_dtype_layout_and_out(draw, name):
    function, (arrays, formula) = getattr(ops, name), draw_call(draw, name)
    dtype, is_extreme = result_type(name, arrays), draw.pick(False, False, True)
    is_sum = name.startswith(("matmul", "dense", "bias_add_b"))
    if is_extreme:  # a sum's overflow would depend on its order
        for array in arrays:
            draw.spoil(array, NOT_FINITE + ([] if is_sum else extremes(dtype_of(array))))
    with np.errstate(all="ignore"):
        exact = as_tuple(formula(*map(wide, arrays)))
        copies = [
            a if a.shape != arrays[0].shape and not is_sum else a.astype(dtype) for a in arrays
        ]
    expected = [np.asarray(result) for result in as_tuple(function(*copies))]
    for result, values in zip(expected, exact, strict=True):
        assert result.dtype == dtype
        if is_sum:
            assert_array_equal(result, values)
        elif not is_extreme:
            assert_close(result, values, 32 * eps(dtype) * max(1, np.abs(values).max(initial=0)))

    arguments = draw.place(*arrays)
    if draw.pick(True, False):
        for argument in arguments:
            argument.flags.writeable = draw.pick(True, False)
        results = as_tuple(function(*arguments))
        for argument, array in zip(arguments, arrays, strict=True):
            assert_array_equal(argument, array, "an argument was changed")
    else:
        first = draw_out(draw, arguments, expected[0])
        outs = [first, *(draw_out(draw, [np.zeros(0, bool)], each) for each in expected[1:])]
        targets = tuple(out.array if isinstance(out, Frame) else out for out in outs)
        returned = as_tuple(function(*arguments, out=targets if len(outs) > 1 else targets[0]))
        assert list(map(id, returned)) == list(map(id, targets))
        results = [out.read() if isinstance(out, Frame) else out for out in outs]
    for result, values in zip(results, expected, strict=True):
        assert_array_equal(result, values, strict=True)


def dtype_of(array):
    """The float type whose extremes `array` can hold, and that the kernels can compute in."""
    return array.dtype if array.dtype.char in "ef" else np.float64


@pytest.mark.parametrize("name", NAMES)
@seeded(6, campaign=6)
def test_a_shape_that_does_not_fit_is_refused(draw, dtype, name):
    """One axis of one argument grows. The quick paths must not read on by another's shape."""
    arrays = [array.astype(dtype) for array in draw_call(draw, name)[0]]
    index = draw.integer(0, len(arrays) - 1)
    shape = list(arrays[index].shape)
    axis = -1 if name.startswith(("matmul", "dense", "bias")) else draw.integer(0, len(shape) - 1)
    if name == "matmul" and index == 1:
        axis = 0
    shape[axis] += draw.pick(2, 3, 16, 1000)
    arrays[index] = np.zeros(shape, dtype)
    has_labels = name.startswith("softmax_cross") and arrays[1].ndim < arrays[0].ndim
    is_one_bias = name in ("bias_add", "dense") and arrays[-1].shape == (1,)
    if len(arrays) == 1 or (has_labels and (index, axis) == (0, len(shape) - 1)):
        assert np.isfinite(getattr(ops, name)(*arrays)).all()
    elif is_one_bias and index == len(arrays) - 2:
        assert getattr(ops, name)(*arrays).shape[-1] == shape[-1]
    else:
        with pytest.raises(ValueError, match="shape"):
            getattr(ops, name)(*arrays)


@pytest.mark.parametrize("name", ACTIVATIONS)
@seeded(5, campaign=10)
def test_activations_over_the_whole_range(draw, dtype, name):
    shape, info = (draw.size(4, 1), draw.size(70, 1)), np.finfo(dtype)
    powers = draw.rng.uniform(*draw.pick((-3, 3), (info.minexp, info.maxexp - 1), (3, 10)), shape)
    x = draw.spoil((draw.rng.choice([-1, 1], shape) * 2**powers).astype(dtype), extremes(dtype))
    if name == "exponential":
        x = np.minimum(x, np.log(info.max) - 1)
    if name in ("softmax", "gelu"):  # or the bound itself overflows
        x = x.clip(-1e30, 1e30)
    with np.errstate(all="ignore"):
        expected = reference.activate(name, wide(x))
        bound = reference.activation_bound(name, wide(x), dtype)
    for result in draw.call(getattr(ops, name), x):
        assert_close(result, expected, bound)
