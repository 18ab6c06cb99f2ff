"""Elements: arrays, sparse matrices, or tuples and dicts of them. The arrays are the leaves."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fastnn._device import to_host
from fastnn._sparse import is_sparse

Element: TypeAlias = Any

_SCALARS = (np.generic, bytes, str)


@dataclass(frozen=True)
class TensorSpec:
    """Describes one array of an element. A size of None may differ between elements."""

    shape: tuple[int | None, ...]
    dtype: DTypeLike = "float32"
    sparse: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "dtype", np.dtype(self.dtype))


def each(function: Callable[..., Any], first: Element, *others: Element) -> Element:
    """The structure of `first`, holding `function` of the leaves in each place."""
    if not isinstance(first, (tuple, dict)):
        return function(first, *others)
    if type(first) is tuple and not others:  # as for each row of a mapped Dataset
        return tuple([each(function, part) for part in first])
    if isinstance(first, dict):
        return {key: each(function, first[key], *(o[key] for o in others)) for key in first}
    return _tuple_like(first, [each(function, *row) for row in zip(first, *others, strict=True)])


def _tuple_like(model: Element, parts: list[Element]) -> Element:
    return model._make(parts) if hasattr(model, "_fields") else tuple(parts)


def leaves(element: Element) -> list[Any]:
    found: list[Any] = []
    each(found.append, element)
    return found


def outline(element: Element) -> str:
    """The structure as text, such as "({'a': _}, _)". Equal structures give equal text."""
    if isinstance(element, tuple):
        return f"({', '.join(map(outline, element))})"
    if isinstance(element, dict):
        return f"{{{', '.join(sorted(f'{k!r}: {outline(v)}' for k, v in element.items()))}}}"
    return "_"


def as_leaf(value: Any) -> Any:
    """`value` as a NumPy array or scalar, a matrix of compressed rows, or a string."""
    if type(value) is np.ndarray or isinstance(value, _SCALARS):
        return value
    if value is None:
        raise TypeError("an element of a Dataset cannot hold None: is a `return` missing?")
    if is_sparse(value):
        return value.tocsr()
    if np.ma.isMaskedArray(value) and np.ma.is_masked(value):
        raise ValueError("an element of a Dataset has masked entries: fill them first")
    try:
        array = to_host(value)
    except ValueError as error:
        raise ValueError(
            f"a list becomes one array, but this one cannot ({error}). Group several arrays in a "
            "tuple, and yield rows of different lengths from Dataset.from_generator"
        ) from None
    if array.dtype.kind == "S" and isinstance(value, list):
        return np.array(value, object)  # NumPy's own strings drop trailing zero bytes
    return array if array.ndim else array[()]


def own_leaf(value: Any) -> Any:
    """Like `as_leaf`, but shares no memory with `value`."""
    if isinstance(value, _SCALARS):
        return value
    leaf = as_leaf(value)
    return leaf.copy() if isinstance(leaf, np.ndarray) or is_sparse(leaf) else leaf


def spec_of(leaf: Any) -> TensorSpec:
    is_numeric = hasattr(leaf, "dtype") and leaf.dtype.kind not in "SU"
    return TensorSpec(np.shape(leaf), leaf.dtype if is_numeric else object, is_sparse(leaf))


def conform(spec: TensorSpec, value: Any) -> Any:
    """A copy of `value` with the dtype of `spec`, whose shape it must have."""
    leaf = own_leaf(value)
    shape = np.shape(leaf)
    if len(shape) != len(spec.shape) or any(
        size not in (None, found) for size, found in zip(spec.shape, shape, strict=True)
    ):
        raise ValueError(f"the generator gave shape {shape}, but its signature says {spec.shape}")
    return leaf if isinstance(leaf, (bytes, str)) else leaf.astype(spec.dtype, copy=False)


def byte_count(leaf: Any) -> int:
    return int(leaf.data.nbytes + leaf.indices.nbytes if is_sparse(leaf) else leaf.nbytes)


def columns(elements: Sequence[Element]) -> Element:
    """The elements' common structure, with the list of their leaves in each place."""
    first = elements[0]
    kind = tuple if isinstance(first, tuple) else dict if isinstance(first, dict) else None
    for other in elements:
        if kind is None:
            matches = not isinstance(other, (tuple, dict))
        else:
            matches = isinstance(other, kind) and len(other) == len(first)
            matches = matches and (kind is tuple or other.keys() == first.keys())
        if not matches:
            raise ValueError(
                f"cannot batch elements of different structure: {outline(first)} and "
                f"{outline(other)}"
            )
    if kind is tuple:
        return _tuple_like(first, [columns(parts) for parts in zip(*elements, strict=True)])
    if kind is dict:
        return {key: columns([element[key] for element in elements]) for key in first}
    return list(elements)


def row_count(arrays: Element, method: str) -> int:
    shapes = [np.shape(array) for array in leaves(arrays)]
    if not shapes or () in shapes or len({shape[0] for shape in shapes}) > 1:
        raise ValueError(
            f"{method} needs arrays with the same number of rows, but their shapes are {shapes}. "
            "A tuple or a dict groups arrays, and a list is one array"
        )
    return int(shapes[0][0])


def rows_of(block: Element) -> Iterator[Element]:
    """The elements of a batch."""
    if isinstance(block, dict):
        return (dict(zip(block, row, strict=True)) for row in rows_of(tuple(block.values())))
    if isinstance(block, tuple):
        rows = zip(*map(rows_of, block), strict=True)
        return map(block._make, rows) if hasattr(block, "_make") else rows
    if is_sparse(block):
        return (block[row : row + 1] for row in range(block.shape[0]))
    return (row for row in block)


def row_spec(batch: TensorSpec) -> TensorSpec:
    return replace(batch, shape=(1, *batch.shape[1:]) if batch.sparse else batch.shape[1:])


def join(parts: list[Any]) -> Any:
    """Batches as one, end to end."""
    if len(parts) == 1:
        return parts[0]
    if is_sparse(parts[0]):
        return sys.modules["scipy.sparse"].vstack(parts, format="csr")
    return np.concatenate(parts)


def stack(parts: list[Any]) -> Any:
    """Leaves of one shape as a batch."""
    first = parts[0]
    if isinstance(first, bytes):
        return np.array(parts, object)
    if is_sparse(first):
        for part in parts:
            if part.shape not in ((1, first.shape[-1]), first.shape[-1:]):
                raise ValueError(
                    f"each sparse element of a batch must be one row of {first.shape[-1]} columns, "
                    f"but one has shape {part.shape}"
                )
        return join([part.reshape(1, -1) for part in parts]).tocsr()
    try:
        return np.array(parts)
    except ValueError:
        shapes = list(dict.fromkeys(np.shape(part) for part in parts))
        raise ValueError(
            f"cannot batch elements of shapes {shapes[0]} and {shapes[-1]}: use padded_batch"
        ) from None


def stack_padded(elements: Sequence[Element], shapes: Any, values: Any) -> Element:
    """A batch whose leaves are padded at their ends to `shapes`, or else to the largest."""
    table = columns(elements)
    if shapes is not None and not isinstance(table, list) and not isinstance(shapes, (tuple, dict)):
        raise ValueError(f"padded_shapes needs one shape for each array of {outline(table)}")
    return each(_pad, table, _spread(shapes, table), _spread(values, table))


def _spread(option: Any, table: Element) -> Element:
    """`option` in the structure of `table`. One value stands for all the leaves below it."""
    if isinstance(table, list):
        return option
    if not isinstance(option, (tuple, dict)):
        return each(lambda _: option, table)
    if isinstance(table, dict) and isinstance(option, dict) and option.keys() == table.keys():
        return {key: _spread(option[key], table[key]) for key in table}
    if isinstance(table, tuple) and isinstance(option, tuple) and len(option) == len(table):
        return tuple(map(_spread, option, table))
    raise ValueError(f"the padding {option!r} does not match elements like {outline(table)}")


def _pad(parts: list[Any], shape: Any, value: Any) -> Any:
    if is_sparse(parts[0]) or not np.ndim(parts[0]):
        return stack(parts)
    wanted = [None] * parts[0].ndim if shape is None else list(np.array(shape, object, ndmin=1))
    for part in parts:
        if np.ndim(part) != len(wanted) or any(
            size not in (None, -1) and found > size
            for size, found in zip(wanted, part.shape, strict=True)
        ):
            raise ValueError(f"cannot pad an element of shape {np.shape(part)} to {tuple(wanted)}")
    largest = np.max([part.shape for part in parts], axis=0)
    sizes = [most if n in (None, -1) else n for n, most in zip(wanted, largest, strict=True)]
    # An empty list has no dtype of its own, though NumPy calls it float64.
    dtype = np.result_type(*({part.dtype for part in parts if part.size} or {parts[0].dtype}))
    batch = np.full((len(parts), *sizes), _filler(value, dtype), dtype)
    for row, part in zip(batch, parts, strict=True):
        row[tuple(map(slice, part.shape))] = part
    return batch


def _filler(value: Any, dtype: np.dtype[Any]) -> Any:
    if value is None:
        return b"" if dtype.kind == "O" else np.zeros((), dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not limits.min <= value <= limits.max or value != int(value):
            raise ValueError(f"the padding value {value!r} does not fit elements of {dtype}")
    return value
