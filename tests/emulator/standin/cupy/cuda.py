"""Stands in for `cupy.cuda`: devices, streams, events and memory, on the emulated runtime."""

import ctypes
import threading
import weakref
from types import SimpleNamespace

from emulator.runtime import CudaError, call

_OUT_OF_MEMORY = 2


def _ask(name, kind, *arguments):
    answer = kind()
    call(name, ctypes.byref(answer), *arguments)
    return answer.value


class OutOfMemoryError(MemoryError):
    pass


runtime = SimpleNamespace(
    CUDARuntimeError=CudaError,
    getDevice=lambda: _ask("cudaGetDevice", ctypes.c_int),
    getDeviceCount=lambda: _ask("cudaGetDeviceCount", ctypes.c_int),
    setDevice=lambda device: call("cudaSetDevice", device),
    deviceSynchronize=lambda: call("cudaDeviceSynchronize"),
)
memory = SimpleNamespace(OutOfMemoryError=OutOfMemoryError)


class _PerThread(threading.local):
    def __init__(self):
        self.devices = []  # those that `with` blocks left behind
        self.streams = {}  # by device, a stack of those that `with` blocks entered


_thread = _PerThread()


class Device:
    def __init__(self, device=None):
        self.id = runtime.getDevice() if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        previous = runtime.getDevice()
        self.use()
        _thread.devices.append(previous)
        return self

    def __exit__(self, *error):
        runtime.setDevice(_thread.devices.pop())

    def use(self):
        runtime.setDevice(self.id)

    def synchronize(self):
        with self:
            runtime.deviceSynchronize()

    @property
    def mem_info(self):
        total = ctypes.c_size_t()
        with self:
            return _ask("cudaMemGetInfo", ctypes.c_size_t, ctypes.byref(total)), total.value


class ExternalStream:
    def __init__(self, ptr):
        self.ptr = ptr

    @property
    def _as_parameter_(self):
        return ctypes.c_void_p(self.ptr)

    def __enter__(self):
        _thread.streams.setdefault(runtime.getDevice(), []).append(self)
        return self

    def __exit__(self, *error):
        _thread.streams[runtime.getDevice()].pop()

    def synchronize(self):
        call("cudaStreamSynchronize", self)

    def wait_for(self, other):
        """Not CuPy's: makes this stream wait for the work that `other` holds now."""
        event = ctypes.c_void_p(_ask("cudaEventCreateWithFlags", ctypes.c_void_p, 0))
        call("cudaEventRecord", event, other)
        call("cudaStreamWaitEvent", self, event, 0)
        call("cudaEventDestroy", event)


class Stream(ExternalStream):
    null = ExternalStream(0)

    def __init__(self, *, non_blocking=False):
        super().__init__(_ask("cudaStreamCreateWithFlags", ctypes.c_void_p, int(non_blocking)))


def get_current_stream(device_id=-1):
    entered = _thread.streams.get(runtime.getDevice() if device_id == -1 else device_id)
    return entered[-1] if entered else Stream.null


class Memory:
    """Bytes that start as NaN. As in CuPy's pool, they go back to the stream that took them."""

    def __init__(self, size):
        self.device_id = runtime.getDevice()
        try:
            self.ptr = _ask("emulator_pool_take", ctypes.c_void_p, ctypes.c_size_t(size))
        except CudaError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes") from None
        place = ctypes.c_void_p(self.ptr), self.device_id, get_current_stream()
        weakref.finalize(self, call, "emulator_pool_give_back", *place).atexit = False
        self.__array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (self.ptr, False),
            "version": 3,
        }
