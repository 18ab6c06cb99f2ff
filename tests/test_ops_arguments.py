"""What every function in `ops` makes of dtypes, layouts, `out=` and bad arguments."""

import inspect

import numpy as np
import pytest

from devices import CPU
from fastnn import ops
from reference import assert_close, assert_identical, eps
from strategies import HOST_LAYOUTS, Frame, layouts

# Square, so that any result can be written over an input.
SIDE = 19
MATRIX, VECTOR = (SIDE, SIDE), (SIDE,)


def arguments_for(name, dtype, rng):
    parameters = inspect.signature(getattr(ops, name)).parameters.values()
    settings = "activation", "delta"
    names = [p.name for p in parameters if p.kind != p.KEYWORD_ONLY and p.name not in settings]
    shapes = [VECTOR if n == "bias" else MATRIX for n in names]
    low = 0.1 if name.startswith("poisson") else -1
    return [rng.uniform(low, 1, shape).astype(dtype) for shape in shapes]


def run(device, name, arguments, **options):
    """The results as a list of NumPy arrays."""
    return device.get(several(getattr(ops, name)(*arguments, **options)))


def several(result):
    return result if isinstance(result, tuple) else (result,)


def as_out(arrays):
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


every_op = pytest.mark.parametrize("name", ops.__all__)


@every_op
def test_any_layout_gives_the_result_of_a_clean_copy(device, dtype, rng, name):
    arguments = arguments_for(name, dtype, rng)
    expected = run(device, name, map(device.put, arguments))
    # A product may add in another order when its operands lie otherwise.
    bound = SIDE * 8 * eps(dtype) if name.startswith(("matmul", "dense")) else 0
    for layout in layouts(device):
        frames = [Frame(device, argument, layout) for argument in arguments]
        results = run(device, name, [frame.array for frame in frames])
        for result, clean in zip(results, expected, strict=True):
            assert result.dtype == dtype
            assert_close(result, clean, bound, f"the result for {layout} inputs")
        assert_identical([frame.read() for frame in frames], arguments, "input")


@every_op
def test_out_of_any_layout_is_filled_and_returned(device, dtype, rng, name):
    arguments = [device.put(argument) for argument in arguments_for(name, dtype, rng)]
    expected = run(device, name, arguments)
    for layout in layouts(device):
        frames = [Frame(device, np.full_like(result, np.nan), layout) for result in expected]
        returned = getattr(ops, name)(*arguments, out=as_out([frame.array for frame in frames]))
        assert all(r is frame.array for r, frame in zip(several(returned), frames, strict=True))
        assert_identical([frame.read() for frame in frames], expected, f"{layout} out")


@every_op
@pytest.mark.parametrize("overlap", ["same", "view", "transposed", "ahead", "behind"])
def test_out_may_overlap_any_input(device, rng, name, overlap):
    arguments = arguments_for(name, np.float32, rng)
    expected = run(device, name, map(device.put, arguments))
    shape, size = expected[0].shape, expected[0].size
    for position, argument in enumerate(arguments):
        memory = device.put(np.pad(argument.ravel(), (3, 3 + size)))
        placed = [device.put(other) for other in arguments]
        placed[position] = memory[3 : 3 + argument.size].reshape(argument.shape)
        start = {"ahead": 6, "behind": 0}.get(overlap, 3)
        out = memory[start : start + size].reshape(shape)
        if overlap == "same" and argument.shape == shape:
            out = placed[position]
        elif overlap == "transposed":
            out = out.T
        getattr(ops, name)(*placed, out=as_out([out] + [None] * (len(expected) - 1)))
        assert_close(device.get(out), expected[0], 0, f"the result over input {position}")


@pytest.mark.parametrize("name", [n for n in ops.__all__ if not n.startswith(("matmul", "dense"))])
def test_threads_work_in_place(device, rng, name):
    shape = device.size((701, 301), (5, 1100))
    arguments = [
        np.resize(argument, shape[-argument.ndim :])
        for argument in arguments_for(name, np.float32, rng)
    ]

    def compute():
        results = run(device, name, map(device.put, arguments))
        for position, argument in enumerate(arguments):
            if argument.shape == results[0].shape:
                placed = [device.put(other) for other in arguments]
                results += run(device, name, placed, out=placed[position])
        return results

    for separate, *in_place in device.each_way(compute):
        assert np.isfinite(separate).all()
        assert_identical(in_place, [separate] * len(in_place))


def test_gradients_may_overwrite_their_inputs(device, rng):
    x, w, bias, grad = map(device.put, arguments_for("dense_backward", np.float32, rng))
    expected = device.get(ops.dense_backward(x, w, bias, grad, "tanh"))
    ops.dense_backward(x, w, bias, grad, "tanh", out=(x, w, bias))
    assert_identical(device.get([x, w, bias]), expected)


@every_op
@pytest.mark.parametrize(
    ("given", "computed"),
    [
        ("bool", "float32"),
        ("uint8", "float32"),
        ("int16", "float32"),
        ("float16", "float32"),
        ("int32", "float64"),
        ("int64", "float64"),
    ],
)
def test_other_dtypes_are_computed_in_the_float_that_holds_them(device, rng, name, given, computed):
    arguments = [np.abs(3 * a).astype(given) for a in arguments_for(name, np.float64, rng)]
    expected = run(device, name, [device.put(a.astype(computed)) for a in arguments])
    assert expected[0].dtype == computed
    assert_identical(run(device, name, map(device.put, arguments)), expected)


@every_op
def test_one_float64_input_makes_the_work_float64(device, rng, name):
    arguments = arguments_for(name, np.float32, rng)
    expected = run(device, name, [device.put(a.astype(np.float64)) for a in arguments])
    for position in range(len(arguments)):
        mixed = [a.astype(np.float64) if i == position else a for i, a in enumerate(arguments)]
        assert_identical(run(device, name, map(device.put, mixed)), expected)


@every_op
def test_lists_and_read_only_memory_maps_are_inputs(rng, tmp_path, name):
    arguments = arguments_for(name, np.float64, rng)
    for i, argument in enumerate(arguments):
        np.save(tmp_path / f"{i}.npy", argument)
    maps = [np.load(tmp_path / f"{i}.npy", mmap_mode="r") for i in range(len(arguments))]
    function = getattr(ops, name)
    expected = several(function(*arguments))
    assert_identical(several(function(*maps)), expected)
    assert_identical(several(function(*(argument.tolist() for argument in arguments))), expected)


def read_only(array):
    array.flags.writeable = False
    return array


@every_op
@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (read_only, ValueError, "out is read-only"),
        (lambda out: out[None], ValueError, "out has shape"),
        (lambda out: out.astype(np.float64), TypeError, "out has dtype float64"),
        (lambda out: out.astype(np.int32), TypeError, "out has dtype int32"),
        (lambda out: out.tolist(), TypeError, "must be an array"),
    ],
    ids=["read-only", "shape", "wider", "integer", "list"],
)
def test_an_unfit_out_is_refused_before_anything_is_written(rng, name, spoil, error, message):
    function, arguments = getattr(ops, name), arguments_for(name, np.float32, rng)
    outs = [np.zeros_like(result) for result in several(function(*arguments))]
    outs[-1] = spoil(outs[-1])
    with pytest.raises(error, match=message):
        function(*arguments, out=as_out(outs))
    assert not any(np.any(out) for out in outs)


@every_op
@pytest.mark.parametrize("kind", [np.complex64, str, "datetime64[s]"])
def test_values_that_are_not_real_numbers_are_refused(rng, name, kind):
    arguments = arguments_for(name, np.int64, rng)
    for position, argument in enumerate(arguments):
        spoiled = [*arguments[:position], argument.astype(kind), *arguments[position + 1 :]]
        with pytest.raises(TypeError, match="must hold real numbers"):
            getattr(ops, name)(*spoiled)


@every_op
def test_none_is_no_array(rng, name):
    arguments = arguments_for(name, np.float32, rng)
    for position, argument in enumerate(arguments):
        if not (name.startswith("dense") and argument.shape == VECTOR):
            with pytest.raises(TypeError, match="None"):
                getattr(ops, name)(*arguments[:position], None, *arguments[position + 1 :])


@pytest.mark.parametrize("layout", HOST_LAYOUTS)
def test_labels_of_any_layout(rng, layout):
    logits, labels = rng.standard_normal((67, 5)), rng.integers(5, size=67)
    result = ops.softmax_cross_entropy_backward(logits, Frame(CPU, labels, layout).array)
    assert_close(result, ops.softmax_cross_entropy_backward(logits, labels))


def ones(*shape):
    return np.ones(shape, np.float32)


A, B, C = ones(2, 3), ones(3, 4), ones(2, 4)
REFUSALS = [
    (lambda: ops.matmul(A, A), ValueError, r"shapes \(2, 3\) and \(2, 3\)"),
    (lambda: ops.matmul(A, ones(2)), ValueError, r"shapes \(2, 3\) and \(2,\)"),
    (lambda: ops.matmul(A, 2.0), ValueError, r"shapes \(2, 3\) and \(\)"),
    (lambda: ops.matmul(ones(2, 2, 3), ones(5, 3, 4)), ValueError, "shape"),
    (lambda: ops.matmul(A, B, precision="fp8"), ValueError, "'tf32' or 'bf16', not 'fp8'"),
    (lambda: ops.matmul(A, np.float64(B), precision="tf32"), ValueError, "needs float32"),
    (lambda: ops.matmul_backward(A, B, C.T), ValueError, r"grad has shape \(4, 2\).*\(2, 4\)"),
    (lambda: ops.matmul_backward(A, B, C, out=A), TypeError, "tuple of 2"),
    (lambda: ops.dense(A, B, ones(3)), ValueError, r"bias of shape \(3,\)"),
    (lambda: ops.dense(A, B, C), ValueError, r"bias of shape \(2, 4\)"),
    (lambda: ops.dense(A, B, None, "rellu"), ValueError, "unknown activation 'rellu'.*relu"),
    (lambda: ops.dense_backward(A, B, ones(3), C), ValueError, r"bias of shape \(3,\)"),
    (lambda: ops.dense_backward(A, B, None, A), ValueError, "grad has shape"),
    (lambda: ops.dense_backward(A, B, 1.0, C, out=(A, B)), TypeError, "tuple of 3"),
    (lambda: ops.bias_add(A, ones(2)), ValueError, r"\(2,\) does not fit .* \(2, 3\)"),
    (lambda: ops.bias_add(A, ones(2, 1)), ValueError, r"\(2, 1\) does not fit"),
    (lambda: ops.relu_backward(A, ones(3)), ValueError, r"grad has shape \(3,\).*\(2, 3\)"),
    (lambda: ops.softmax_backward(A, A.T), ValueError, "grad has shape"),
    (lambda: ops.mse(ones(0, 3), ones(0, 3)), ValueError, "at least one row"),
    (lambda: ops.softmax_cross_entropy(ones(2, 0), [0, 0]), ValueError, "at least one row"),
    (lambda: ops.softmax_cross_entropy_backward(ones(2, 1), ones(2, 1)), ValueError, "one class"),
    (lambda: ops.softmax_cross_entropy([[1.0]], [0]), ValueError, "or binary_crossentropy"),
    (lambda: ops.softmax_cross_entropy(A, [0, 1, 2]), ValueError, r"\(3,\) .* \(2, 3\)"),
    (lambda: ops.relu(np.array([1.0, "two"], object)), TypeError, "x must hold real numbers"),
]


@pytest.mark.parametrize(("call", "error", "message"), REFUSALS, ids=range(len(REFUSALS)))
def test_a_bad_argument_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
