"""ONNX Runtime's names for exceptions, in the module from which programs import them."""

# Not from ._errors, which would be loaded a second time where the package stands in for "onnxruntime".
from .. import Error, InvalidArgument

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
