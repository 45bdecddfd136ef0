"""How gpu.py drives each engine: one run with its tensors on the device, or greedy generation."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import transformers

import onnx_compile
from export_suite import Tensors
from onnx_compile import _interface as c
from onnx_compile._library import Model

import race  # isort: skip  # noqa: F401  (It turns ONNX Runtime's telemetry off.)
import onnxruntime  # isort: skip

Run = Callable[[], object]
Arrays = dict[str, np.ndarray]
# From the new tokens and the number of earlier ones to the logits of the next. With no earlier ones it starts anew.
Step = Callable[[np.ndarray, int], Any]


class InPlaceRun:
    """A session that reads and writes PyTorch's tensors where they are, through the C interface."""

    def __init__(self, library: Path, inputs: Tensors, outputs: list[torch.Tensor]) -> None:
        self.model, self.session, self.failure = Model(str(library)), ctypes.c_void_p(), c.Failure()
        self.failure.check(self.model.api.create_session(self.model.handle, None, self.session, self.failure))
        self.tensors = inputs, outputs
        self.inputs = (c.Value * len(inputs))(*(self.describe(value, name) for name, value in inputs.items()))
        self.outputs = (c.Value * len(outputs))(*map(self.describe, outputs))

    @staticmethod
    def describe(tensor: torch.Tensor, input_name: str | None = None) -> c.Value:
        value = c.Value(ctypes.sizeof(c.Value), kind=c.DEVICE_TENSOR if tensor.is_cuda else c.TENSOR)
        if input_name is None:
            value.buffer, value.capacity = tensor.data_ptr(), tensor.nbytes
        else:
            value.name, value.type = input_name.encode(), {torch.float32: 1, torch.int64: 7}[tensor.dtype]
            value.rank, value.shape = tensor.ndim, (ctypes.c_int64 * tensor.ndim)(*tensor.shape)
            value.data = tensor.data_ptr()
        return value

    def __call__(self) -> None:
        values = self.inputs, len(self.inputs), self.outputs, len(self.outputs)
        self.failure.check(self.model.api.run(self.session, *values, self.failure))


class OnnxRuntime:
    """ONNX Runtime with its outputs left on the device. With `narrow`, its own tool converts the model to float16."""

    def __init__(self, model: Path, device: str, narrow: bool) -> None:
        if narrow:
            from onnxruntime.transformers.float16 import convert_float_to_float16
            from onnxruntime.transformers.onnx_model import OnnxModel

            converted = OnnxModel(convert_float_to_float16(onnx.load(model)))
            converted.topological_sort()
            onnx.save(converted.model, model := model.with_name("float16.onnx"))
        provider = f"{device.upper()}ExecutionProvider"
        self.session = onnxruntime.InferenceSession(model, providers=[provider])
        if provider not in self.session.get_providers():
            raise RuntimeError(f"{provider} did not load")
        self.device, self.floats = device, np.float16 if narrow else np.float32

    def place(self, arrays: Arrays) -> dict[str, Any]:
        narrowed = {name: a.astype(self.floats) if a.dtype == np.float32 else a for name, a in arrays.items()}
        return {name: onnxruntime.OrtValue.ortvalue_from_numpy(a, self.device, 0) for name, a in narrowed.items()}

    def bind(self, values: dict[str, Any]) -> Any:
        binding = self.session.io_binding()
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        for output in self.session.get_outputs():
            binding.bind_output(output.name, self.device)
        return binding

    def run(self, feeds: Arrays) -> Run:
        values = self.place(feeds)
        binding = self.bind(values)
        # The binding does not keep the inputs alive.
        return lambda: (self.session.run_with_iobinding(binding), values)

    def step(self, empty_cache: Arrays) -> Step:
        empty = self.place(empty_cache)
        cache = dict(empty)

        def step(tokens: np.ndarray, seen: int) -> np.ndarray:
            values = self.place(step_feeds(tokens, seen)) | (cache if seen else empty)
            binding = self.bind(values)
            self.session.run_with_iobinding(binding)
            logits, *present = binding.get_outputs()
            cache.update(zip(empty, present, strict=True))
            return np.asarray(logits.numpy()[0, -1])

        return step


def step_feeds(tokens: np.ndarray, seen: int) -> Arrays:
    total = seen + tokens.shape[1]
    positions = np.arange(seen, total)[None]
    return {"input_ids": tokens, "attention_mask": np.ones((1, total), np.int64), "position_ids": positions}


def retained_step(library: Path) -> Step:
    session = onnx_compile.InferenceSession(library)

    def step(tokens: np.ndarray, seen: int) -> Any:
        if not seen:
            session.reset_state()
        return session.run(None, step_feeds(tokens, seen))[0][0, -1]

    return step


def torch_step(model: Any, decode: Any, capacity: int) -> Step:
    """As transformers generates with a static cache: `model` reads the prompt, and `decode` may be compiled."""
    cache = transformers.StaticCache(config=model.config, max_cache_len=capacity)

    def step(tokens: np.ndarray, seen: int) -> Any:
        if not seen:
            cache.reset()
        ids = torch.from_numpy(tokens).to(model.device)
        positions = torch.arange(seen, seen + tokens.shape[1], device=model.device)[None]
        options = {"position_ids": positions, "past_key_values": cache, "use_cache": True, "logits_to_keep": 1}
        return (decode if seen else model)(input_ids=ids, **options).logits[0, -1]

    return step


def generation(step: Step, prompt: np.ndarray, count: int) -> Run:
    def run() -> None:
        tokens, seen = prompt, 0
        for _ in range(count):
            tokens, seen = np.array([[int(step(tokens, seen).argmax())]]), seen + tokens.shape[1]

    return run
