"""Run models that onnx-compile has compiled. Needs only NumPy.

session = onnx_compile.InferenceSession("model.so")
outputs = session.run(None, {"input_ids": ids})
"""

from ._errors import Error, InvalidArgument
from ._session import InferenceSession, NodeArg

__all__ = ["Error", "InferenceSession", "InvalidArgument", "NodeArg"]
