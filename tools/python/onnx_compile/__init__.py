"""Compile ONNX models, and run them. Running needs only NumPy.

session = onnx_compile.InferenceSession(onnx_compile.compile("model.onnx"))
outputs = session.run(None, {"input_ids": ids})
"""

from ._compile import compile
from ._errors import Error, InvalidArgument
from ._session import InferenceSession, NodeArg

__all__ = ["Error", "InferenceSession", "InvalidArgument", "NodeArg", "compile"]
