"""Between Python values and the inputs and outputs that are not plain arrays: strings, sequences, optionals, maps."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _interface as c
from ._errors import InvalidArgument
from ._values import Port


def _strings(port: Port, value: object, kept: list[object]) -> tuple[tuple[int, ...], int]:
    array = np.asarray(value, dtype=object)
    if not all(isinstance(text, str | bytes) for text in array.flat):
        raise InvalidArgument(f"input {port.name!r} must hold only strings")
    encoded = [text.encode(errors="surrogateescape") if isinstance(text, str) else bytes(text) for text in array.flat]
    strings = (c.String * len(encoded))(*(c.String(text, len(text)) for text in encoded))
    kept += [encoded, strings]
    return array.shape, ctypes.addressof(strings)


def _tensor(port: Port, value: object, kept: list[object]) -> c.Value:
    if port.code == c.STRING:
        shape, address = _strings(port, value, kept)
    else:
        array = port.accept(value)
        elements = array if port.bits >= 8 else port.pack(array)
        kept.append(elements)
        shape, address = array.shape, elements.ctypes.data
    sizes = (ctypes.c_int64 * len(shape))(*shape)
    kept.append(sizes)
    return c.Value(ctypes.sizeof(c.Value), type=port.code, rank=len(shape), shape=sizes, data=address)


def to_value(port: Port, value: object, kept: list[object]) -> c.Value:
    """`kept` gains what must stay alive while the result is in use."""
    if value is None and port.optional:
        return c.Value(ctypes.sizeof(c.Value), kind=c.ABSENT)
    if port.kind == c.TENSOR:
        return _tensor(port, value, kept)
    if port.map_values:
        if not isinstance(value, Mapping):
            raise InvalidArgument(f"input {port.name!r} is a map, so it takes a dict")
        tensors = [_tensor(port, list(value), kept), _tensor(port.map_values, list(value.values()), kept)]
    elif isinstance(value, list | tuple):
        tensors = [_tensor(port, item, kept) for item in value]
    else:
        raise InvalidArgument(f"input {port.name!r} is a sequence, so it takes a list of arrays")
    items = (c.Value * len(tensors))(*tensors)
    kept.append(items)
    return c.Value(ctypes.sizeof(c.Value), kind=c.SEQUENCE, item_count=len(items), items=ctypes.addressof(items))


def _copy_tensor(value: c.Value, port: Port | None = None) -> np.ndarray:
    shape = tuple(value.shape[: value.rank])
    memory = np.empty(value.bytes, np.uint8)
    ctypes.memmove(memory.ctypes.data, value.data, value.bytes)
    if value.type == c.STRING:
        spans = memory.view(np.uintp).reshape(-1, 2).tolist()
        texts = [ctypes.string_at(start, size).decode(errors="surrogateescape") for start, size in spans]
        return np.array(texts, dtype=object).reshape(shape)
    if port and port.bits < 8:
        return port.unpack(memory, shape)
    return memory.view(port.dtype if port else np.float32).reshape(shape)


def from_value(port: Port, value: c.Value) -> Any:
    """A copy of an output that lies in the session's memory."""
    if value.kind == c.ABSENT:
        return None
    if value.kind == c.TENSOR:
        return _copy_tensor(value, port)
    # A later library may have longer structs; the first says how long.
    stride = c.Value.from_address(value.items).struct_size if value.item_count else 0
    items = [c.Value.from_address(value.items + k * stride) for k in range(value.item_count)]
    if value.kind == c.SEQUENCE:
        return [_copy_tensor(item, port) for item in items]
    keys = _copy_tensor(items[0], port).tolist()
    return [dict(zip(keys, row, strict=True)) for row in _copy_tensor(items[1]).tolist()]
