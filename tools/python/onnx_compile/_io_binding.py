"""Runs whose inputs and outputs stay where the caller has them, on the host or on a device."""

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _interface as c
from ._bundles import from_value, to_value
from ._errors import InvalidArgument
from ._ort_value import OrtValue, held_by
from ._runner import Runner, make_values
from ._tensors import (
    HOST,
    Device,
    DeviceTensor,
    Tensor,
    address_of,
    allocate,
    copied,
    copy_into,
    device_named,
    device_of,
    moved,
    tensor_at,
)
from ._values import Port, dtype_of

if TYPE_CHECKING:
    from ._session import InferenceSession

# What the C interface asks of a pointer on a device.
_DEVICE_ALIGNMENT = 16


def _is_dense(port: Port) -> bool:
    """Whether a tensor's memory is just what the model reads or writes."""
    return port.plain and port.bits >= 8


def _is_usable(tensor: Tensor, device: Device) -> bool:
    """Whether a model on `device` can use it where it lies."""
    if isinstance(tensor, np.ndarray):
        return tensor.flags.aligned
    return tensor.device == device and tensor.address % _DEVICE_ALIGNMENT == 0


def _check_type(role: str, port: Port, tensor: Tensor) -> None:
    if port.kind != c.TENSOR or tensor.dtype != port.dtype:
        raise InvalidArgument(f"{role} {port.name!r} is a {port.onnx_type}, and is bound to a tensor of {tensor.dtype}")


def _check_shape(port: Port, target: Tensor, shape: tuple[int, ...]) -> None:
    if target.shape != shape:
        raise InvalidArgument(f"output {port.name!r} has the shape {list(shape)}, and is bound to {list(target.shape)}")


class _BoundRun:
    """The arguments of the C interface for one run.

    A tensor that the model cannot use where it lies goes by way of a copy: one that is on another device or is not
    aligned, an output that is bound to an input's memory, and one whose shape only the run can tell.
    """

    def __init__(
        self, device: Device, inputs: list[tuple[Port, Any]], targets: list[tuple[Port, Tensor | Device]]
    ) -> None:
        self.can_repeat = True
        """Whether the same arguments serve again, since nothing is copied or allocated."""
        self._device, self._targets = device, targets
        self._kept: list[object] = []
        self._spans: list[tuple[int, int]] = []
        self.inputs = (c.Value * len(inputs))(*[self._input(port, value) for port, value in inputs])
        self._starts, self._ends = np.array(self._spans, np.uint64).reshape(-1, 2).T
        self.outputs = make_values(len(targets))
        for value, (port, _) in zip(self.outputs, targets, strict=True):
            value.name = port.raw_name

    def _input(self, port: Port, given: Any) -> c.Value:
        if not _is_dense(port):
            self.can_repeat = False
            return to_value(port, moved(given, HOST), self._kept)
        tensor = given
        if not _is_usable(given, self._device):
            tensor, self.can_repeat = copied(given, self._device if device_of(given) == self._device else HOST), False
        shape, address = (ctypes.c_int64 * len(tensor.shape))(*tensor.shape), address_of(tensor)
        self._kept += [tensor, shape]
        self._spans.append((address, address + tensor.nbytes))
        kind = c.DEVICE_TENSOR if isinstance(tensor, DeviceTensor) else c.TENSOR
        return c.Value(ctypes.sizeof(c.Value), None, kind, port.code, len(shape), shape, address)

    def _overlaps_an_input(self, tensor: Tensor) -> bool:
        start = address_of(tensor)
        return bool(((self._starts < start + tensor.nbytes) & (self._ends > start)).any())

    def _place(self, runner: Runner, port: Port, target: Tensor | Device, value: c.Value) -> Tensor | None:
        """Where the model writes an output. None for the session's memory."""
        if not _is_dense(port) or value.bytes in (c.UNKNOWN, 0):
            return None
        shape = tuple(value.shape[: value.rank])
        if not isinstance(target, Device):
            _check_shape(port, target, shape)
            if _is_usable(target, self._device) and not self._overlaps_an_input(target):
                return target
            target = device_of(target)
        if target == self._device != HOST:
            return allocate(target, shape, port.dtype)
        return runner.output_array(port, shape, value.bytes)

    def run(self, runner: Runner) -> list[Any]:
        runner.call_with_values(runner.api.infer_outputs, self.inputs, self.outputs)
        places = []
        for (port, target), value in zip(self._targets, self.outputs, strict=True):
            places.append(place := self._place(runner, port, target, value))
            self.can_repeat &= place is target
            if place is not None:
                value.kind = c.DEVICE_TENSOR if isinstance(place, DeviceTensor) else c.TENSOR
                value.buffer, value.capacity = address_of(place), place.nbytes
        runner.call_with_values(runner.api.run, self.inputs, self.outputs)
        results = []
        for (port, target), value, place in zip(self._targets, self.outputs, places, strict=True):
            result = from_value(port, value) if place is None else place
            if isinstance(target, Device):
                result = moved(result, target) if _is_dense(port) else result
            elif result is not None and result is not target:
                _check_shape(port, target, result.shape)
                copy_into(target, result)
                result = target
            results.append(result)
        return results


class IOBinding:
    """Inputs and outputs for `run_with_iobinding`, as onnxruntime has them. It serves one thread at a time."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        # The caller's memory for each output, or the device on which each run is to allocate it.
        self._targets: dict[str, Tensor | Device] = {}
        self._results: dict[str, Any] = {}
        self._repeatable: _BoundRun | None = None
        self._repeatable_on: object = None

    def bind_cpu_input(self, name: str, arr_on_cpu: object) -> None:
        port, value = self._session._input_port(name), held_by(arr_on_cpu)
        if isinstance(value, DeviceTensor):
            _check_type("input", port, value)
        elif port.plain:
            value = port.accept(value)
        self._inputs[name], self._repeatable = value, None

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        """The memory must stay valid while it is bound."""
        tensor = tensor_at(device_named(device_type, device_id), buffer_ptr, shape, dtype_of(element_type))
        _check_type("input", self._session._input_port(name), tensor)
        self._inputs[name], self._repeatable = tensor, None

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each run allocates the output on that device."""
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            self._bind_target(name, device)
        elif element_type is None or shape is None:
            raise InvalidArgument("buffer_ptr needs element_type and shape")
        else:
            self._bind_target(name, tensor_at(device, buffer_ptr, shape, dtype_of(element_type)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_target(name, ortvalue._tensor)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return [OrtValue(value, self._session._output_port(name).onnx_type) for name, value in self._results.items()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [copied(value, HOST) if isinstance(value, Tensor) else value for value in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs, self._repeatable = {}, None

    def clear_binding_outputs(self) -> None:
        self._targets, self._results, self._repeatable = {}, {}, None

    def synchronize_inputs(self) -> None:
        """There is nothing to wait for: a run is ordered after its stream's earlier work, and returns when done."""

    synchronize_outputs = synchronize_inputs

    def _bind_target(self, name: str, target: Tensor | Device) -> None:
        port = self._session._output_port(name)
        if isinstance(target, np.ndarray) and not target.flags.writeable:
            raise InvalidArgument(f"output {name!r} cannot be bound to a read-only array")
        if not isinstance(target, Device):
            _check_type("output", port, target)
        self._targets[name], self._repeatable = target, None
        self._results[name] = None if isinstance(target, Device) else target

    def _run(self, runner: Runner) -> None:
        session = self._session
        if self._repeatable and self._repeatable_on is session._model:
            session._number_the_run(runner)
            runner.call_with_values(runner.api.run, self._repeatable.inputs, self._repeatable.outputs)
        elif not self._targets:
            raise InvalidArgument("no output is bound")
        elif self._is_an_ordinary_run():
            wanted = tuple(map(session._output_index.__getitem__, self._targets))
            self._results = dict(zip(self._targets, session._run(runner, self._inputs, wanted), strict=True))
        else:
            self._run_in_place(runner)

    def _is_an_ordinary_run(self) -> bool:
        """From arrays to new arrays, which the library's own code for Python does quickest."""
        for target in self._targets.values():
            if target is not HOST:
                return False
        return DeviceTensor not in map(type, self._inputs.values())

    def _run_in_place(self, runner: Runner) -> None:
        session = self._session
        session._check_names(self._inputs)
        session._number_the_run(runner)
        run = _BoundRun(
            session._device,
            [(port, self._inputs.get(port.name)) for port in session._inputs],
            [(session._output_port(name), target) for name, target in self._targets.items()],
        )
        self._results = dict(zip(self._targets, run.run(runner), strict=True))
        # The shapes of outputs may also follow those of the state.
        self._repeatable = run if run.can_repeat and not session._states else None
        self._repeatable_on = session._model  # set_providers replaces it.
