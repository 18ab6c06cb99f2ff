"""Stands in for `cupy.ndarray`: a NumPy array in emulated device memory, kept apart from NumPy."""

import math
import operator
from types import SimpleNamespace

import numpy as np

from cupy import cuda
from emulator.runtime import call

_DLPACK_CUDA = 2


def memory_of(host):
    """The device memory under a NumPy array, or None."""
    while host is not None and not isinstance(host, cuda.Memory):
        host = getattr(host, "base", None)
    return host


def allocate(shape, dtype, order="C"):
    dtype = np.dtype(dtype).newbyteorder("=")
    if dtype.kind not in "biufc":
        raise ValueError(f"Unsupported dtype {dtype}")
    shape = tuple(shape) if np.iterable(shape) else (shape,)
    memory = cuda.Memory(math.prod(shape) * dtype.itemsize)
    return ndarray(np.asarray(memory).view(dtype).reshape(shape, order=order), memory)


def upload(host):
    result = allocate(host.shape, host.dtype, "F" if np.isfortran(host) else "C")
    result._host[...] = host
    return result


def catch_up(stream=None):
    call("emulator_catch_up", stream or cuda.get_current_stream())


def unwrap(value):
    if isinstance(value, ndarray):
        if value.device != cuda.Device():
            raise ValueError("The device where the array resides is not the current device")
        return value._host
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return type(value)(map(unwrap, value)) if type(value) in (list, tuple) else value


def wrap(value):
    if isinstance(value, np.ndarray | np.generic):
        memory = memory_of(value)
        return ndarray(value, memory) if memory else upload(np.asarray(value))
    return type(value)(map(wrap, value)) if type(value) in (list, tuple) else value


def on_device(function):
    """Turns a function of NumPy arrays into one that takes and gives device arrays only."""

    def run(*arguments, **options):
        arguments, hosts = unwrap(arguments), {k: unwrap(v) for k, v in options.items()}
        catch_up()
        with np.errstate(all="ignore"):
            result = function(*arguments, **hosts)
        return wrap(result) if options.get("out") is None else options["out"]

    return run


def _index(key):
    """Indices may be on the host."""
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    return key._host if isinstance(key, ndarray) else key


class Flags:
    """CuPy's flags have no `writeable` and no `aligned`."""

    def __init__(self, flags):
        self.c_contiguous, self.f_contiguous = flags.c_contiguous, flags.f_contiguous

    def __getitem__(self, name):
        return getattr(self, name.lower())


class ndarray:
    __array_priority__ = 100

    def __init__(self, host, memory):
        self._host, self._memory = host, memory

    @property
    def device(self):
        return cuda.Device(self._memory.device_id)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._host.ctypes.data if self.size else 0, mem=self._memory)

    @property
    def flags(self):
        return Flags(self._host.flags)

    @property
    def T(self):
        return ndarray(self._host.T, self._memory)

    @property
    def __cuda_array_interface__(self):
        return {
            "shape": self.shape,
            "typestr": self.dtype.str,
            "strides": None if self.flags.c_contiguous else self.strides,
            "data": (self.data.ptr, False),
            "stream": cuda.get_current_stream().ptr or 1,
            "version": 3,
        }

    def __dlpack_device__(self):
        return _DLPACK_CUDA, self._memory.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """The consumer's stream waits for the current one. The result is no real capsule."""
        current = cuda.get_current_stream()
        if stream != -1 and (stream or 1) != (current.ptr or 1):
            cuda.ExternalStream(stream or 1).wait_for(current)
        return SimpleNamespace(array=self)

    def __array__(self, dtype=None, copy=None):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return on_device(getattr(ufunc, method))(*arguments, **options)

    def __array_function__(self, function, types, arguments, options):
        return on_device(function)(*arguments, **options)

    def get(self, stream=None, order="C"):
        with self.device:
            catch_up(stream)
        return np.array(self._host, order=order)

    def set(self, host):
        if not isinstance(host, np.ndarray):
            raise TypeError("Only numpy.ndarray can be set to cupy.ndarray")
        if host.dtype != self.dtype or host.shape != self.shape:
            raise ValueError("the dtypes or shapes do not match")
        with self.device:
            catch_up()
        self._host[...] = host

    def _view_or_copy(self, function):
        """Views need neither the current device nor its stream."""
        result = function(self._host)
        if memory_of(result):
            return ndarray(result, self._memory)
        return on_device(function)(self)

    def reshape(self, *shape, **options):
        return self._view_or_copy(lambda host: host.reshape(*shape, **options))

    def __getitem__(self, key):
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, ndarray) for part in parts):
            catch_up()
        if not any(part is ... for part in parts):
            parts = (*parts, ...)  # so that one element is a view too
        return self._view_or_copy(lambda host: host[_index(parts)])

    def __setitem__(self, key, value):
        if isinstance(value, np.ndarray | list | tuple) and np.size(value) != 1:
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        on_device(lambda host: host.__setitem__(_index(key), _index(value)))(self)

    def __reduce__(self):
        return upload, (self.get(),)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    __hash__ = None


def _method(name):
    return on_device(lambda host, *arguments, **options: getattr(host, name)(*arguments, **options))


def _download(name):
    return lambda self, *arguments: getattr(self.get(), name)(*arguments)


_PROPERTIES = "shape dtype ndim size strides itemsize nbytes"
_DOWNLOADS = "item tolist tobytes __bool__ __int__ __float__ __format__ __repr__"
_METHODS = """all any argmax argmin argsort astype clip copy cumsum fill flatten max mean min
    nonzero ravel repeat round squeeze std sum swapaxes take transpose var view
    __abs__ __neg__ __invert__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__"""
_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor"

for _name in _PROPERTIES.split():
    setattr(ndarray, _name, property(operator.attrgetter(f"_host.{_name}")))
for _name in _DOWNLOADS.split():
    setattr(ndarray, _name, _download(_name))
for _name in _METHODS.split():
    setattr(ndarray, _name, _method(_name))
for _name in _OPERATORS.split():
    for _side in ("", "r", "i"):
        setattr(ndarray, f"__{_side}{_name}__", _method(f"__{_side}{_name}__"))
