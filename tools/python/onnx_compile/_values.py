"""Between NumPy arrays and the elements that a compiled model reads and writes."""

import functools
import importlib
from typing import Any, NamedTuple

import numpy as np

from . import _interface as c
from ._errors import Error, InvalidArgument

# By ONNX's number: its name there, the name of the dtype, and the bits of an element.
_TYPES = {
    1: ("float", "float32", 32),
    2: ("uint8", "uint8", 8),
    3: ("int8", "int8", 8),
    4: ("uint16", "uint16", 16),
    5: ("int16", "int16", 16),
    6: ("int32", "int32", 32),
    7: ("int64", "int64", 64),
    8: ("string", "object_", 128),
    9: ("bool", "bool_", 8),
    10: ("float16", "float16", 16),
    11: ("double", "float64", 64),
    12: ("uint32", "uint32", 32),
    13: ("uint64", "uint64", 64),
    16: ("bfloat16", "bfloat16", 16),
    17: ("float8e4m3fn", "float8_e4m3fn", 8),
    18: ("float8e4m3fnuz", "float8_e4m3fnuz", 8),
    19: ("float8e5m2", "float8_e5m2", 8),
    20: ("float8e5m2fnuz", "float8_e5m2fnuz", 8),
    21: ("uint4", "uint4", 4),
    22: ("int4", "int4", 4),
    23: ("float4e2m1", "float4_e2m1fn", 4),
    24: ("float8e8m0", "float8_e8m0fnu", 8),
    25: ("uint2", "uint2", 2),
    26: ("int2", "int2", 2),
    27: ("float6e2m3", "float6_e2m3fn", 8),
    28: ("float6e3m2", "float6_e3m2fn", 8),
}


def _decode(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def _find_dtype(name: str, user: str) -> np.dtype[Any]:
    try:
        module = np if hasattr(np, name) else importlib.import_module("ml_dtypes")
        dtype: np.dtype[Any] = np.dtype(getattr(module, name))
    except (ImportError, AttributeError):
        raise Error(f"{user!r} holds {name}, which NumPy lacks; `pip install -U ml_dtypes` adds it") from None
    return dtype


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From ONNX's number for it, or from anything that NumPy takes for a dtype."""
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    if element_type not in _TYPES:
        raise InvalidArgument(f"ONNX's element type {element_type} is not supported")
    return _find_dtype(_TYPES[element_type][1], "the tensor")


class ElementType(NamedTuple):
    code: int
    onnx_name: str
    bits: int


@functools.cache
def element_type_of(dtype: np.dtype[Any]) -> ElementType:
    for code, (onnx_name, name, bits) in _TYPES.items():
        if name.removesuffix("_") == dtype.name and dtype.isnative:
            return ElementType(code, onnx_name, bits)
    raise InvalidArgument(f"a tensor cannot hold {dtype}")


class Port:
    """An input or an output of a model."""

    def __init__(self, info: c.ValueInfo) -> None:
        self.raw_name: bytes = info.name
        self.name = _decode(info.name)
        if info.kind not in (c.TENSOR, c.SEQUENCE, c.MAPS, c.MAP) or info.type not in _TYPES:
            raise Error(f"{self.name!r} has a type that this version of the package does not know")
        self.code: int = info.type
        self.kind: int = info.kind
        self.optional = bool(info.optional)
        self.plain = self.kind == c.TENSOR and self.code != c.STRING and not self.optional
        self.onnx_name, dtype_name, self.bits = _TYPES[info.type]
        self.dtype = _find_dtype(dtype_name, self.name)
        self.shape: list[int | str] = [
            _decode(info.dimension_names[axis]) if size == c.UNKNOWN else size
            for axis, size in enumerate(info.shape[: info.rank])
        ]
        # The port of a map stands for its keys, and this one for its values.
        self.map_values = Port(c.ValueInfo(name=info.name, type=info.value_type)) if self.kind == c.MAP else None

    @property
    def onnx_type(self) -> str:
        """As onnxruntime spells it."""
        if self.map_values:
            return f"map({self.onnx_name},{self.map_values.onnx_type})"
        if self.kind == c.MAPS:
            return f"seq(map({self.onnx_name},tensor(float)))"
        held = f"tensor({self.onnx_name})" if self.kind == c.TENSOR else f"seq(tensor({self.onnx_name}))"
        return f"optional({held})" if self.optional else held

    def accept(self, value: object) -> np.ndarray:
        """`value` as a dense, aligned array of this port's type; the same memory if it is that already."""
        if type(value) is np.ndarray and value.dtype == self.dtype:
            flags = value.flags
            if flags.c_contiguous and flags.aligned:
                return value
        array = np.asarray(value)
        if hasattr(value, "dtype"):
            fits = array.dtype == self.dtype or (not array.dtype.isnative and array.dtype.newbyteorder() == self.dtype)
        else:
            # Python's numbers have no width, so they take the port's, unless that changes an integer.
            fits = array.dtype.kind in "biuf" and (
                self.dtype.kind not in "biu" or np.array_equal(array.astype(self.dtype), array)
            )
        if not fits:
            raise InvalidArgument(f"input {self.name!r} has type {array.dtype}, expected {self.dtype}")
        return np.require(array, self.dtype, ["C_CONTIGUOUS", "ALIGNED"])

    def pack(self, array: np.ndarray) -> np.ndarray:
        """ml_dtypes gives each element a byte, where the model packs those that are narrower."""
        bits = np.unpackbits(array.reshape(-1, 1).view(np.uint8), axis=1, count=self.bits, bitorder="little")
        return np.packbits(bits, bitorder="little")

    def unpack(self, memory: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        bits = np.unpackbits(memory, count=int(np.prod(shape)) * self.bits, bitorder="little")
        return np.packbits(bits.reshape(-1, self.bits), axis=1, bitorder="little").view(self.dtype).reshape(shape)
