"""The declarations of backends/runtime/interface.h. Structs may end early, since C only ever appends to them."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, Structure, c_char_p, c_int32, c_int64, c_size_t, c_uint64, c_void_p

from ._errors import Error, InvalidArgument, OutOfPages

VERSION = 1  # The least that is needed. `Api.struct_size` tells whether a library has more.
TENSOR, SEQUENCE, MAPS, ABSENT, DEVICE_TENSOR, MAP = range(6)
STRING = 8
UNKNOWN = -1
INVALID_ARGUMENT, OUT_OF_MEMORY, OUT_OF_PAGES = 1, 3, 7


class Failure(Structure):
    _fields_ = (("message", ctypes.c_char * 1024),)

    def exception(self, status: int) -> Exception:
        kind = {INVALID_ARGUMENT: InvalidArgument, OUT_OF_MEMORY: MemoryError, OUT_OF_PAGES: OutOfPages}.get(
            status, Error
        )
        return kind(self.message.decode(errors="replace"))

    def check(self, status: int) -> None:
        if status:
            raise self.exception(status)


class ValueInfo(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("kind", c_int32),
        ("type", c_int32),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("dimension_names", POINTER(c_char_p)),
        ("optional", c_int64),
        ("value_type", c_int64),  # Only a MAP is sure to have it.
    )


class ModelInfo(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("input_count", c_size_t),
        ("inputs", POINTER(POINTER(ValueInfo))),
        ("output_count", c_size_t),
        ("outputs", POINTER(POINTER(ValueInfo))),
        ("property_count", c_size_t),
        ("properties", c_void_p),
        ("launch_count", c_size_t),
        ("state_count", c_size_t),
        ("states", POINTER(POINTER(ValueInfo))),
        ("is_random", c_int64),
    )


class Value(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("name", c_char_p),
        ("kind", c_int32),
        ("type", c_int32),
        ("rank", c_size_t),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
        ("bytes", c_int64),
        ("buffer", c_void_p),
        ("capacity", c_size_t),
        ("item_count", c_size_t),
        ("items", c_void_p),
    )


class String(Structure):
    _fields_ = (("data", c_char_p), ("size", c_size_t))


class LoadOptions(Structure):
    _fields_ = (("struct_size", c_size_t), ("device_id", POINTER(c_int64)), ("weights_path", c_char_p))


class SessionOptions(Structure):
    _fields_ = (("struct_size", c_size_t), ("threads", c_int64))


class PageUsage(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("page_size", c_int64),
        ("page_bytes", c_int64),
        ("capacity", c_int64),
        ("pages_in_use", c_int64),
        ("pages_allocated", c_int64),
        ("page_limit", c_int64),
    )


# A call through CFUNCTYPE releases the GIL.
_Create = (POINTER(c_void_p), POINTER(Failure))
_Run = CFUNCTYPE(c_int32, c_void_p, c_void_p, c_size_t, c_void_p, c_size_t, POINTER(Failure))
_RunSequences = CFUNCTYPE(c_int32, c_void_p, *[c_void_p, c_size_t] * 3, POINTER(Failure))
_State = CFUNCTYPE(c_int32, c_void_p, c_void_p, c_size_t, POINTER(Failure))


class Api(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("get_info", CFUNCTYPE(POINTER(ModelInfo))),
        ("load", CFUNCTYPE(c_int32, c_void_p, *_Create)),
        ("free_model", CFUNCTYPE(None, c_void_p)),
        ("create_session", CFUNCTYPE(c_int32, c_void_p, POINTER(SessionOptions), *_Create)),
        ("free_session", CFUNCTYPE(None, c_void_p)),
        ("run", _Run),
        ("infer_outputs", _Run),
        ("set_profiling", c_void_p),
        ("get_profile", c_void_p),
        ("get_threads", CFUNCTYPE(c_int64, c_void_p)),
        ("load_with", CFUNCTYPE(c_int32, POINTER(LoadOptions), *_Create)),
        ("reset_state", CFUNCTYPE(c_int32, c_void_p, POINTER(Failure))),
        ("get_state", _State),
        ("set_state", _State),
        ("rewind_state", CFUNCTYPE(c_int32, c_void_p, c_int64, POINTER(Failure))),
        ("get_state_length", CFUNCTYPE(c_int64, c_void_p)),
        ("get_device_context", c_void_p),
        ("set_stream", c_void_p),
        ("set_trace", c_void_p),
        ("set_seed", CFUNCTYPE(c_int32, c_void_p, c_uint64, c_uint64, POINTER(Failure))),
        ("set_parallel_for", c_void_p),
        ("create_sequence", CFUNCTYPE(c_int32, c_void_p, POINTER(c_int64), POINTER(Failure))),
        ("fork_sequence", CFUNCTYPE(c_int32, c_void_p, c_int64, POINTER(c_int64), POINTER(Failure))),
        ("rewind_sequence", CFUNCTYPE(c_int32, c_void_p, c_int64, c_int64, POINTER(Failure))),
        ("free_sequence", CFUNCTYPE(c_int32, c_void_p, c_int64, POINTER(Failure))),
        ("get_sequence_length", CFUNCTYPE(c_int64, c_void_p, c_int64)),
        ("run_sequences", _RunSequences),
        ("set_page_limit", CFUNCTYPE(c_int32, c_void_p, c_int64, POINTER(Failure))),
        ("get_page_usage", CFUNCTYPE(c_int32, c_void_p, POINTER(PageUsage), POINTER(Failure))),
    )

    @property
    def has_version_2(self) -> bool:
        return bool(self.struct_size > Api.load_with.offset)

    @property
    def has_version_3(self) -> bool:
        return bool(self.struct_size > Api.set_seed.offset)

    @property
    def has_version_4(self) -> bool:
        return bool(self.struct_size > Api.get_page_usage.offset)


GetApi = CFUNCTYPE(POINTER(Api), ctypes.c_uint32)
