"""Memory on a CUDA device, through the driver. It is in the primary context, which compiled models and PyTorch use."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_void_p

from ._errors import Error, InvalidArgument
from ._library import on_collection

_OUT_OF_MEMORY = 2


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def has_driver() -> bool:
    """Does not start the driver, which would keep it from a child that is forked later."""
    return _driver() is not None


def _call(name: str, *arguments: object) -> None:
    if not (driver := _driver()):
        raise Error("cannot load NVIDIA's driver, libcuda.so.1")
    if status := getattr(driver, name)(*arguments):
        text = ctypes.c_char_p()
        driver.cuGetErrorString(status, byref(text))
        kind = MemoryError if status == _OUT_OF_MEMORY else Error
        raise kind(f"{name} failed: {text.value.decode() if text.value else status}")


def check_device(device_id: int) -> None:
    count = c_int()
    _call("cuInit", 0)
    _call("cuDeviceGetCount", byref(count))
    if not 0 <= device_id < count.value:
        raise InvalidArgument(f"there is no CUDA device {device_id}; this machine has {count.value}")


@functools.cache
def _context(device_id: int) -> c_void_p:
    check_device(device_id)
    device, context = c_int(), c_void_p()
    _call("cuDeviceGet", byref(device), device_id)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


@contextlib.contextmanager
def _current(device_id: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _context(device_id))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


@functools.cache
def _stream(device_id: int) -> c_void_p:
    """Like a session's, it waits for the default stream."""
    stream = c_void_p()
    with _current(device_id):
        _call("cuStreamCreate", byref(stream), 0)
    return stream


def _free(device_id: int, address: c_void_p) -> None:
    with _current(device_id):
        _call("cuMemFree_v2", address)


class Allocation:
    """Is freed on collection."""

    def __init__(self, device_id: int, size: int) -> None:
        address = c_void_p()
        with _current(device_id):
            _call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
        self.address = address.value or 0
        on_collection(self, functools.partial(_free, device_id, address))


def copy(direction: str, device_id: int, target: int, source: int, size: int) -> None:
    """`direction` is "HtoD", "DtoH" or "DtoD". Returns when the copy is done."""
    if size:
        stream = _stream(device_id)
        with _current(device_id):
            _call(f"cuMemcpy{direction}Async_v2", c_void_p(target), c_void_p(source), c_size_t(size), stream)
            _call("cuStreamSynchronize", stream)
