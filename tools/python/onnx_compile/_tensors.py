"""Dense tensors, wherever they are: on the host a C-contiguous array, and on a device a DeviceTensor."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _cuda
from ._errors import InvalidArgument
from ._values import element_type_of


class Device(NamedTuple):
    kind: str
    id: int


HOST = Device("cpu", 0)


def device_named(kind: str, device_id: int) -> Device:
    if kind.lower() not in ("cpu", "cuda"):
        raise InvalidArgument(f"tensors cannot be on the device {kind!r}; use 'cpu' or 'cuda'")
    return HOST if kind.lower() == "cpu" else Device("cuda", operator.index(device_id))


@dataclass(frozen=True, eq=False)
class DeviceTensor:
    device: Device
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: object
    """Keeps the memory."""

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


Tensor = np.ndarray | DeviceTensor


def device_of(value: object) -> Device:
    return value.device if isinstance(value, DeviceTensor) else HOST


def address_of(tensor: Tensor) -> int:
    return tensor.address if isinstance(tensor, DeviceTensor) else tensor.ctypes.data


class _Memory:
    def __init__(self, address: int, size: int, owner: object) -> None:
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}
        self._owner = owner


def array_at(address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object) -> np.ndarray:
    """Reads nothing, and keeps `owner` alive."""
    size = math.prod(shape) * dtype.itemsize
    return np.asarray(_Memory(address, size, owner)).view(dtype).reshape(shape) if size else np.empty(shape, dtype)


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(map(operator.index, shape))
    if min(sizes, default=0) < 0:
        raise InvalidArgument(f"a tensor cannot have the shape {list(sizes)}")
    return sizes


def _check_layout(dtype: np.dtype[Any]) -> None:
    if dtype.hasobject or element_type_of(dtype).bits < 8:
        raise InvalidArgument(f"a tensor of {element_type_of(dtype).onnx_name} can only be an array on the CPU")


def tensor_at(device: Device, address: int, shape: Sequence[int], dtype: np.dtype[Any], owner: object = None) -> Tensor:
    sizes = _checked_shape(shape)
    _check_layout(dtype)
    if operator.index(address) <= 0 and all(sizes):
        raise InvalidArgument(f"a tensor cannot be at the address {address}")
    if device == HOST:
        return array_at(address, sizes, dtype, owner)
    return DeviceTensor(device, address, sizes, dtype, owner)


def allocate(device: Device, shape: Sequence[int], dtype: np.dtype[Any]) -> Tensor:
    sizes = _checked_shape(shape)
    if device == HOST:
        return np.empty(sizes, dtype)
    _check_layout(dtype)
    memory = _cuda.Allocation(device.id, math.prod(sizes) * dtype.itemsize)
    return DeviceTensor(device, memory.address, sizes, dtype, memory)


def copy_into(target: Tensor, source: Tensor) -> None:
    """They have the same type and number of elements."""
    if isinstance(target, DeviceTensor):
        source = source if device_of(source) == target.device else moved(source, HOST)
        direction = "HtoD" if isinstance(source, np.ndarray) else "DtoD"
        _cuda.copy(direction, target.device.id, target.address, address_of(source), target.nbytes)
    elif not target.flags.writeable:
        raise InvalidArgument("the array is read-only")
    elif isinstance(source, DeviceTensor):
        _cuda.copy("DtoH", source.device.id, address_of(target), source.address, source.nbytes)
    else:
        target[...] = source.reshape(target.shape)


def copied(tensor: Tensor, device: Device) -> Tensor:
    copy = allocate(device, tensor.shape, tensor.dtype)
    copy_into(copy, tensor)
    return copy


def moved(value: Any, device: Device) -> Any:
    """The same object if it is there already."""
    return value if device_of(value) == device else copied(value, device)
