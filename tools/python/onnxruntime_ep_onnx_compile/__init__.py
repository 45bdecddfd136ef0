"""onnx-compile as a plug-in execution provider of ONNX Runtime.

onnxruntime.register_execution_provider_library(get_ep_name(), get_library_path())
session = onnxruntime.InferenceSession("model.onnx", providers=[get_ep_name()])
"""

from pathlib import Path

__all__ = ["get_ep_name", "get_ep_names", "get_library_path"]

_LIBRARY = "libonnxruntime_ep_onnx_compile.so"


def get_ep_name() -> str:
    return "OnnxCompileExecutionProvider"


def get_ep_names() -> list[str]:
    return [get_ep_name()]


def get_library_path() -> str:
    """The path to register with ONNX Runtime."""
    parents = list(Path(__file__).resolve().parents)
    # In a wheel; in a checkout; in a release archive or after `cmake --install`.
    folders = [parents[0], *(root / "build/lib" for root in parents[3:4]), *(root / "lib" for root in parents[4:5])]
    for folder in folders:
        if (folder / _LIBRARY).is_file():
            return str(folder / _LIBRARY)
    raise FileNotFoundError(f"cannot find {_LIBRARY}; in a checkout, `tools/dev build` makes it")
