"""Sharing tensors with other libraries through DLPack. The structs and numbers are those of dlpack.h."""

import ctypes
from ctypes import POINTER, Structure, c_char_p, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p, py_object
from typing import Any

import numpy as np

from ._errors import InvalidArgument
from ._library import on_collection
from ._tensors import HOST, Device, Tensor, address_of, array_at, device_of, tensor_at
from ._values import dtype_of, element_type_of

_CPU, _CUDA, _CUDA_PINNED = 1, 2, 3
# The array API's number for CUDA's legacy default stream, which sessions wait for.
_DEFAULT_STREAM = 1
_UNUSED, _USED = b"dltensor", b"used_dltensor"
# By ONNX's number: DLPack's code, and the bits.
_TYPES = {
    **{3: (0, 8), 5: (0, 16), 6: (0, 32), 7: (0, 64), 2: (1, 8), 4: (1, 16), 12: (1, 32), 13: (1, 64), 9: (6, 8)},
    **{10: (2, 16), 1: (2, 32), 11: (2, 64), 16: (4, 16), 17: (10, 8), 18: (11, 8), 19: (12, 8), 20: (13, 8)},
}
_ONNX_TYPES = {pair: code for code, pair in _TYPES.items()}


class _ManagedTensor(Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("manager_ctx", c_void_p),
        ("deleter", ctypes.PYFUNCTYPE(None, c_void_p)),
    )


def _capsule_function(name: str, result: type[Any]) -> Any:
    return ctypes.PYFUNCTYPE(result, py_object, c_char_p)((f"PyCapsule_{name}", ctypes.pythonapi))


def _contents(capsule: object) -> _ManagedTensor:
    if not _capsule_function("IsValid", ctypes.c_int)(capsule, _UNUSED):
        raise InvalidArgument(f"a {type(capsule).__name__} neither has __dlpack__ nor is an unused DLPack capsule")
    return _ManagedTensor.from_address(_capsule_function("GetPointer", c_void_p)(capsule, _UNUSED))


def _is_dense(shape: list[int], strides: list[int]) -> bool:
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if size != 1 and stride != expected:
            return 0 in shape
        expected *= size
    return True


class _Loan:
    """Takes the tensor out of a capsule, and gives it back to its library on collection."""

    def __init__(self, capsule: object) -> None:
        managed = _contents(capsule)
        _capsule_function("SetName", ctypes.c_int)(capsule, _USED)
        if managed.deleter:
            on_collection(self, lambda: managed.deleter(ctypes.addressof(managed)))


def from_dlpack(source: Any) -> Tensor:
    capsule = source
    if hasattr(source, "__dlpack__"):
        on_cuda = source.__dlpack_device__()[0] == _CUDA
        capsule = source.__dlpack__(stream=_DEFAULT_STREAM) if on_cuda else source.__dlpack__()
    managed = _contents(capsule)
    shape = managed.shape[: managed.ndim]
    if managed.device_type not in (_CPU, _CUDA, _CUDA_PINNED):
        raise InvalidArgument(f"DLPack's device type {managed.device_type} is neither the CPU nor CUDA")
    if managed.lanes != 1 or (managed.code, managed.bits) not in _ONNX_TYPES:
        raise InvalidArgument(f"DLPack's type {managed.code} of {managed.lanes} x {managed.bits} bits is not supported")
    if managed.strides and not _is_dense(shape, managed.strides[: managed.ndim]):
        raise InvalidArgument("the tensor is not contiguous")
    device = Device("cuda", managed.device_id) if managed.device_type == _CUDA else HOST
    dtype = dtype_of(_ONNX_TYPES[managed.code, managed.bits])
    return tensor_at(device, (managed.data or 0) + managed.byte_offset, shape, dtype, _Loan(capsule))


def dlpack_device(device: Device) -> tuple[int, int]:
    return _CPU if device == HOST else _CUDA, device.id


def to_dlpack(tensor: Tensor) -> object:
    """NumPy makes the capsule, for unsigned integers at that address, and then the type and the device are corrected.

    A deleter must be native code, since it may be called while an exception is set, or after Python has ended.
    """
    element_type = element_type_of(tensor.dtype)
    if element_type.code not in _TYPES:
        raise BufferError(f"a tensor of {element_type.onnx_name} cannot go through DLPack")
    unsigned = np.dtype(f"u{tensor.dtype.itemsize}")
    capsule = array_at(address_of(tensor), tensor.shape, unsigned, owner=tensor).__dlpack__()
    managed = _contents(capsule)
    managed.data = address_of(tensor)
    managed.code = _TYPES[element_type.code][0]
    managed.device_type, managed.device_id = dlpack_device(device_of(tensor))
    return capsule
