"""Compile ONNX models, and run them, through the calls of onnxruntime. Running a compiled library needs only NumPy.

import onnx_compile as ort

session = ort.InferenceSession("model.onnx")
outputs = session.run(None, {"input_ids": ids})
"""

from ._compile import compile
from ._errors import Error, InvalidArgument, OutOfPages
from ._io_binding import IOBinding
from ._model_file import ModelMetadata
from ._module import (
    disable_telemetry_events,
    patch_onnxruntime,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from ._options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, RunOptions, SessionOptions
from ._ort_value import OrtValue
from ._paged import PagedSequence, PagedSession
from ._providers import get_all_providers, get_available_providers, get_device
from ._session import InferenceSession, NodeArg

# isort: split
from . import capi  # It imports the names above.

__version__ = "0.1.0"

__all__ = [
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "OutOfPages",
    "PagedSequence",
    "PagedSession",
    "RunOptions",
    "SessionOptions",
    "capi",
    "compile",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "patch_onnxruntime",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]
