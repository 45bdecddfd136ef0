"""Sessions of ONNX Runtime with the plug-in execution provider, in any release that can load it."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime_ep_onnx_compile as ep

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

VERSION = tuple(map(int, onnxruntime.__version__.split(".")[:2]))


@functools.cache
def register() -> None:
    onnxruntime.register_execution_provider_library(ep.get_ep_name(), ep.get_library_path())


def session_options(config: Mapping[str, str] | None = None, **settings: Any) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    for name, value in settings.items():
        setattr(options, name, value)
    for key, value in (config or {}).items():
        options.add_session_config_entry(key, value)
    return options


def with_plugin(options: onnxruntime.SessionOptions, **provider_options: object) -> onnxruntime.SessionOptions:
    register()
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == ep.get_ep_name()]
    options.add_provider_for_devices(devices, {key: str(value) for key, value in provider_options.items()})
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    return options


def open_session(
    model: Path | str | bytes, options: onnxruntime.SessionOptions | None = None, **provider_options: object
) -> onnxruntime.InferenceSession:
    """An error is raised, where ONNX Runtime would try again without the plug-in."""
    options = with_plugin(options or session_options(), **provider_options)
    return onnxruntime.InferenceSession(model, options, enable_fallback=False)


def assignment(session: onnxruntime.InferenceSession) -> tuple[list[list[str]], list[str]]:
    """The operators of each of the plug-in's clusters, and those that ONNX Runtime keeps."""
    clusters, kept = [], []
    for part in session.get_provider_graph_assignment_info():
        operators = [node.op_type for node in part.get_nodes()]
        if part.ep_name == ep.get_ep_name():
            clusters.append(operators)
        else:
            kept += operators
    return clusters, sorted(kept)
