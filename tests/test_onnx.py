"""An exported model gives what `predict` gives, under ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import fastnn as nn
from fastnn._activations import NAMES
from saved_models import X, every_layer, train


@pytest.fixture
def exported(tmp_path):
    def export(model):
        path = tmp_path / "model.onnx"
        model.export_onnx(path)
        whole = onnx.load(path)
        onnx.checker.check_model(whole, full_check=True)
        assert (whole.ir_version, [entry.version for entry in whole.opset_import]) == (7, [13])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        return lambda x: session.run(["output"], {"input": np.asarray(x, model.dtype)})[0]

    return export


def assert_agrees(run, model, x, tolerance):
    for rows in x, x[:1]:
        found, expected = run(rows), model.predict(rows)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_allclose(found, expected, tolerance, tolerance, equal_nan=False)


def test_every_layer_after_training(exported, device, dtype):
    model = train(every_layer(device=device, dtype=dtype))
    assert_agrees(exported(model), model, X, 1e-5)


@pytest.mark.parametrize("shape", [(5,), (2, 3, 5)])
@pytest.mark.parametrize("activation", NAMES)
def test_activations(exported, rng, dtype, activation, shape):
    model = nn.Sequential([nn.Input(shape), nn.Dense(7, activation)], seed=0, dtype=dtype)
    x = 2 * rng.normal(size=(67, *shape))
    x[0] = 0
    is_exact = dtype == "float64" and activation != "gelu"
    assert_agrees(exported(model), model, x, 1e-12 if is_exact else 1e-5)


def test_gelu_has_the_erf_form_and_does_not_overflow(exported, dtype):
    run = exported(nn.Sequential([nn.Input((4,)), nn.Activation("gelu")], dtype=dtype))
    assert_allclose(run([[2, -40, 12, 1e20]]), [[1.954500, 0, 12, 1e20]], 1e-6, 1e-6)


def adapted(x, **options):
    layer = nn.Normalization(**options)
    layer.adapt(x)
    return layer


LAYERS = {
    "none": lambda x: [],
    "ids": lambda x: [nn.Embedding(5, 3)],
    "id columns": lambda x: [nn.Embedding(5, 3, columns=[-1, 1])],
    "all id columns": lambda x: [nn.Embedding(5, 1, columns=[0, 1, 2, 3])],
    "log1p": lambda x: [adapted(x, transform="log1p", method="minmax")],
    "sqrt": lambda x: [nn.Rescaling(-1, 4), adapted(x, transform="sqrt", axis=1)],
    "invert": lambda x: [adapted(x, invert=True, axis=None, columns=[2])],
    "large mean": lambda x: [nn.Rescaling(1, 1000), nn.LayerNormalization()],
    "reshape": lambda x: [nn.Flatten(), nn.Reshape((1, -1, 2)), nn.Softmax()],
}


@pytest.mark.parametrize("shape", [(4,), (3, 4)])
@pytest.mark.parametrize("name", LAYERS)
def test_layers(exported, rng, dtype, name, shape):
    x = rng.integers(5, size=(67, *shape))
    model = nn.Sequential([nn.Input(shape), *LAYERS[name](x)], dtype=dtype)
    model.set_weights([rng.normal(size=weight.shape) for weight in model.parameters])
    run = exported(model)
    assert_agrees(run, model, x, 1e-12 if dtype == "float64" else 1e-5)
    assert run(x[:0]).shape == (0, *model.output_shape[1:])


def test_a_logarithm_leaves_other_columns_alone(exported):
    x = np.array([[1, -3], [4, 0.0]])
    model = nn.Sequential([nn.Input((2,)), adapted(x, transform="log", columns=[0])])
    assert_allclose(exported(model)(x), [[-1, -3], [1, 0]], atol=1e-6)


@pytest.mark.parametrize("bad", [-1, 1.5, 5, np.nan])
def test_a_bad_id_is_an_error(exported, bad):
    run = exported(nn.Sequential([nn.Input((2,)), nn.Embedding(5, 3)]))
    with pytest.raises(InvalidArgument, match="out of data bounds"):
        run([[0, bad]])
