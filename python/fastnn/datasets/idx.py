"""IDX, the file format of MNIST, and folders that are laid out as MNIST is."""

from __future__ import annotations

import gzip
import io
import math
import struct
import zlib
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Split: TypeAlias = tuple[NDArray[Any], NDArray[Any]]
Splits: TypeAlias = tuple[Split, Split]
_T = TypeVar("_T")

NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)

# A file is two zero bytes, one of these codes, the rank, a 32-bit length per axis, then the values.
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_RANK = 32

# Beyond the first limit, a gzip file may grow only by the second. MNIST grows 5 times.
_ALWAYS_UNPACKED = 64 << 20
_MAX_GROWTH = 100


def load_data(path: str | PathLike[str]) -> Splits:
    """The labelled data in a folder whose four IDX files are named as MNIST's are."""
    folder = Path(path).expanduser()
    files = {name: require(folder, name)[0] for name in NAMES}
    arrays = for_each_name(lambda name: read(files[name]))
    x_train, y_train, x_test, y_test = arrays
    for images, labels, name in (x_train, y_train, NAMES[1]), (x_test, y_test, NAMES[3]):
        if labels.shape != images.shape[:1] or labels.dtype.kind == "f":
            raise ValueError(
                f"{files[name]}: expected {len(images)} integer labels, one for each image, "
                f"but it holds {labels.dtype} values of shape {labels.shape}"
            )
    if x_test.shape[1:] != x_train.shape[1:]:
        raise ValueError(
            f"{files[NAMES[2]]}: its images have shape {x_test.shape[1:]}, "
            f"but the training images have shape {x_train.shape[1:]}"
        )
    return (x_train, y_train), (x_test, y_test)


def read(path: str | PathLike[str]) -> NDArray[Any]:
    """The array in an IDX file, plain or gzipped: writable, and in the machine's byte order."""
    return as_array(read_bytes(Path(path).expanduser()))


def find(folder: Path, name: str) -> list[Path]:
    """The files in `folder` that spell `name` in a usual way, plain ones before gzipped."""
    stems = name, name.replace("-idx", ".idx")
    paths = (folder / (stem + suffix) for suffix in ("", ".gz") for stem in stems)
    return [path for path in paths if path.is_file()]


def require(folder: Path, name: str) -> list[Path]:
    """As `find`, but there is at least one."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder")
    if not (paths := find(folder, name)):
        raise FileNotFoundError(f"{folder} holds neither {name} nor {name}.gz")
    return paths


def for_each_name(function: Callable[[str], _T]) -> list[_T]:
    """Call `function` on each of `NAMES` at once: zlib and hashlib release the GIL."""
    from concurrent.futures import ThreadPoolExecutor  # slow to import

    with ThreadPoolExecutor(len(NAMES)) as pool:
        return list(pool.map(function, NAMES))


def read_bytes(path: Path) -> NDArray[np.uint8]:
    with path.open("rb") as file:
        try:
            return unpack(file)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None


def unpack(file: io.BufferedIOBase) -> NDArray[np.uint8]:
    """All the bytes of a well-formed IDX file, unpacked. Any other file raises `ValueError`."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    gzipped = file.read(2) == b"\x1f\x8b"  # browsers unpack a download and keep its ".gz"
    file.seek(0)
    try:
        stream = gzip.GzipFile(fileobj=file, mode="rb") if gzipped else file
        header, dtype, shape = _read_header(stream)
        promised = len(header) + math.prod(shape) * dtype.itemsize
        promise = f"its header promises {promised:,} bytes"
        if not gzipped and promised > size:
            raise ValueError(f"truncated: {promise}, but it has {size:,}")
        if promised > max(_ALWAYS_UNPACKED, _MAX_GROWTH * size):
            raise ValueError(
                f"{promise}, implausibly many for {size:,} gzipped; if that is right, gunzip it"
            )
        content = np.empty(promised, np.uint8)
        content[: len(header)] = list(header)
        found = len(header) + stream.readinto(content[len(header) :].data)
        if found < promised:
            raise ValueError(f"truncated: {promise}, but it has {found:,}")
        if stream.read(1):  # reaching the end also checks gzip's CRC
            raise ValueError(f"too long: {promise}, but more follow")
    except EOFError:
        raise ValueError("truncated: the gzip data ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"damaged gzip data ({error})") from None
    return content


def as_array(content: NDArray[np.uint8]) -> NDArray[Any]:
    """The array in what `unpack` returned."""
    header, dtype, shape = _read_header(io.BytesIO(content[: 4 + 4 * _MAX_RANK].data))
    values = content[len(header) :].view(dtype).reshape(shape)
    return np.require(values, dtype.newbyteorder("="), ["ALIGNED"])


def _read_header(stream: io.BufferedIOBase) -> tuple[bytes, np.dtype[Any], tuple[int, ...]]:
    magic = stream.read(4)
    if not magic:
        raise ValueError("the file is empty")
    if len(magic) < 4 or any(magic[:2]) or magic[2] not in _DTYPES or not 0 < magic[3] <= _MAX_RANK:
        raise ValueError(f"not an IDX file: it starts with {magic + stream.read(12)!r}")
    lengths = stream.read(4 * magic[3])
    if len(lengths) < 4 * magic[3]:
        raise ValueError("truncated: it ends inside its header")
    shape = struct.unpack(f">{magic[3]}I", lengths)
    if 0 in shape:
        raise ValueError(f"no data: its header gives the shape {shape}")
    return magic + lengths, np.dtype(_DTYPES[magic[2]]), shape
