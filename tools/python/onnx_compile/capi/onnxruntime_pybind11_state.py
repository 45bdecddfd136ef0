"""ONNX Runtime's names for exceptions, in the module from which programs import them."""

# Not relative, since this is also imported as a module of "onnxruntime".
from onnx_compile import Error, InvalidArgument

EPFail = Fail = InvalidGraph = InvalidProtobuf = NotImplemented = RuntimeException = Error
NoSuchFile = FileNotFoundError

__all__ = [
    "EPFail",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NotImplemented",
    "RuntimeException",
]
