"""From what a session is given, a library or an ONNX model, to a loaded library."""

import ctypes
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeGuard

from . import _cuda
from ._compile import to_flags
from ._errors import Error, InvalidArgument
from ._library import Model
from ._model_file import Declarations, read_declarations
from ._options import SessionOptions, allows_cpu_fallback, pinned_sizes
from ._providers import CPU, CUDA, OURS, Provider
from ._tensors import HOST, Device

_LIBRARY_SUFFIXES = (".so", ".a", ".dll", ".wasm")
_LIBRARY_MAGICS = (b"\x7fELF", b"MZ", b"\0asm")
_LOG_ERRORS_ONLY = 3


@dataclass(frozen=True)
class Request:
    source: str | bytes
    """A path, or the contents of an ONNX file."""
    options: SessionOptions
    flags: Sequence[str]
    device_id: int | None
    weights: bytes | None


@dataclass(frozen=True)
class Opened:
    model: Model
    declarations: Declarations | None
    provider: Provider
    device: Device


def source_of(path_or_bytes: object) -> str | bytes:
    """Bytes are a model, unless they are the path of a file."""
    if isinstance(path_or_bytes, str | os.PathLike):
        return os.fsdecode(path_or_bytes)
    if not isinstance(path_or_bytes, bytes):
        raise TypeError(f"the model must be a path or bytes, not {type(path_or_bytes).__name__}")
    is_path = path_or_bytes.endswith(b".so") and b"\0" not in path_or_bytes
    return os.fsdecode(path_or_bytes) if is_path or os.path.isfile(path_or_bytes) else path_or_bytes


def is_library(source: str | bytes) -> TypeGuard[str]:
    if isinstance(source, bytes):
        return False
    with open(source, "rb") as file:
        return source.endswith(_LIBRARY_SUFFIXES) or file.read(4).startswith(_LIBRARY_MAGICS)


def _opened(model: Model, declarations: Declarations | None, asked: Provider, device_id: int | None) -> Opened:
    """With the provider that the library's target makes it, whatever was asked for."""
    info = model.api.get_info().contents
    texts = ctypes.cast(info.properties, ctypes.POINTER(ctypes.c_char_p))[: 2 * info.property_count]
    properties = dict(zip(texts[::2], texts[1::2], strict=True))
    target = properties.get(b"target", b"cpu").decode()
    device = Device(target, int(properties.get(b"device_id", 0)) if device_id is None else device_id)
    name = OURS if asked.name == OURS else {"cpu": CPU, "cuda": CUDA}.get(target, OURS)
    options = asked.options if asked.name == name != CPU else {}
    provider = Provider(name, options | {"device_id": device.id} if name == CUDA else options)
    return Opened(model, declarations, provider, HOST if target == "cpu" else device)


def _open_library(path: str, request: Request, providers: list[Provider]) -> Opened:
    asked = providers[0] if providers else Provider(CPU, {})
    if request.flags or (asked.name == OURS and asked.compile_options().keys() - {"device"}):
        raise InvalidArgument(f"{path}: the library is compiled already, so it takes no compile options")
    device_id = request.device_id
    named = asked.options.get("device_id", asked.options.get("device") if asked.name == OURS else None)
    if device_id is None and asked.name != CPU and named is not None:
        device_id = int(named)
    opened = _opened(Model(path, device_id, request.weights), None, asked, device_id)
    if providers and opened.provider.name not in [provider.name for provider in providers]:
        warnings.warn(f"{path}: the library was compiled for {opened.device.kind}, and runs there", stacklevel=5)
    return opened


def _compile_and_open(request: Request, declarations: Declarations | None, provider: Provider) -> Opened:
    from ._cache import compiled_in_cache, log  # Slow to import, and a compiled library does without it.

    options = provider.compile_options()
    if provider.name == CUDA:
        _cuda.check_device(int(options["device"]))
        options["no_fallback"] = not allows_cpu_fallback(request.options)
    pins = to_flags([], {"dim": pinned_sizes(request.options, declarations)}) if declarations else []
    with compiled_in_cache(request.source, [*pins, *to_flags([], options), *request.flags]) as compiled:
        model = Model(str(compiled.library), request.device_id)
    for warning in compiled.warnings if request.options.log_severity_level < _LOG_ERRORS_ONLY else []:
        log.warning("%s: %s", "the model" if isinstance(request.source, bytes) else request.source, warning)
    return _opened(model, declarations, provider, request.device_id)


def open_model(request: Request, providers: list[Provider], may_fall_back: bool) -> Opened:
    """If CUDA comes first and fails, the next of `providers` serves, or else the CPU."""
    if is_library(request.source):
        return _open_library(request.source, request, providers)
    if request.weights is not None:
        raise InvalidArgument("weights is for a compiled library, and not for an ONNX model")
    if not allows_cpu_fallback(request.options):
        providers, may_fall_back = [provider for provider in providers if provider.name != CPU], False
        if not providers:
            raise InvalidArgument("session.disable_cpu_ep_fallback is set, and no other provider is available")
    declarations = read_declarations(request.source)
    first, *others = [*providers, Provider(CPU, {})]
    try:
        return _compile_and_open(request, declarations, first)
    except Error as error:
        if first.name != CUDA or not may_fall_back:
            raise
        warnings.warn(f"{others[0].name} serves, since {CUDA} failed: {error}", stacklevel=4)
    return _compile_and_open(request, declarations, others[0])
