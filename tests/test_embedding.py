"""Embedding: where the vectors go, and which ids it refuses."""

import numpy as np
import pytest

import fastnn as nn
from reference import assert_close, assert_identical


@pytest.mark.parametrize("stored", ["int64", "uint8", "int32", "float32", "float64"])
@pytest.mark.parametrize("shape", [(5, 1), (67, 3), (4, 2, 3)])
def test_each_id_gains_an_axis(device, dtype, rng, stored, shape):
    ids = rng.integers(200, size=shape)
    model = nn.Sequential([nn.Embedding(200, 19)], device=device, dtype=dtype)
    assert_close(model.predict(ids.astype(stored)), model.get_weights()[0][ids])


def test_id_columns_are_replaced_where_they_stand(device):
    model = nn.Sequential([nn.Input(4), nn.Embedding(3, 2, [-1, 1])], device=device)
    model.set_weights([[[10, 11], [20, 21], [30, 31]]])
    expected = [[0.5, 30, 31, -7, 10, 11], [9, 20, 21, 0.25, 20, 21]]
    assert_close(model.forward([[0.5, 2, -7, 0], [9, 1, 0.25, 1]]), expected)
    assert_close(model.backward(np.arange(12).reshape(2, 6)), [[0, 0, 3, 0], [6, 0, 9, 0]])
    assert_close(device.get(model.gradients[0]), [[4, 5], [17, 19], [1, 2]])


def test_it_starts_small_and_uniform_and_runs_alone():
    layer = nn.Embedding(1000, 50)
    assert_close(layer(np.array([1, 2, 999])), layer.embeddings[[1, 2, 999]])
    assert_close([layer.embeddings.min(), layer.embeddings.max()], [-0.05, 0.05], 1e-4)
    assert nn.Sequential([nn.Embedding(9, 4, input_length=6)]).output_shape == (None, 6, 4)


def test_it_learns_a_value_for_each_id_beside_numbers(device, rng):
    ids, numbers, values = rng.integers(12, size=400), rng.normal(50, 9, 400), rng.normal(size=12)
    x, y = np.column_stack([numbers, ids]), values[ids] + numbers / 9 - 5
    scaling = nn.Normalization(columns=[0])
    scaling.adapt(x)
    model = nn.Sequential([scaling, nn.Embedding(13, 2, [1]), nn.Dense(1)], seed=0, device=device)
    model.compile(nn.Adam(0.05), "mse")
    model.build((None, 2))
    unused = model.get_weights()[0][12]
    model.fit(x, y, 50, epochs=12, verbose=0)
    assert model.evaluate(x, y) < 1e-3
    assert_close(model.get_weights()[0][12], unused)


@pytest.mark.parametrize("vocabulary", [30, 3000])
@pytest.mark.parametrize("columns", [(-1, 0), (0, -1)])
def test_both_of_two_layers_learn(device, rng, vocabulary, columns):
    x, y = rng.integers(vocabulary, size=(32, 100)), rng.normal(size=(32, 1))
    layers = [nn.Embedding(vocabulary, 16, [column]) for column in columns]
    model = nn.Sequential([nn.Input(100), *layers, nn.Dense(1)], device=device, dtype="float64")
    model.compile(nn.SGD(1), "mse")
    expected = model.get_weights()
    delta = 2 * (model.predict(x) - y) / 32 @ expected[2].T
    for table, column in zip(expected, columns, strict=False):
        np.subtract.at(table, x[:, column], delta[:, :16] if column == 0 else delta[:, -16:])
    model.train_on_batch(x, y)
    for found, wanted in zip(model.get_weights()[:2], expected, strict=False):
        assert_close(found, wanted, 1e-8)


@pytest.mark.parametrize("value", [10, -1, 2.5, 1e30, 4294967296])
@pytest.mark.parametrize("call", ["predict", "forward", "fit", "evaluate", "train_on_batch"])
def test_a_bad_id_is_named_and_changes_nothing(device, value, call):
    layers = [nn.Input(3), nn.Embedding(10, 4, [0, 2]), nn.Dense(1)]
    model = nn.Sequential(layers, device=device, dtype="float64")
    model.compile("adam", "mse")
    x, before = np.ones((70, 3)), model.get_weights()
    x[3, 1], x[66, 2] = value, value
    with pytest.raises(ValueError, match=r"row 66 of x: .* column 2, .* from 0 to 9") as error:
        getattr(model, call)(*(x, x[:, 0])[: 1 if call in ("predict", "forward") else 2])
    assert f"gets {value} at" in str(error.value)
    assert_identical(model.get_weights(), before)


def test_a_bad_id_is_named_in_sparse_rows_and_in_validation_data(device):
    sparse = pytest.importorskip("scipy.sparse")
    model = nn.Sequential([nn.Embedding(3, 2), nn.Flatten(), nn.Dense(1)], device=device)
    model.compile("sgd", "mse")
    x, y = np.eye(4), np.ones(4)
    with pytest.raises(
        ValueError, match="row 3 of the x of validation_data: it gets 3 at column 3"
    ):
        model.fit(x, y, verbose=0, validation_data=(sparse.csr_array(x * np.arange(4)), y))


def test_a_bad_id_is_found_far_into_an_array_or_a_dataset():
    model, x = nn.Sequential([nn.Embedding(3, 700)]), np.zeros((4000, 2), np.uint8)
    x[3500, 1] = 3
    for data in x, nn.Dataset.from_tensor_slices(x).batch(300):
        with pytest.raises(ValueError, match="row 3500 of x: it gets 3 at column 1"):
            model.predict(data)


def test_the_largest_vocabulary_that_float32_counts():
    layer = nn.Embedding(2**24, 1, embeddings_initializer="zeros")
    model = nn.Sequential([nn.Input(1), layer])
    layer.embeddings[-2:, 0] = 5, 7
    assert model.predict(np.array([2**24 - 2, 2**24 - 1])).ravel().tolist() == [5, 7]
    with pytest.raises(ValueError, match="from 0 to 16777215"):
        model.predict(np.array([2**24 + 1]))
    with pytest.raises(ValueError, match=r"only 16,777,216 .* dtype='float64'"):
        nn.Sequential([nn.Input(1), nn.Embedding(2**24 + 1, 1)])


def test_layers_that_spoil_the_ids_are_pointed_out():
    with pytest.raises(ValueError, match="Dropout would change the ids"):
        nn.Sequential([nn.Input(2), nn.Dropout(0.5), nn.Embedding(9, 2)])
    with pytest.raises(ValueError, match=r"the layers before it make 1\.5 at column 1"):
        nn.Sequential([nn.Rescaling(0.5), nn.Embedding(9, 2)]).predict([[2, 3]])
