"""ONNX Runtime's execution providers, as names for targets."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from . import _cuda
from ._errors import InvalidArgument

CPU, CUDA, OURS = "CPUExecutionProvider", "CUDAExecutionProvider", "OnnxCompileExecutionProvider"

# The options of OURS are spelled as for the plug-in, which takes the keys of a configuration file.
_ALIASES = {"device_id": "device", "backend": "target", "options": "backend_option", "dims": "dim"}
_ONLY_FOR_THE_PLUG_IN = ("min_cluster_size", "load_contexts")

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]
ProviderOptions = Sequence[Mapping[str, Any]]


class Provider(NamedTuple):
    name: str
    options: dict[str, Any]

    def compile_options(self) -> dict[str, Any]:
        """What else CPU and CUDA take is for ONNX Runtime's allocators and for its choice of kernels."""
        if self.name == OURS:
            return {
                _ALIASES.get(key, key): value.split(";") if isinstance(value, str) else value
                for key, value in self.options.items()
                if key not in _ONLY_FOR_THE_PLUG_IN
            }
        return {"target": "cuda", "device": self.options.get("device_id", 0)} if self.name == CUDA else {}

    def stream(self) -> int:
        return int(self.options.get("user_compute_stream", 0)) if self.name == CUDA else 0


def get_all_providers() -> list[str]:
    return [CUDA, OURS, CPU]


def get_available_providers() -> list[str]:
    return [name for name in get_all_providers() if name != CUDA or _cuda.has_driver()]


def get_device() -> str:
    return "GPU" if _cuda.has_driver() else "CPU"


def _paired(providers: Providers, options: ProviderOptions | None) -> list[Provider]:
    providers = [providers] if isinstance(providers, str) else list(providers)
    if options is None:
        pairs: list[Any] = [(item, {}) if isinstance(item, str) else item for item in providers]
    elif isinstance(options, Sequence) and len(options) == len(providers):
        pairs = list(zip(providers, options, strict=True))
    else:
        raise InvalidArgument("provider_options must be a list with a dict for each provider")
    paired = []
    for pair in pairs:
        match pair:
            case (str(name), Mapping() as given):
                paired.append(Provider(name, dict(given)))
            case _:
                raise InvalidArgument(f"a provider is a name, with or without a dict of options, and not {pair!r}")
    return paired


def usable_providers(providers: Providers | None, options: ProviderOptions | None) -> list[Provider]:
    """In the order of preference. As in ONNX Runtime, one that is not available gives a warning."""
    usable = []
    for provider in _paired(providers or [], options if providers else None):
        if provider.name in (CPU, OURS) or provider.name in get_available_providers():
            usable.append(provider)
        else:
            available = ", ".join(get_available_providers())
            warnings.warn(f"the provider {provider.name!r} is not available; there are {available}", stacklevel=4)
    return usable
