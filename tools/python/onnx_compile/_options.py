"""ONNX Runtime's options for sessions and runs.

Each is honoured, or refused, or accepted because it only tunes something of ONNX Runtime's that does not exist here.
"""

import enum
import fnmatch
import operator
from dataclasses import dataclass, field
from typing import NoReturn

from ._errors import Error, InvalidArgument
from ._model_file import Declarations

_NO_CPU_FALLBACK = "session.disable_cpu_ep_fallback"
# These are about threads, memory, logs and the choice of kernels. Some permit a loss of accuracy, and none demands it.
_HARMLESS_SESSION_ENTRIES = (
    *("mlas.*", "optimization.*", "ep.cuda.*", "session.int??_op*", "session.*spinning*", "session.dynamic_block_base"),
    *("session.*allocator*", "session.*prepack*", "session.*qdq*", "session.x64quantprecision", "session.log_*"),
    *("session.enable_mem_*", "session.enable_cpu_mem_arena", "session.external_data_loader.*", _NO_CPU_FALLBACK),
    *("session.graph_optimization*", "session.disable_aot_function_inlining", "session.strict_shape_type_inference"),
    *("session.allow_released_opsets_only", "session.use_ort_model_bytes_*", "session.use_deterministic_compute"),
)
_HARMLESS_RUN_ENTRIES = ("memory.*", "disable_synchronize_execution_providers", "gpu_graph_id")
# For the others, the values that ask for nothing.
_DEFAULTS = ("", "0", "ONNX")
_USE_THE_PLUG_IN = "use ONNX Runtime with the plug-in, onnxruntime-ep-onnx-compile"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def _check_entry(key: str, value: str, harmless: tuple[str, ...]) -> None:
    if value not in _DEFAULTS and not any(fnmatch.fnmatchcase(key, pattern) for pattern in harmless):
        raise InvalidArgument(f"the entry {key}={value} is not implemented; leave it out, or {_USE_THE_PLUG_IN}")


def _find_entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise Error(f"no entry {key!r} has been added")
    return entries[key]


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    optimized_model_filepath: str = ""
    # These have no effect.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        _check_entry(key, value, _HARMLESS_SESSION_ENTRIES)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _find_entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = operator.index(size)

    def add_initializer(self, *arguments: object) -> NoReturn:
        raise InvalidArgument(f"weights are compiled in and cannot be replaced; edit the model, or {_USE_THE_PLUG_IN}")

    add_external_initializers = add_external_initializers_from_files_in_memory = add_initializer

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise InvalidArgument(f"{path}: custom operators cannot be compiled; {_USE_THE_PLUG_IN}")


@dataclass(slots=True, kw_only=True, eq=False)
class RunOptions:
    terminate: bool = False
    # These have no effect.
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        _check_entry(key, value, _HARMLESS_RUN_ENTRIES)
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _find_entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise InvalidArgument(f"adapters are not implemented; merge it into the model, or {_USE_THE_PLUG_IN}")


def _refuse_type(options: object, expected: type) -> NoReturn:
    """ONNX Runtime's own objects are refused too, since they do not show all that was added to them."""
    given = type(options)
    raise TypeError(f"expected onnx_compile.{expected.__name__}, not {given.__module__}.{given.__name__}")


def check_session_options(options: SessionOptions) -> None:
    if not isinstance(options, SessionOptions):
        _refuse_type(options, SessionOptions)
    if options.optimized_model_filepath:
        raise InvalidArgument("optimized_model_filepath cannot be written; the cache keeps the compiled model instead")


def check_run_options(options: RunOptions) -> None:
    if not isinstance(options, RunOptions):
        _refuse_type(options, RunOptions)
    if options.terminate:
        raise Error("the run was not started, since RunOptions.terminate is set")


def allows_cpu_fallback(options: SessionOptions) -> bool:
    return options._entries.get(_NO_CPU_FALLBACK) != "1"


def pinned_sizes(options: SessionOptions, model: Declarations) -> dict[str, int]:
    """By the names of dimensions. As in ONNX Runtime, an override of one that the model lacks does nothing."""
    sizes = {}
    for input_name, shape in model.inputs.items():
        for size, denotation in shape:
            by_denotation = options._sizes_by_denotation.get(denotation.lower())
            if isinstance(size, str):
                if (pinned := options._sizes_by_name.get(size, by_denotation)) is not None:
                    sizes[size] = pinned
            elif by_denotation not in (None, size):
                raise InvalidArgument(
                    f"the {denotation} dimension of input {input_name!r} cannot be overridden, since it "
                    + ("has no name; pin it with the compile option `shapes`" if size is None else f"is {size}")
                )
    return sizes
