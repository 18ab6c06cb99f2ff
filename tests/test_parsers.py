"""Mutated and hostile IDX files and model files are read rightly, or refused with ValueError."""

import contextlib
import copy
import functools
import gzip
import json
import math
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

import fastnn as nn
import processes
from fastnn.saving import _format, _limits
from saved_models import X, Y, every_layer, train
from strategies import seeded

FILES = Path(__file__).parent / "files"
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def mutated(draw, content, front):
    """`content` after one to three edits, most of them in its first `front` bytes."""
    content = bytearray(content)
    for _ in range(draw.pick(1, 1, 2, 3)):
        at = int(draw.rng.integers(draw.pick(front, front, len(content)) + 1))
        way, count = draw.pick("flip", "flip", "write", "insert", "delete", "cut"), draw.size(9, 1)
        new = draw.pick(b"\0" * count, b"\xff" * count, draw.rng.bytes(count))
        if way == "flip":
            content[at : at + 1] = [byte ^ 1 << draw.integer(0, 7) for byte in content[at : at + 1]]
        else:
            end = {"insert": at, "cut": None}.get(way, at + count)
            content[at:end] = new if way in ("write", "insert") else b""
    return bytes(content)


def idx_header(code, *shape):
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)


def plainly_read(content):
    """The array in an IDX file, or None."""
    with contextlib.suppress(ValueError, KeyError, OSError, EOFError, struct.error, zlib.error):
        content = gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
        zeros, code, rank = struct.unpack_from(">HBB", content)
        shape = struct.unpack_from(f">{rank}I", content, 4)
        values = np.frombuffer(content[4 + 4 * rank :], IDX_TYPES[code])
        if zeros == 0 and 0 < rank <= 32 and 0 < values.size == math.prod(shape):
            return values.reshape(shape)
    return None


@seeded(150, campaign=10)
def test_a_mutated_idx_file(draw, tmp_path):
    code, shape = draw.pick(*IDX_TYPES), (*draw.batch(1), draw.size(20, 1))
    content = idx_header(code, *shape) + draw.coarse(shape, IDX_TYPES[code]).tobytes()
    steps = functools.partial(mutated, draw, front=16), functools.partial(gzip.compress, mtime=0)
    for step in draw.pick(steps[:1], steps, steps[::-1]):
        content = step(content)
    (path := tmp_path / "file").write_bytes(content)
    if (expected := plainly_read(content)) is None:
        with pytest.raises(ValueError, match=r"^.*file: "):
            nn.datasets.idx.read(path)
    else:
        assert_array_equal(nn.datasets.idx.read(path), expected)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The bytes of a file that has every kind of layer."""
    model, path = train(every_layer()), tmp_path_factory.mktemp("saved") / "model"
    model.save(path)
    return path.read_bytes()


@seeded(150, campaign=10)
def test_a_mutated_model_file_is_refused_or_whole(draw, saved, tmp_path):
    (path := tmp_path / "model").write_bytes(mutated(draw, saved, len(saved)))
    with contextlib.suppress(ValueError):
        model, path = nn.load(path), None
    if path is None:  # the edit changed nothing that has a meaning
        model.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == saved


@pytest.mark.parametrize("compile", [True, False])
def test_a_flipped_bit_is_named(saved, tmp_path, compile):
    size, path = 8 + int.from_bytes(saved[:8], "little"), tmp_path / "model"
    kernel = size + json.loads(saved[8:size])["layers.3.kernel"]["data_offsets"][0]
    for at, message in (
        (kernel, "tensor 'layers.3.kernel' does not match its checksum"),
        (saved.index(b"0.25") + 3, "description does not match its checksum"),
    ):
        path.write_bytes(saved[:at] + bytes([saved[at] ^ 1]) + saved[at + 1 :])
        with pytest.raises(ValueError, match=message):
            nn.load(path, compile=compile)


def parts(content):
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    return json.loads(header["__metadata__"]["fastnn"]), safetensors.numpy.load(content)


def write(path, text, tensors):
    path.write_bytes(safetensors.numpy.save(tensors, {"fastnn": text}))


def places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        if key != "checksum":
            yield node, key
            yield from places(node[key]) if key != "tensors" else ()


VALUES = (None, True, False, "", "relu", "\ud800", [], {}, [[]], [1], [-1, -1], [0, 2**62], ["a"])
NUMBERS = (0, 1, -1, 2, 0.5, 2**31, 2**32 + 3, 2**63, 2**64, 10**400, 1e308, 5e-324, math.nan)


@pytest.mark.parametrize("source", ["every layer", "a table"])
@seeded(100, campaign=10)
def test_a_mutated_description_with_a_right_checksum(draw, saved, tmp_path, source):
    """What loads must also run and save, or say why not."""
    if source == "a table":
        saved = (FILES / "table_1.safetensors").read_bytes()
    description, tensors = parts(saved)
    for _ in range(draw.pick(1, 1, 1, 2, 4)):
        found = list(places(description))
        (node, key), (other, at) = (found[i] for i in draw.rng.integers(len(found), size=2))
        way = draw.pick("number", "number", "value", "copy", "delete", "repeat")
        if way == "delete":
            del node[key]
        elif way == "repeat" and isinstance(node, list):
            node.insert(key, copy.deepcopy(node[key]))
        else:
            options = {"number": NUMBERS, "value": VALUES}.get(way, [other[at]])
            node[key] = copy.deepcopy(draw.pick(*options))
    text, path = json.dumps(description), tmp_path / "model"
    write(path, _format.sealed(text) if "checksum" in description else text, tensors)
    refusal = "cannot load"
    try:
        model, refusal = nn.load(path), ""
        model = getattr(model, "network", model)
        if model.input_shape == (None, 4):
            assert len(model.predict(X)) == len(X)
            if model.optimizer is not None:
                assert math.isfinite(model.train_on_batch(X, Y, return_dict=True)["loss"])
    except (ValueError, FloatingPointError) as error:
        refusal = refusal and not str(error).startswith(refusal)
    assert not refusal


def hostile_descriptions():
    base = parts((FILES / "version_1.safetensors").read_bytes())[0] | {"training": None}
    flatten = {"kind": "flatten", "name": "", "trainable": True}
    dense = next(layer for layer in base["layers"] if layer["kind"] == "dense")
    reshape = flatten | {"kind": "reshape", "target_shape": [10**100] * 10**5}

    def text(**fields):
        return json.dumps(base | {"layers": [], **fields})

    yield "10,000 layers", text(layers=[flatten] * 10_001)
    yield "objects and lists", text(layers=[{}] * 3 * 10**6)
    yield "values", text(extras={"a": "@"}).replace('"@"', f"[{'0.5,' * 10**7}0]")
    yield "nested too deeply", text(extras={"a": "@"}).replace('"@"', "[" * 10**5 + "]" * 10**5)
    yield "numbers in an example", text(input_shape=[10**6] * 3)
    yield "axes", text(input_shape=[10**100] * 10**5)
    yield "axes", text(layers=[reshape])
    yield "which it lacks", text(layers=[dense | {"units": 10**12}])
    yield "units is too large", text(layers=[dense | {"units": 10**400}])
    yield "digits", text(name="@").replace('"@"', "9" * 10**7)


@processes.linux_only
def test_hostile_files_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    causes = {}

    def add(name, cause):
        causes[path := tmp_path / f"{len(causes)}.{name}"] = cause
        return path

    zeros = gzip.compress(bytes(2**24)) * 256  # 4 GiB
    add("idx", "promises").write_bytes(idx_header(8, 2**20, 2**20, 4) + bytes(99))
    add("idx", "promises").write_bytes(idx_header(14, *[2**32 - 1] * 32))
    add("idx", "implausibly").write_bytes(gzip.compress(idx_header(8, 2**16, 2**16)) + zeros)
    add("idx", "too long").write_bytes(gzip.compress(idx_header(8, 10)) + zeros)
    add("idx", "not an IDX").write_bytes(zeros)
    header = json.dumps({"a": {"dtype": "U8", "shape": [2**42], "data_offsets": [0, 2**42]}})
    add("model", "cut short").write_bytes(struct.pack("<Q", len(header)) + header.encode())
    add("model", "cut short").write_bytes(struct.pack("<Q", 2**42) + b"{}")
    header = header.replace(f"[{2**42}]", f"[{'1,' * 10**7}1]")
    add("model", "values").write_bytes(struct.pack("<Q", len(header)) + header.encode())
    for cause, text in hostile_descriptions():
        write(add("model", cause), text, {})

    printed = processes.run(f"""
        import resource
        readers = {{"idx": nn.datasets.idx.read, "model": nn.load}}
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 300 * 2**20,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
        for path in {list(map(str, causes))}:
            try:
                readers[path.rpartition(".")[2]](path)
            except ValueError as error:
                print(error)
    """)
    for line, (path, cause) in zip(printed.splitlines(), causes.items(), strict=True):
        assert cause in line.partition(str(path))[2]
        path.unlink()


def test_what_would_not_load_is_not_saved(tmp_path):
    path = tmp_path / "model"
    layers = [nn.Input(2), *(nn.Flatten() for _ in range(_limits.LAYERS))]
    nn.Sequential(layers).save(path)
    with pytest.raises(ValueError, match="more than 10,000 layers"):
        nn.Sequential([*layers, nn.Flatten()]).save(path)
    model = nn.Sequential([nn.Input(2)])
    for extras, cause in ("[" * 10**6, "objects and lists"), ("x" * 10**8, "100,000,000 bytes"):
        model.extras["text"] = extras
        with pytest.raises(ValueError, match=cause):
            model.save(path)
    assert len(nn.load(path).layers) == _limits.LAYERS
