"""The standard `onnx.backend` interface. Needs the onnx package and the onnx-compile program.

outputs = onnx_compile.backend.prepare(onnx.load("model.onnx")).run([ids, mask])
"""

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ._compile import compile
from ._errors import InvalidArgument
from ._session import InferenceSession


def _describe(name: str, value: Any) -> onnx.ValueInfoProto:
    array = np.asarray(value)
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


class BackendRep(base.BackendRep):
    """A compiled model."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._input_names = [value.name for value in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [value.name for value in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` are a list in the model's order, a dictionary, or one array. Outputs go by position and by name."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(values) != len(self._input_names):
                raise InvalidArgument(f"the model's inputs are {self._input_names}, but {len(values)} were given")
            inputs = dict(zip(self._input_names, values, strict=True))
        return self._outputs(*self.session.run(None, inputs))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Only `prepare` finds out whether each operator is supported, and says which are not."""
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto | str | os.PathLike[str],
        device: str = "CPU",
        *,
        flags: Sequence[str] = (),
        threads: int | None = None,
        **kwargs: Any,
    ) -> BackendRep:
        """Compiles a model or a file, with `flags` as on the command line."""
        if not cls.supports_device(device):
            raise InvalidArgument(f"the device {device!r} is not supported; use 'CPU'")
        with tempfile.TemporaryDirectory() as folder:
            library = compile(model, Path(folder, "model.so"), flags=flags)
            return BackendRep(InferenceSession(library, threads=threads))

    @classmethod
    def run_model(cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """`opset_version` is the version of the node's domain; by default the newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = onnx.helper.make_graph([node], "node", [_describe(*item) for item in inputs.items()], outputs)
        known = onnx.defs.has(node.op_type, node.domain)
        newest = onnx.defs.get_schema(node.op_type, node.domain).since_version if known else 1
        opset = onnx.helper.make_opsetid(
            node.domain, kwargs.pop("opset_version", newest if node.domain else onnx.defs.onnx_opset_version())
        )
        return cls.run_model(onnx.helper.make_model(graph, opset_imports=[opset]), inputs, device, **kwargs)


# onnx.backend.test takes the module itself for the back end.
is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
