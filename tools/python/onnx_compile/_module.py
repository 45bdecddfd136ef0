"""The functions of the onnxruntime module that programs call around their sessions."""

import importlib
import operator

from ._errors import Error, InvalidArgument
from ._session import InferenceSession

# By ONNX Runtime's severity, from verbose to fatal.
_LOG_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
_PATCHED_NAMES = (
    *("InferenceSession", "SessionOptions", "RunOptions", "IOBinding", "OrtValue"),
    *("get_available_providers", "get_device", "set_seed"),
)


def set_seed(seed: int) -> None:
    """The seed of the sessions that are opened from now on without one of their own."""
    InferenceSession._default_seed = operator.index(seed) % 2**64


def set_default_logger_severity(severity: int) -> None:
    from ._cache import log

    if not 0 <= severity < len(_LOG_LEVELS):
        raise InvalidArgument(f"the severity is from 0 to {len(_LOG_LEVELS) - 1}, and not {severity}")
    log.setLevel(_LOG_LEVELS[severity])


def set_default_logger_verbosity(verbosity: int) -> None:
    """No message depends on it."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def preload_dlls(*arguments: object, **options: object) -> None:
    """Compiled models need neither cuDNN nor CUDA's runtime."""


def patch_onnxruntime() -> None:
    """Makes `onnxruntime` open its sessions with this package. Call it before importing a library that uses it.

    The rest of ONNX Runtime's package stays, since libraries such as Optimum also import its tools.
    """
    try:
        theirs = importlib.import_module("onnxruntime")
    except ImportError:
        raise Error('onnxruntime is not installed; set sys.modules["onnxruntime"] = onnx_compile instead') from None
    ours = importlib.import_module("onnx_compile")
    for name in _PATCHED_NAMES:
        setattr(theirs, name, getattr(ours, name))
