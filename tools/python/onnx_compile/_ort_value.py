from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _dlpack
from ._errors import InvalidArgument
from ._tensors import HOST, Tensor, address_of, allocate, copied, copy_into, device_named, device_of, moved
from ._values import dtype_of, element_type_of


def _dense(array: object) -> np.ndarray:
    if not isinstance(array, np.ndarray):
        raise InvalidArgument(f"expected a NumPy array, not {type(array).__name__}")
    element_type_of(array.dtype)
    return np.require(array, requirements=["C_CONTIGUOUS", "ALIGNED", "ENSUREARRAY"])


class OrtValue:
    """A tensor on the CPU or on a CUDA device, or any other output of a run, as onnxruntime has it."""

    def __init__(self, held: Any, onnx_type: str | None = None) -> None:
        self._held, self._onnx_type = held, onnx_type

    @classmethod
    def ortvalue_from_numpy(cls, array: np.ndarray, /, device_type: str = "cpu", device_id: int = 0) -> "OrtValue":
        """On the CPU it shares the memory of a contiguous array."""
        return cls(moved(_dense(array), device_named(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, array: np.ndarray, /, onnx_element_type: int) -> "OrtValue":
        """Takes the bits of `array` for another type of the same size."""
        array, dtype = _dense(array), dtype_of(onnx_element_type)
        if element_type_of(dtype).bits != element_type_of(array.dtype).bits:
            raise InvalidArgument(f"an array of {array.dtype} cannot stand for {dtype}, whose size differs")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        dtype = dtype_of(element_type)
        element_type_of(dtype)
        return cls(allocate(device_named(device_type, device_id), shape, dtype))

    @classmethod
    def from_dlpack(cls, source: object, /) -> "OrtValue":
        """Shares the memory of a contiguous tensor of another library, or of a capsule."""
        return cls(_dlpack.from_dlpack(source))

    def has_value(self) -> bool:
        return self._held is not None

    def is_tensor(self) -> bool:
        return isinstance(self._held, Tensor)

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._held, list) and self.data_type().startswith(("seq(tensor", "optional(seq"))

    def data_type(self) -> str:
        if self._onnx_type and not self.is_tensor():
            return self._onnx_type
        return f"tensor({element_type_of(self._tensor.dtype).onnx_name})"

    def element_type(self) -> int:
        return element_type_of(self._tensor.dtype).code

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def device_name(self) -> str:
        return device_of(self._held).kind

    def data_ptr(self) -> int:
        return address_of(self._tensor)

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def numpy(self) -> np.ndarray:
        """The same memory on the CPU, and a copy from a device."""
        array: np.ndarray = moved(self._tensor, HOST)
        return array

    def update_inplace(self, data: "np.ndarray | OrtValue") -> None:
        target, source = self._tensor, data._tensor if isinstance(data, OrtValue) else _dense(data)
        if (source.dtype, source.nbytes) != (target.dtype, target.nbytes):
            raise InvalidArgument(f"{source.dtype} {source.shape} does not fit {target.dtype} {target.shape}")
        copy_into(target, source)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        """No stream needs to wait, since runs and copies return only when the device is done."""
        tensor = self._tensor
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"the tensor is not on the device {dl_device}")
        if copy:
            tensor = copied(tensor, device_of(tensor))
        if isinstance(tensor, np.ndarray) and tensor.dtype.isbuiltin == 1:
            return tensor.__dlpack__(max_version=max_version) if max_version else tensor.__dlpack__()
        return _dlpack.to_dlpack(tensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.dlpack_device(device_of(self._tensor))

    @property
    def _tensor(self) -> Tensor:
        if not isinstance(self._held, Tensor):
            raise InvalidArgument("the OrtValue holds no tensor")
        return self._held


def held_by(value: object) -> Any:
    return value._held if isinstance(value, OrtValue) else value
