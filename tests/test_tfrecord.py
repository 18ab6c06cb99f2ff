"""Reading TFRecord files, whole or damaged."""

import gzip
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from tfrecord import TFRecordWriter

from fastnn.data import Dataset, TensorSpec


def write(path, count=3, **options):
    writer = TFRecordWriter(path)
    for n in range(count):
        record = {"x": ([0.5] * n, "float"), "id": (2**40 + n, "int"), "raw": (b"a\0", "byte")}
        writer.write(record, **options)
    writer.close()
    return path


def compress(path):
    path.write_bytes(gzip.compress(path.read_bytes()))
    return path


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_records_become_dicts_of_arrays(tmp_path, compression):
    paths = [write(tmp_path / "a"), write(tmp_path / "b", 2)]
    dataset = Dataset.from_tfrecord(map(compress, paths) if compression else paths, compression)
    (batch,) = dataset.padded_batch(5)
    assert_array_equal(batch["id"], 2**40 + np.array([[0], [1], [2], [0], [1]]), strict=True)
    assert_array_equal(batch["x"][:3], np.float32([[0, 0], [0.5, 0], [0.5, 0.5]]), strict=True)
    assert batch["raw"].tolist() == [[b"a\0"]] * 5
    assert [record["id"][0] - 2**40 for record in dataset.skip(2)] == [2, 0, 1]


def test_features_can_be_chosen(tmp_path):
    path = write(tmp_path / "a")
    spec = Dataset.from_tfrecord(path, features=["id"]).element_spec
    assert spec == {"id": TensorSpec((1,), "int64")}
    with pytest.raises(ValueError, match=r"record 0 .* no feature 'y', only \['id', 'raw', 'x'\]"):
        list(Dataset.from_tfrecord(path, features=["y"]))


def test_every_damaged_byte_is_found(tmp_path):
    path = write(tmp_path / "a")
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :])
        with pytest.raises(ValueError, match=r"record \d of .*wrong checksum"):
            list(Dataset.from_tfrecord(path))


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_every_cut_inside_a_record_is_found(tmp_path, compression):
    between = [write(tmp_path / "b", count).stat().st_size for count in (1, 2)]
    path = write(tmp_path / "a")
    whole = (compress(path) if compression else path).read_bytes()
    for size in range(1, len(whole)):
        if compression or size not in between:
            path.write_bytes(whole[:size])
            with pytest.raises(ValueError, match=r"cannot read record \d of "):
                list(Dataset.from_tfrecord(path, compression))


def test_other_files_are_named_for_what_they_are(tmp_path):
    with pytest.raises(ValueError, match="needs compression_type='GZIP'"):
        list(Dataset.from_tfrecord(compress(write(tmp_path / "a"))))
    with pytest.raises(ValueError, match="Not a gzipped file"):
        list(Dataset.from_tfrecord(write(tmp_path / "a"), "GZIP"))
    sequences = write(tmp_path / "a", sequence_datum={"steps": ([[1], [2]], "int")})
    with pytest.raises(ValueError, match=r"not a tf\.train\.Example"):
        list(Dataset.from_tfrecord(sequences))
    with pytest.warns(UserWarning, match="holds no records"):
        assert not list(Dataset.from_tfrecord(write(tmp_path / "a", 0)))
    with pytest.raises(FileNotFoundError):
        Dataset.from_tfrecord([tmp_path / "a", tmp_path / "missing"])
    with pytest.raises(ValueError, match="no files"):
        Dataset.from_tfrecord(tmp_path.glob("*.tfrecord"))


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tfrecord", None)
    with pytest.raises(ImportError, match="needs the package tfrecord"):
        Dataset.from_tfrecord(write(tmp_path / "a"))
