"""One session of the C interface, with the arguments of its last run kept ready for the next."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from . import _interface as c
from ._bundles import from_value, to_value
from ._library import Model, on_collection
from ._native import Binding, can_bind
from ._values import Port

_ALIGNMENT = 64
# A caller's loop still holds the last run's outputs while the next one is under way.
_BLOCKS_PER_OUTPUT = 2
# A caller who keeps asking for other outputs must not fill the memory.
_MOST_BINDINGS = 16

_SetStream = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.POINTER(c.Failure))

# Distinct indices of outputs, or None for all.
Wanted = tuple[int, ...] | None


class _Block:
    """Memory for an output. It serves again once no array refers to it, as fresh pages cost more than most kernels."""

    __slots__ = ("_idle_references", "address", "capacity", "memory", "offset")

    def __init__(self, size: int) -> None:
        # The slack lets an output that grows a little with each run, such as a key-value cache, stay in its block.
        self.capacity = size + size // 8
        self.memory = np.empty(self.capacity + _ALIGNMENT, np.uint8)
        self.offset = -self.memory.ctypes.data % _ALIGNMENT
        self.address = self.memory.ctypes.data + self.offset
        self._idle_references = sys.getrefcount(self.memory)

    def can_hold(self, size: int) -> bool:
        return size <= self.capacity <= 2 * size and sys.getrefcount(self.memory) == self._idle_references


def _take_block(blocks: list[_Block], size: int) -> _Block:
    for block in blocks:
        if block.can_hold(size):
            return block
    blocks[:] = [_Block(size), *blocks[: _BLOCKS_PER_OUTPUT - 1]]
    return blocks[0]


def _pooled_array(blocks: list[_Block], dtype: np.dtype[Any], shape: tuple[int, ...], size: int) -> np.ndarray:
    block = _take_block(blocks, size)
    return np.ndarray(shape, dtype, block.memory, block.offset)


def make_values(count: int) -> "ctypes.Array[c.Value]":
    return (c.Value * count)(*[c.Value(ctypes.sizeof(c.Value))] * count)


class Runner:
    """Serves one thread at a time."""

    def __init__(self, model: Model, inputs: list[Port], outputs: list[Port], states: list[Port], threads: int) -> None:
        self._failure = c.Failure()
        self._handle = handle = ctypes.c_void_p()
        options = c.SessionOptions(ctypes.sizeof(c.SessionOptions), threads)
        self._failure.check(model.api.create_session(model.handle, options, handle, self._failure))
        on_collection(self, lambda: model.api.free_session(handle))
        self.threads: int = model.api.get_threads(handle)
        self.api, self._states = model.api, states
        self._run, self._infer_outputs = model.api.run, model.api.infer_outputs

        self._input_array = make_values(len(inputs))
        self._inputs = list(zip(inputs, self._input_array, strict=True))
        for port, value in self._inputs:
            value.type = port.code
        self._output_ports = outputs
        self._blocks: list[list[_Block]] = [[] for _ in outputs]
        self._prepared_for: object = None
        self._native_entry = model.native_entry if can_bind(inputs, outputs) else None
        self._bindings: dict[Wanted, Binding] = {}

    def _bind(self, entry: Callable[..., Any], wanted: Wanted) -> Binding:
        if len(self._bindings) >= _MOST_BINDINGS:
            self._bindings.clear()
        ports = self._output_ports
        outputs = [
            (ports[index], functools.partial(_pooled_array, self._blocks[index], ports[index].dtype))
            for index in (range(len(ports)) if wanted is None else wanted)
        ]
        inputs = [port for port, _ in self._inputs]
        self._bindings[wanted] = Binding(entry, self.api, self._handle, self._failure, inputs, outputs, wanted is None)
        return self._bindings[wanted]

    def run_natively(self, feeds: object, wanted: Wanted) -> list[Any] | None:
        """None, with nothing done, unless the library has code for Python that takes `feeds` as they are."""
        if self._native_entry is None:
            return None
        binding = self._bindings.get(wanted) or self._bind(self._native_entry, wanted)
        results = binding.run(feeds)
        if isinstance(results, int):
            raise self._failure.exception(results)
        return results

    def call(self, function: Callable[..., int], *arguments: object) -> None:
        """Calls a function of `api` that takes the session first and the error last."""
        self._failure.check(function(self._handle, *arguments, self._failure))

    def call_with_values(
        self, function: Callable[..., int], inputs: "ctypes.Array[c.Value]", outputs: "ctypes.Array[c.Value]"
    ) -> None:
        self._failure.check(function(self._handle, inputs, len(inputs), outputs, len(outputs), self._failure))

    def output_array(self, port: Port, shape: tuple[int, ...], size: int) -> np.ndarray:
        return _pooled_array(self._blocks[self._output_ports.index(port)], port.dtype, shape, size)

    def _prepare(self, shapes: list[tuple[int, ...]], wanted: Wanted) -> None:
        self._prepared_for = None
        for (port, value), shape in zip(self._inputs, shapes, strict=True):
            if port.plain:
                value.rank, value.shape = len(shape), (ctypes.c_int64 * len(shape))(*shape)
        indices = range(len(self._output_ports)) if wanted is None else wanted
        self._output_array = make_values(len(indices))
        if wanted is not None:
            for value, index in zip(self._output_array, wanted, strict=True):
                value.name = self._output_ports[index].raw_name
        self.call_with_values(self._infer_outputs, self._input_array, self._output_array)
        self._outputs = [
            (self._output_ports[index], self._blocks[index], value, value.bytes, tuple(value.shape[: value.rank]))
            for value, index in zip(self._output_array, indices, strict=True)
        ]
        self._prepared_for = (shapes, wanted)

    def run(self, arrays: list[Any], wanted: Wanted) -> list[Any]:
        """Plain ports have accepted their `arrays`."""
        if self._native_entry is not None:
            feeds = {
                port.name: array if port.plain else np.asarray(array, dtype=object, order="C")
                for (port, _), array in zip(self._inputs, arrays, strict=True)
            }
            if (results := self.run_natively(feeds, wanted)) is not None:
                return results
        return self._run_in_python(arrays, wanted)

    def _run_in_python(self, arrays: list[Any], wanted: Wanted) -> list[Any]:
        kept: list[object] = []
        shapes = []
        for index, ((port, value), array) in enumerate(zip(self._inputs, arrays, strict=True)):
            if port.plain:
                elements = array if port.bits >= 8 else port.pack(array)
                kept.append(elements)
                value.data = elements.ctypes.data
            else:
                self._input_array[index] = to_value(port, array, kept)
                self._prepared_for = None
            shapes.append(array.shape if port.plain else ())
        # The shapes of outputs may also follow those of the state.
        if self._states or (shapes, wanted) != self._prepared_for:
            self._prepare(shapes, wanted)

        results: list[Any] = []
        left_in_session = []
        for port, blocks, value, size, shape in self._outputs:
            if size in (c.UNKNOWN, 0) or port.bits < 8:
                left_in_session.append((len(results), port, value))
                results.append(np.empty(0))
                continue
            block = _take_block(blocks, size)
            value.buffer, value.capacity = block.address, size
            results.append(np.ndarray(shape, port.dtype, block.memory, block.offset))
        self.call_with_values(self._run, self._input_array, self._output_array)
        for position, port, value in left_in_session:
            results[position] = from_value(port, value)
        return results

    def run_with(self, function: Callable[..., int]) -> None:
        """Later runs call `function` in the place of `api.run`."""
        self._run, self._native_entry = function, None

    def sequence_length(self, sequence: int) -> int:
        return int(self.api.get_sequence_length(self._handle, sequence))

    def set_stream(self, stream: int) -> None:
        self.call(ctypes.cast(self.api.set_stream, _SetStream), stream)

    def set_seed(self, seed: int, next_run: int) -> None:
        self._failure.check(self.api.set_seed(self._handle, seed, next_run, self._failure))

    def reset_state(self) -> None:
        self._failure.check(self.api.reset_state(self._handle, self._failure))

    def rewind_state(self, length: int) -> None:
        self._failure.check(self.api.rewind_state(self._handle, length, self._failure))

    def state_length(self) -> int:
        return int(self.api.get_state_length(self._handle))

    def get_state(self) -> dict[str, np.ndarray]:
        values = make_values(len(self._states))
        self._failure.check(self.api.get_state(self._handle, values, len(values), self._failure))
        return {port.name: from_value(port, value) for port, value in zip(self._states, values, strict=True)}

    def set_state(self, arrays: list[tuple[Port, np.ndarray]]) -> None:
        values = make_values(len(arrays))
        for value, (port, array) in zip(values, arrays, strict=True):
            value.name, value.type, value.data = port.raw_name, port.code, array.ctypes.data
            value.rank, value.shape = array.ndim, (ctypes.c_int64 * array.ndim)(*array.shape)
        self._failure.check(self.api.set_state(self._handle, values, len(values), self._failure))
