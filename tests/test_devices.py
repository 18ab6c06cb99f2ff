"""Moving between the CPU and a GPU: models, arrays, and data too large to upload at once."""

import numpy as np
import pytest

import fastnn as nn
import reference
from fastnn import ops
from fastnn._device import get_device
from networks import OPTIMIZERS, assert_same_state, classifier, orders, state, table
from reference import assert_close, assert_identical


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_training_goes_on_across_devices(cuda, optimizer):
    model, (x, y) = classifier("cpu", optimizer, dtype="float64"), table()
    trainer = reference.Trainer(model)
    for name, order in zip(["cuda", "cpu", "cuda:0", "cuda"], orders(model, 50, 4), strict=True):
        before = state(model)
        assert model.to(name) is model
        assert model.device == ("cpu" if name == "cpu" else "cuda:0")
        assert_same_state(model, before)
        kind = np.ndarray if name == "cpu" else cuda.xp.ndarray
        assert all(isinstance(array, kind) for array in model.parameters + model.gradients)
        model.fit(x, y, 16, verbose=0)
        trainer.epoch(x, y, 16, order)
    for weight, expected in zip(model.get_weights(), trainer.weights, strict=True):
        assert_close(weight, expected, 1e-12)


def test_a_model_may_move_before_it_is_built(cuda):
    model = nn.Sequential([nn.Dense(9, "tanh"), nn.Dense(3, "softmax")], seed=0).to(cuda)
    x, _ = table()
    assert_close(model.predict(x), classifier(cuda).predict(x))
    assert isinstance(model.parameters[0], cuda.xp.ndarray)


def test_moving_to_the_same_device_keeps_the_live_arrays(device):
    model = classifier(device)
    live = model.parameters
    assert all(a is b for a, b in zip(model.to(device).parameters, live, strict=True))


def test_a_refused_move_changes_nothing(cuda):
    model = classifier(cuda)
    model.fit(*table(), verbose=0)
    before = state(model)
    for name in "tpu", "cuda:99":
        with pytest.raises(ValueError, match=name.removeprefix("cuda:")):
            model.to(name)
    assert model.device == "cuda:0"
    assert_same_state(model, before)


def test_results_are_of_the_inputs_kind(cuda):
    model, (x, _) = classifier(cuda), table()
    for call in model.predict, model, model.forward, lambda x: model.backward(model.forward(x)):
        on_host = call(x)
        assert isinstance(on_host, np.ndarray)
        assert_close(cuda.get(call(cuda.put(x))), on_host)


def test_features_and_labels_may_each_be_on_either_side(cuda):
    (x, y), expected = table(), classifier(cuda)
    expected.fit(x, y, verbose=0, validation_split=0.2)
    for data in (cuda.put(x), y), (x, cuda.put(y)), (cuda.put(x), cuda.put(y)):
        model = classifier(cuda)
        model.fit(*data, verbose=0, validation_split=0.2)
        assert_same_state(model, expected)


def test_operations_refuse_mixed_devices(cuda):
    host = np.zeros((3, 3), np.float32)
    for here, there in (host, cuda.put(host)), (cuda.put(host), host):
        calls = [
            (ops.matmul, here, there),
            (ops.matmul_backward, here, here, there),
            (ops.dense, here, here, there[0]),
            (ops.dense_backward, here, there, None, here),
            (ops.bias_add, here, there[0]),
            (ops.tanh_backward, here, there),
            (ops.mse, here, there),
            (ops.softmax_cross_entropy, here, there[0]),
            (lambda x, out: ops.relu(x, out=out), here, there),
            (nn.SGD().step, [here], [there]),
            (nn.SGD().step, [here, there], [here, there]),
        ]
        for function, *arguments in calls:
            with pytest.raises(ValueError, match=r"on cpu.*on cuda:0|on cuda:0.*on cpu"):
                function(*arguments)


def test_a_cpu_model_refuses_gpu_features(cuda):
    model, (x, y) = classifier(), table()
    grad = cuda.put(model.forward(x))
    with pytest.raises(ValueError, match="grad is on cuda:0, but the work is on cpu"):
        model.backward(grad)
    for call in model.predict, lambda x: model.fit(x, y), lambda x: model.evaluate(x, y):
        with pytest.raises(ValueError, match="x is on cuda:0, but the work is on cpu"):
            call(cuda.put(x))


def test_shared_layers_that_moved_are_noticed(cuda):
    model, (x, _) = classifier(), table()
    hidden = nn.Sequential(model.layers[:1])
    expected = hidden.predict(x)
    model.to(cuda)
    with pytest.raises(ValueError, match=r"call to\('cuda:0'\)"):
        hidden.predict(x)
    with pytest.raises(ValueError, match="weights on cuda:0, but the model is float32 on cpu"):
        nn.Sequential(model.layers, device="cpu")
    assert hidden.to(cuda).parameters[0] is model.parameters[0]
    assert_close(hidden.predict(x), expected, 1e-6)


@pytest.fixture
def crowd(cuda, monkeypatch):
    """Makes the GPU look nearly full. Returns the list of the row counts of uploaded features."""

    def limit(free_bytes):
        kind, uploads = type(get_device(cuda)), []
        take = kind.take

        def record(self, array):
            if isinstance(array, np.ndarray) and array.shape[1:] == (7,):
                uploads.append(len(array))
            return take(self, array)

        monkeypatch.setattr(kind, "free_bytes", lambda self: free_bytes)
        monkeypatch.setattr(kind, "take", record)
        return uploads

    return limit


@pytest.mark.sanitize
@pytest.mark.parametrize("free_bytes", [1, 8000])
@pytest.mark.parametrize(
    "options",
    [{}, {"shuffle": False}, {"validation_split": 0.2}],
    ids=["shuffled", "plain", "split"],
)
@pytest.mark.parametrize("schedule", ["graph", "persistent"])
def test_chunks_train_like_a_whole_upload(cuda, crowd, monkeypatch, schedule, free_bytes, options):
    monkeypatch.setenv("FASTNN_CUDA_SCHEDULE", schedule)
    (x, y), whole, chunked = table(150), classifier(cuda), classifier(cuda)
    expected = whole.fit(x, y, 16, 2, verbose=0, **options).history
    uploads = crowd(free_bytes)
    history = chunked.fit(x, y, 16, 2, verbose=0, **options).history
    assert sum(uploads) == 2 * len(x)
    assert max(uploads) <= max(16, free_bytes / x[0].nbytes)
    assert_same_state(chunked, whole)
    for name, values in expected.items():
        assert_close(history[name], values, 1e-6)


def test_data_that_fits_is_uploaded_once(cuda, crowd):
    uploads = crowd(10**6)
    classifier(cuda).fit(*table(150), epochs=3, verbose=0, validation_split=0.2)
    assert uploads == [150]


def test_chunks_predict_and_evaluate_like_a_whole_upload(cuda, crowd):
    model, (x, y) = classifier(cuda), table(150)
    outputs, scores = model.predict(x), model.evaluate(x, y)
    uploads = crowd(8000)
    assert_close(model.predict(x), outputs, 1e-6)
    assert_close(model.evaluate(x, y), scores, 1e-6)
    assert len(uploads) > 4


def test_a_bad_feature_in_a_late_chunk_undoes_the_earlier_chunks(cuda, crowd):
    model, (x, y) = classifier(cuda), table(150)
    x[140, 3] = np.nan
    before = state(model)
    crowd(8000)
    for shuffle in False, True:
        with pytest.raises(ValueError, match="nan at row 140, column 3"):
            model.fit(x, y, 16, verbose=0, shuffle=shuffle)
        assert_identical(state(model), before)
