"""Datasets on their own: what each source and method yields."""

import collections
import itertools
import threading
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import fastnn as nn
from fastnn.data import AUTOTUNE, Dataset, TensorSpec


def listed(dataset):
    return [element.tolist() for element in dataset]


def streamed(count):
    return Dataset.from_generator(range, args=[count])


@pytest.fixture(params=[Dataset.range, streamed], ids=["indexed", "streamed"])
def numbers(request):
    return request.param


def test_slices_keep_the_structure(rng):
    pair = collections.namedtuple("Pair", "left right")
    x, y = rng.normal(size=(5000, 2, 3)), np.arange(5000, dtype=np.int16)
    dataset = Dataset.from_tensor_slices(({"x": x}, pair(y, list(y + 1.5))))
    assert len(dataset) == 5000
    assert dataset.element_spec == (
        {"x": TensorSpec((2, 3), "float64")},
        (TensorSpec((), "int16"), TensorSpec((), "float64")),
    )
    for row, (features, targets) in zip(range(5000), dataset, strict=True):
        assert (features["x"] == x[row]).all()
        assert (targets.left, targets.right) == (row, row + 1.5)
    for batches in dataset.batch(3), dataset.map(lambda *parts: parts).batch(3):
        features, targets = next(batches.skip(1).as_numpy_iterator())
        assert_array_equal(features["x"], x[3:6], strict=True)
        assert_array_equal(targets.left, y[3:6], strict=True)
        assert batches.element_spec[0]["x"].shape == (None, 2, 3)


def test_from_tensors_is_one_element():
    dataset = Dataset.from_tensors([[1, 2], [3, 4]])
    assert (len(dataset), listed(dataset.repeat(2))) == (1, [[[1, 2], [3, 4]]] * 2)


STEPS = st.one_of(
    st.tuples(st.sampled_from(["take", "skip"]), st.integers(-1, 9)),
    st.tuples(st.just("repeat"), st.integers(0, 3)),
    st.tuples(
        st.sampled_from(["filter", "map", "prefetch", "batch", "drop", "cache", "unbatch"]),
        st.integers(1, 4),
    ),
)


def follow(dataset, values, name, n):
    """One step, on the dataset and on a list."""
    if name == "take":
        return dataset.take(n), values if n < 0 else values[:n]
    if name == "skip":
        return dataset.skip(n), [] if n < 0 else values[n:]
    if name == "repeat":
        return dataset.repeat(n), values * n
    if name == "filter":
        return dataset.filter(lambda v: v % n == 0), [v for v in values if v % n == 0]
    if name == "map":
        return dataset.map(lambda v: v + n), [v + n for v in values]
    if name == "prefetch":
        return dataset.prefetch(n), values
    if name == "cache":
        return dataset.cache(), values
    if name == "unbatch":
        return dataset.batch(n).unbatch(), values
    groups = [values[first : first + n] for first in range(0, len(values), n)]
    sums = [sum(group) for group in groups if name == "batch" or len(group) == n]
    return dataset.batch(n, name == "drop").map(np.sum), sums


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.booleans(), st.integers(0, 11), st.lists(STEPS, max_size=5), st.integers(0, 40))
def test_any_chain_equals_the_same_steps_on_a_list(is_indexed, count, steps, start):
    dataset, values = (Dataset.range if is_indexed else streamed)(count), list(range(count))
    for step in steps:
        dataset, values = follow(dataset, values, *step)
    assert listed(dataset) == listed(dataset) == values
    if is_indexed and all(name not in ("filter", "unbatch") for name, _ in steps):
        assert len(dataset) == len(values)
    endless = list(itertools.islice(itertools.cycle(values), start, start + 7))
    assert listed(dataset.repeat().skip(start).take(7)) == endless
    assert sorted(listed(dataset.shuffle(3))) == sorted(values)


def test_nothing_is_read_before_it_is_needed():
    calls = []
    dataset = Dataset.range(10**15).map(lambda v: calls.append(v) or v).skip(10**14).batch(2)
    assert not calls
    assert listed(dataset.take(1)) == [calls] == [[10**14, 10**14 + 1]]


def test_range_and_reduce():
    assert listed(Dataset.range(9, 0, -4)) == [9, 5, 1]
    assert Dataset.range(5).reduce(100, lambda total, v: total + v) == 110
    with pytest.raises(ValueError, match="never finish"):
        Dataset.range(5).repeat().reduce(0, max)


def test_len_says_why_it_is_not_known():
    with pytest.raises(TypeError, match="unknown"):
        len(streamed(3))
    with pytest.raises(TypeError, match="without end"):
        len(Dataset.range(3).repeat().batch(2))
    assert len(streamed(3).repeat(0)) == 0
    datasets = Dataset.range(3), streamed(3).repeat(), streamed(3)
    assert [dataset.cardinality() for dataset in datasets] == [3, -1, -2]


def test_cache_keeps_only_a_whole_pass():
    calls = []
    dataset = Dataset.range(20).shuffle(20).map(lambda v: calls.append(v) or v).cache()
    start = listed(dataset.take(2))
    assert listed(dataset) == listed(dataset) == calls[2:]
    assert (len(calls), calls[2:4]) == (22, start)


def test_zip_ends_with_the_shortest(numbers):
    expected = [(0, 2), (1, 3), (2, 4)]
    assert list(Dataset.zip(numbers(9), numbers(5).skip(2))) == expected
    assert list(Dataset.zip((numbers(9), numbers(5).skip(2))).skip(1)) == expected[1:]
    both = Dataset.zip({"a": numbers(2), "b": numbers(2)})
    assert list(both) == [{"a": 0, "b": 0}, {"a": 1, "b": 1}]
    assert both.element_spec == dict.fromkeys("ab", TensorSpec((), "int64"))


def test_a_seed_fixes_a_new_order_for_each_pass(numbers):
    def passes(**options):
        dataset = numbers(50).shuffle(20, **options)
        return [listed(dataset), listed(dataset)]

    first, second = passes(seed=1)
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second
    assert passes(seed=1) == [first, second] != passes(seed=2)
    assert passes() != passes()
    assert passes(seed=1, reshuffle_each_iteration=False) == [first, first]
    assert listed(numbers(50).shuffle(20, seed=1).repeat(2)) == first + second


def test_a_fixed_shuffle_splits_cleanly(numbers):
    dataset = numbers(50).shuffle(50, reshuffle_each_iteration=False)
    held, rest = listed(dataset.take(10)), listed(dataset.skip(10).shuffle(50))
    assert sorted(held + rest) == list(range(50))
    assert sorted(held) != list(range(10))


def test_a_buffer_looks_no_further_ahead_than_its_size():
    order = np.array(listed(streamed(1000).shuffle(10, seed=0)))
    assert (order - np.arange(1000)).max() == 9


@pytest.mark.parametrize("prepare", [lambda d: d, lambda d: d.map(abs), lambda d: d.repeat()])
def test_rows_of_arrays_are_shuffled_completely_by_any_buffer(prepare):
    first = listed(prepare(Dataset.range(1000)).shuffle(2, seed=0).take(200))
    assert 400 < np.mean(first) < 600


def test_shuffling_batches_keeps_them_whole(numbers):
    batches = listed(numbers(50).batch(4).shuffle(20, seed=0))
    assert batches != sorted(batches) == listed(numbers(50).batch(4))
    assert listed(numbers(3).batch(4).shuffle(20)) == [[0, 1, 2]]
    assert listed(numbers(10).batch(4).skip(1).take(5)) == [[4, 5, 6, 7], [8, 9]]


def test_work_in_place_reaches_no_source():
    def double(values):
        values *= 2
        return values

    x = np.ones((4, 2))
    slices = Dataset.from_tensor_slices(x)
    for dataset in slices, slices.batch(2), Dataset.from_tensors(x), slices.map(abs).cache():
        assert sum(element.sum() for element in dataset.map(double).repeat(2)) == 32
    assert x.sum() == 8


def test_a_generator_may_refill_its_array():
    def rows():
        row = np.zeros(1)
        for row[0] in range(3):
            yield row

    assert listed(Dataset.from_generator(rows).batch(3)) == [[[0], [1], [2]]]


def test_a_generator_that_cannot_restart_is_refused():
    with pytest.raises(TypeError, match="function itself"):
        Dataset.from_generator(v for v in range(3))
    first, second = iter(range(3)), iter(range(3))
    for function in lambda: first, lambda: (v for v in second):
        with pytest.raises(ValueError, match="from the beginning every time"):
            list(Dataset.from_generator(function).repeat(2))


def test_a_signature_converts_and_checks():
    def dataset(*elements):
        signature = TensorSpec([None], "float32"), TensorSpec((), "uint8")
        return Dataset.from_generator(lambda: list(elements), output_signature=signature)

    ((row, label),) = dataset(([1, 2], 3))
    assert (row.dtype, label.dtype) == (np.float32, np.uint8)
    assert dataset().batch(4, True).element_spec[0] == TensorSpec((4, None))
    with pytest.raises(ValueError, match=r"shape \(1,\), but its signature says \(\)"):
        list(dataset(([1], [3])))
    with pytest.raises(ValueError, match="its signature is like"):
        list(dataset(([1], 2, 3)))


def test_padded_batch():
    rows = Dataset.from_generator(lambda: (([7] * n, n) for n in (2, 0, 1)))
    (x, y), (last, _) = rows.padded_batch(2)
    assert_array_equal(x, np.array([[7, 7], [0, 0]]), strict=True)
    assert (y.tolist(), last.tolist()) == ([2, 0], [[7]])
    fixed = rows.padded_batch(2, ([3], []), (-1, 0), drop_remainder=True)
    assert [x.tolist() for x, _ in fixed] == [[[7, 7, -1], [-1, -1, -1]]]
    assert fixed.element_spec[0].shape == (2, 3)
    assert rows.padded_batch(2).element_spec[0].shape == (None, None)
    grids = Dataset.from_generator(lambda: [{"a": np.ones((1, 2))}, {"a": np.ones((2, 1))}])
    (batch,) = grids.padded_batch(2, {"a": (None, 3)}, 5)
    assert batch["a"].tolist() == [[[1, 1, 5], [5, 5, 5]], [[1, 5, 5], [1, 5, 5]]]
    with pytest.raises(ValueError, match=r"cannot pad an element of shape \(2,\) to \(1,\)"):
        list(rows.padded_batch(2, ([1], [])))
    with pytest.raises(ValueError, match="does not fit elements of int64"):
        list(rows.padded_batch(2, padding_values=np.nan))
    with pytest.raises(ValueError, match=r"shapes \(2,\) and \(0,\): use padded_batch"):
        list(rows.batch(2))


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array])
def test_sparse_rows_stay_sparse(kind):
    dense = np.diag(np.arange(1.0, 6))
    rows = Dataset.from_tensor_slices(kind(dense))
    assert rows.element_spec == TensorSpec((1, 5), "float64", sparse=True)
    for batches in rows.batch(2), rows.map(lambda row: row).batch(2), rows.padded_batch(2):
        assert_array_equal(np.concatenate([batch.toarray() for batch in batches]), dense)
        assert batches.element_spec == TensorSpec((None, 5), "float64", sparse=True)
    with pytest.raises(ValueError, match="one row"):
        list(rows.batch(2).batch(2))


def test_bytes_keep_their_trailing_zeros():
    values = [b"a\0\0", b"\0"]
    assert listed(Dataset.from_tensor_slices(values).map(bytes).batch(2)) == [values]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Dataset.from_tensor_slices(([1, 2], [1])), ValueError, r"\[\(2,\), \(1,\)\]"),
        (lambda: Dataset.from_tensor_slices(3), ValueError, "number of rows"),
        (lambda: Dataset.from_tensor_slices([np.eye(2), [1, 2]]), ValueError, "in a tuple"),
        (lambda: Dataset.range(2).map(lambda v: None), TypeError, "`return` missing"),
        (lambda: Dataset.range(2).map(lambda v: {v: v}).batch(2), ValueError, "structure"),
        (lambda: Dataset.range(2).unbatch(), ValueError, "unbatch needs arrays"),
        (lambda: Dataset.range(2).repeat().cache(), ValueError, "before repeat"),
        (lambda: Dataset.from_generator(list, output_types="int64"), TypeError, "output_signature"),
        (lambda: Dataset.range(2).batch(0), ValueError, "batch_size"),
        (lambda: Dataset.range(2).take(-2), ValueError, "count"),
        (lambda: Dataset.zip([1], [2]), TypeError, "needs datasets"),
        (lambda: Dataset([1, 2]), TypeError, "from_tensor_slices"),
        (lambda: np.asarray(Dataset.range(2)), TypeError, "not a Dataset"),
    ],
)
def test_mistakes_are_named(make, error, message):
    with pytest.raises(error, match=message):
        list(make())


@pytest.mark.usefixtures("no_new_threads")
class TestPrefetch:
    def test_reads_ahead_by_its_size_and_stops_with_its_consumer(self):
        made, events, is_full = [], [], threading.Event()

        def source():
            try:
                for value in itertools.count():
                    made.append(value)
                    if value == 3:
                        is_full.set()
                    yield value
            finally:
                events.append("closed")

        for _ in Dataset.from_generator(source).prefetch(3).map(abs):
            assert is_full.wait(30)
            break
        assert (made, events) == ([0, 1, 2, 3], ["closed"])

    @pytest.mark.parametrize("error", [KeyError, SystemExit])
    def test_an_error_arrives_after_the_elements_before_it(self, error):
        def fail_at_two(value):
            if value == 2:
                raise error("mine")
            return value

        elements = iter(Dataset.range(9).prefetch(1).map(fail_at_two).prefetch(AUTOTUNE))
        assert [next(elements), next(elements)] == [0, 1]
        with pytest.raises(error, match="mine"):
            next(elements)

    def test_an_error_further_on_stops_it(self):
        endless = Dataset.range(9).repeat().prefetch(2)
        broken = Dataset.zip(endless, endless).shuffle(4).batch(2).map(lambda a, b: 1 / 0)
        with pytest.raises(ZeroDivisionError) as kept:
            list(broken)
        assert kept.traceback
        assert "fastnn-prefetch" not in [thread.name for thread in threading.enumerate()]

    def test_a_stray_stop_iteration_is_not_the_end(self):
        with pytest.raises(RuntimeError, match="StopIteration"):
            list(Dataset.range(3).map(lambda v: next(iter(()))).prefetch(1))


def test_a_map_may_fill_the_same_array_again():
    buffer = np.empty(2)
    doubled = Dataset.from_tensor_slices(np.eye(2)).map(lambda row: np.multiply(row, 2, out=buffer))
    assert [batch.tolist() for batch in doubled.batch(2)] == [[[2, 0], [0, 2]]]


@pytest.mark.parametrize("columns", [3, 400_000])  # batches that share a block, and large ones
def test_a_model_reads_a_map_that_fills_the_same_array_again(rng, columns):
    x, buffer = rng.random((8, columns), np.float32), np.empty((2, columns), np.float32)
    doubled = Dataset.from_tensor_slices(x).batch(2).map(lambda b: np.multiply(b, 2, out=buffer))
    np.testing.assert_array_equal(nn.Sequential([nn.Rescaling(1)]).predict(doubled), 2 * x)


def test_a_mapped_row_may_hold_any_python_object():
    prices = [Fraction(1, 3), Fraction(2, 3)]
    rows = nn.Dataset.from_tensor_slices((prices, [0, 1])).map(lambda price, y: (price, y + 1))
    assert list(rows) == [(prices[0], 1), (prices[1], 2)]
