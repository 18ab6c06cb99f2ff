"""The IDX reader and the data sets. Downloads go to a loopback server, never to a real mirror."""

import contextlib
import gzip
import hashlib
import os
import socket
import struct
import subprocess
import sys
import threading
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastnn.datasets import data_folder, digits, fashion_mnist, idx, mnist

CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
IMAGES, LABELS, TEST_IMAGES, TEST_LABELS = idx.NAMES


def header(shape, code=0x08):
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)


def encode(array):
    values = array.astype(array.dtype.newbyteorder(">")).tobytes()
    return header(array.shape, CODES[array.dtype.str[1:]]) + values


def synthetic(seed=0):
    """Four arrays like MNIST's: noise, with a bright row whose position is the label."""
    rng = np.random.default_rng(seed)
    arrays = []
    for count in 300, 60:
        labels = rng.integers(0, 3, count, np.uint8)
        images = rng.integers(0, 100, (count, 4, 5), np.uint8)
        images[np.arange(count), labels] += 155
        arrays += [images, labels]
    return dict(zip(idx.NAMES, arrays, strict=True))


def write_folder(folder, arrays, pack=bytes, spell=str):
    folder.mkdir(parents=True, exist_ok=True)
    for name, array in arrays.items():
        (folder / spell(name)).write_bytes(pack(encode(array)))
    return folder


def real_mnist():
    """The folder of the real files. Skips the test where they would have to be downloaded."""
    folder = data_folder() / "mnist"
    if not all(idx.find(folder, name) for name in idx.NAMES):
        pytest.skip(f"MNIST is not in {folder}; set FASTNN_DATA or run `fastnn train mnist`")
    return folder


@contextlib.contextmanager
def refusing_url():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"


ARRAYS = synthetic()
GOOD = encode(ARRAYS[IMAGES])
PACKED = gzip.compress(GOOD, mtime=0)


def assert_loaded(splits):
    for array, expected in zip((*splits[0], *splits[1]), ARRAYS.values(), strict=True):
        assert_array_equal(array, expected, strict=True)
        assert array.flags.writeable


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


class Mirror(BaseHTTPRequestHandler):
    """Serves `/BEHAVIOUR/FILE`."""

    def do_GET(self):
        _, behaviour, file = self.path.split("/")
        self.server.requests.append((behaviour, file))
        arrays = synthetic(1) if behaviour == "other" else ARRAYS
        body = gzip.compress(encode(arrays[file.removesuffix(".gz")]))
        if behaviour == "stall":
            self.server.closing.wait()
            return
        if behaviour == "html":
            body = b"<html>Please sign in</html>"
        self.send_response(403 if behaviour == "forbidden" else 200)
        if behaviour == "encoded":
            self.send_header("Content-Encoding", "gzip")
        if behaviour not in ("endless", "cut"):
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            while behaviour == "endless":
                self.wfile.write(bytes(1 << 20))
            while behaviour == "trickle" and not self.server.closing.wait(0.05):
                self.wfile.write(b"\0")
            self.wfile.write(body[: len(body) // 2] if behaviour in ("drop", "cut") else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty data folder, for an `mnist` whose true files are the synthetic ones."""
    checksums = tuple(hashlib.sha256(encode(array)).hexdigest() for array in ARRAYS.values())
    monkeypatch.setattr(mnist, "_SOURCE", mnist._SOURCE._replace(checksums=checksums))
    monkeypatch.setenv("FASTNN_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "*")
    with refusing_url() as url:
        monkeypatch.setenv("FASTNN_MIRROR", url)
        yield tmp_path / "data" / "mnist"


@pytest.fixture
def mirrors(cache, monkeypatch):
    """A function that sets the mirrors by behaviour, and returns the log of their requests."""
    pytest.importorskip("pooch")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Mirror)
    server.requests, server.closing = [], threading.Event()

    def use(*behaviours):
        urls = (f"http://127.0.0.1:{server.server_port}/{name}" for name in behaviours)
        monkeypatch.setenv("FASTNN_MIRROR", ",".join(urls))
        if {"stall", "trickle"} & set(behaviours):
            monkeypatch.setattr("fastnn.datasets._download.PATIENCE", 1.0)
        return server.requests

    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield use
    server.closing.set()
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("shape", [(7,), (3, 5), (2, 3, 4)])
@pytest.mark.parametrize("dtype", CODES)
def test_read_gives_a_native_writable_array(tmp_path, dtype, shape, pack):
    expected = (np.arange(np.prod(shape)).reshape(shape) * 37 - 100).astype(dtype)
    (tmp_path / "file").write_bytes(pack(encode(expected)))
    array = idx.read(tmp_path / "file")
    assert_array_equal(array, expected, strict=True)
    assert array.flags.writeable
    assert array.flags.aligned


def test_read_joins_gzip_members(tmp_path):
    (tmp_path / "file").write_bytes(gzip.compress(GOOD[:6]) + gzip.compress(GOOD[6:]) + bytes(9))
    assert_array_equal(idx.read(tmp_path / "file"), ARRAYS[IMAGES])


GIGABYTE_PACKED = gzip.compress(bytes(1 << 20)) * 1024
BAD_FILES = {
    "empty": (b"", "is empty"),
    "web page": (b"<!DOCTYPE html>", "not an IDX file: it starts with b'<!DOCTYPE"),
    "gzipped text": (gzip.compress(b"1,2,3\n"), "not an IDX file"),
    "unknown type": (header([1], code=7) + b"\0", "not an IDX file"),
    "no axes": (header([]) + b"\0", "not an IDX file"),
    "too many axes": (header([1] * 200) + b"\0", "not an IDX file"),
    "no rows": (header([0, 2**31, 2**31, 2**31]), "no data"),
    "half a header": (GOOD[:9], "truncated"),
    "a byte short": (GOOD[:-1], "truncated: .* 6,016 bytes, but it has 6,015"),
    "a byte short, gzipped": (gzip.compress(GOOD[:-1]), "truncated: .* but it has 6,015"),
    "a byte long": (GOOD + b"\0", "too long"),
    "half a gzip": (PACKED[: len(PACKED) // 2], "truncated"),
    "wrong CRC": (PACKED[:-8] + bytes(4) + PACKED[-4:], "damaged gzip"),
    "bad deflate block": (PACKED[:10] + b"\xff" * 50, "damaged gzip"),
    "terabytes": (header([2**31, 28, 28]) + bytes(99), "truncated: .* 1,683,627,180,048 bytes"),
    "terabytes, gzipped": (gzip.compress(header([2**32 - 1] * 3)), "implausibly many"),
    "bomb": (gzip.compress(header([1 << 30])) + GIGABYTE_PACKED, "implausibly many"),
    "bomb behind good data": (PACKED + GIGABYTE_PACKED, "too long"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_read_refuses_a_bad_file_without_unpacking_it(tmp_path, case):
    content, cause = BAD_FILES[case]
    (tmp_path / "suspect").write_bytes(content)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"suspect: .*{cause}"):
            idx.read(tmp_path / "suspect")
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


@settings(derandomize=True, deadline=None, max_examples=100)
@given(content=st.sampled_from([GOOD, PACKED]), data=st.data())
def test_read_refuses_every_prefix(tmp_path_factory, content, data):
    path = tmp_path_factory.getbasetemp() / "prefix"
    path.write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(ValueError, match="prefix: "):
        idx.read(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("infix", ["-idx", ".idx"])
def test_every_spelling_loads_and_nothing_is_written(cache, infix, suffix, pack):
    write_folder(cache, ARRAYS, pack, lambda name: name.replace("-idx", infix) + suffix)
    before = snapshot(cache)
    assert_loaded(mnist.load_data())
    assert_loaded(mnist.load_data(str(cache)))
    assert_loaded(idx.load_data(cache))
    assert snapshot(cache) == before


def test_a_subfolder_named_like_a_file_is_passed_over(cache):
    write_folder(cache, ARRAYS, spell=lambda name: name.replace("-idx", ".idx"))
    (cache / IMAGES).mkdir()
    assert_loaded(mnist.load_data(cache))


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        (LABELS, ARRAYS[LABELS][1:], "expected 300 integer labels"),
        (TEST_LABELS, ARRAYS[TEST_IMAGES], "expected 60 integer labels"),
        (LABELS, ARRAYS[LABELS] + 0.5, "expected 300 integer labels"),
        (TEST_IMAGES, ARRAYS[TEST_IMAGES][:, 1:], r"its images have shape \(3, 5\)"),
    ],
)
def test_a_folder_whose_files_disagree_is_refused(tmp_path, name, array, cause):
    with pytest.raises(ValueError, match=f"{name}: {cause}"):
        idx.load_data(write_folder(tmp_path, {**ARRAYS, name: array}))


def test_a_given_folder_is_only_read(mirrors, tmp_path):
    requests = mirrors("good")
    with pytest.raises(FileNotFoundError, match="mine is not a folder"):
        mnist.load_data(tmp_path / "mine")
    folder = write_folder(tmp_path / "mine", {IMAGES: ARRAYS[IMAGES]})
    with pytest.raises(FileNotFoundError, match=f"neither {LABELS} nor"):
        mnist.load_data(folder)
    (folder / IMAGES).write_bytes(GOOD[:99])
    with pytest.raises(ValueError, match=f"{IMAGES}: truncated"):
        mnist.load_data(folder)
    assert snapshot(folder) == {IMAGES: GOOD[:99]}
    assert not requests


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_other_data_is_neither_returned_nor_replaced(cache, mirrors, suffix):
    requests = mirrors("good")
    before = snapshot(write_folder(cache, synthetic(1), spell=lambda name: name + suffix))
    for path in None, cache:
        with pytest.raises(ValueError, match="checksum is not that of MNIST"):
            mnist.load_data(path)
    with pytest.raises(ValueError, match="checksum is not that of Fashion-MNIST"):
        fashion_mnist.load_data(cache)
    assert snapshot(cache) == before
    assert not requests


@pytest.mark.parametrize("behaviour", ["good", "encoded"])
def test_a_download_is_quiet_and_happens_once(cache, mirrors, behaviour, capfd):
    requests = mirrors(behaviour)
    assert_loaded(mnist.load_data())
    assert_loaded(mnist.load_data())
    assert len(requests) == 4
    assert snapshot(cache) == {name: encode(array) for name, array in ARRAYS.items()}
    assert capfd.readouterr() == ("", "")
    (cache / "ordinary").touch()
    assert (cache / IMAGES).stat().st_mode == (cache / "ordinary").stat().st_mode


def test_the_built_in_mirrors_serve_unless_replaced(mirrors, monkeypatch):
    requests = mirrors("good")
    source = mnist._SOURCE._replace(mirrors=(os.environ["FASTNN_MIRROR"],))
    monkeypatch.setattr(mnist, "_SOURCE", source)
    mirrors("forbidden")
    with pytest.raises(OSError, match="403"):
        mnist.load_data()
    assert len(requests) == 1
    monkeypatch.delenv("FASTNN_MIRROR")
    assert_loaded(mnist.load_data())


def test_failing_mirrors_are_passed_over_and_not_asked_again(mirrors):
    requests = mirrors("forbidden", "stall", "html", "good")
    assert_loaded(mnist.load_data())
    assert [behaviour for behaviour, _ in requests] == ["forbidden", "stall", "html"] + 4 * ["good"]


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        ("forbidden", "403"),
        ("stall", "stalled"),
        ("trickle", "stalled"),
        ("html", "not an IDX file"),
        ("other", "wrong checksum"),
        ("endless", "too long"),
        ("drop", "IncompleteRead|truncated"),
        ("cut", "truncated"),
    ],
)
def test_a_failed_download_says_what_to_do_and_leaves_nothing(cache, mirrors, behaviour, cause):
    mirrors(behaviour)
    with pytest.raises(OSError, match=f"/{behaviour}: .*({cause})") as raised:
        mnist.load_data()
    assert f"{TEST_LABELS}.gz in {cache}, or set FASTNN_DATA" in str(raised.value)
    assert snapshot(cache) == {}
    mirrors("good")
    assert_loaded(mnist.load_data())


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_a_truncated_file_in_the_cache_is_downloaded_again(cache, mirrors, suffix, pack):
    write_folder(cache, ARRAYS, pack, lambda name: name + suffix)
    os.truncate(cache / (IMAGES + suffix), 99)
    before = snapshot(cache)
    with pytest.raises(OSError, match=f"{IMAGES}{suffix}: truncated.*refused"):
        mnist.load_data()
    assert snapshot(cache) == before
    requests = mirrors("good")
    assert_loaded(mnist.load_data())
    assert requests == [("good", f"{IMAGES}.gz")]
    assert snapshot(cache) == {**before, IMAGES: GOOD}


def test_a_data_folder_that_cannot_be_made_is_named(cache, mirrors):
    requests = mirrors("good")
    cache.parent.write_text("a file")
    with pytest.raises(OSError, match=r"cannot write to .*mnist: Not a directory"):
        mnist.load_data()
    assert not requests


def test_the_default_data_folder_is_the_users_cache(monkeypatch):
    monkeypatch.setenv("FASTNN_DATA", "")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    assert data_folder() == Path.home() / ".cache" / "fastnn"
    monkeypatch.setenv("XDG_CACHE_HOME", "/elsewhere")
    assert data_folder() == Path("/elsewhere/fastnn")


def test_local_data_needs_no_downloader(tmp_path):
    script = (
        "import sys, fastnn; fastnn.datasets.idx.load_data(sys.argv[1]);"
        "print({'pooch', 'requests', 'sklearn'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write_folder(tmp_path, ARRAYS)]
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_real_mnist():
    (x_train, y_train), (x_test, y_test) = mnist.load_data(real_mnist())
    assert (x_train.shape, x_test.shape) == ((60000, 28, 28), (10000, 28, 28))
    assert x_train.dtype == y_train.dtype == np.uint8
    assert (list(y_train[:5]), list(y_test[:5])) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert x_train.mean() / 255 == pytest.approx(0.1307, abs=1e-4)


def test_real_fashion_mnist():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    (x_train, y_train), (_, y_test) = fashion_mnist.load_data(folder)
    assert (list(np.bincount(y_train)), list(np.bincount(y_test))) == ([6000] * 10, [1000] * 10)
    assert x_train.mean() / 255 == pytest.approx(0.2860, abs=1e-4)


def test_the_digits_are_split_without_overlap():
    pytest.importorskip("sklearn")
    (x_train, y_train), (x_test, y_test) = digits.load_data()
    assert (x_train.shape, x_test.shape) == ((1437, 8, 8), (360, 8, 8))
    assert set(y_train) == set(y_test) == set(range(10))
    assert not {image.tobytes() for image in x_train} & {image.tobytes() for image in x_test}
