"""SessionOptions.enable_profiling: each launch of a kernel, in Chrome's trace format, as ONNX Runtime writes it."""

import ctypes
import os
import threading
import time
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from datetime import datetime
from typing import Any

from . import _interface as c
from ._errors import Error
from ._runner import Runner

# ONNX Runtime's limit too.
_MOST_EVENTS = 1_000_000


class _Launch(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_char_p) for name in ("kernel", "kind", "function")),
        ("node_count", c_size_t),
        ("nodes", POINTER(c_char_p)),
        *((name, c_int64) for name in ("count", "nanoseconds")),
        *((name, ctypes.c_double) for name in ("flops", "bytes")),
    )


_Trace = CFUNCTYPE(None, c_void_p, c_size_t, c_int64, c_int64)
_SetProfiling = CFUNCTYPE(c_int32, c_void_p, ctypes.c_int, POINTER(c.Failure))
_SetTrace = CFUNCTYPE(c_int32, c_void_p, _Trace, c_void_p, POINTER(c.Failure))
_GetProfile = CFUNCTYPE(c_int32, c_void_p, c_size_t, POINTER(_Launch), POINTER(c.Failure))


def _describe(runner: Runner, index: int) -> dict[str, Any]:
    launch = _Launch(ctypes.sizeof(_Launch))
    runner.call(ctypes.cast(runner.api.get_profile, _GetProfile), index, launch)
    texts = [launch.kernel, launch.kind, *launch.nodes[: launch.node_count]]
    kernel, kind, *nodes = (text.decode(errors="replace") for text in texts)
    return {"cat": "Node", "ph": "X", "name": f"{kernel}_kernel_time", "args": {"op_name": kind, "nodes": nodes}}


class Profile:
    """Must outlive the runs of the runners that it watches."""

    def __init__(self, prefix: str) -> None:
        self.start_nanoseconds = time.time_ns()
        self.has_ended = False
        self._path = f"{prefix}_{datetime.now().strftime('%Y-%m-%d_%H-%M-%S_%f')[:-3]}.json"
        self._origin = time.monotonic_ns()
        self._events: list[tuple[int, int, int, int]] = []
        events = self._events

        def record(_context: object, launch: int, start: int, end: int) -> None:
            if len(events) < _MOST_EVENTS:
                events.append((launch, threading.get_native_id(), start, end))

        self._trace = _Trace(record)

    def watch(self, runner: Runner) -> None:
        if not runner.api.has_version_2:
            raise Error("the library is too old to be profiled; compile the model again")
        runner.call(ctypes.cast(runner.api.set_trace, _SetTrace), self._trace, None)
        runner.call(ctypes.cast(runner.api.set_profiling, _SetProfiling), 1)

    def end(self, runners: list[Runner]) -> str:
        """Writes the file, and gives its path."""
        import json

        self.has_ended = True
        for runner in runners:
            runner.call(ctypes.cast(runner.api.set_profiling, _SetProfiling), 0)
        launches = {index: _describe(runners[0], index) for index in {event[0] for event in self._events}}
        events = [
            launches[index]
            | {"pid": os.getpid(), "tid": thread, "ts": (start - self._origin) / 1e3, "dur": (end - start) / 1e3}
            for index, thread, start, end in self._events
        ]
        with open(self._path, "w") as file:
            json.dump(events, file)
        self._events.clear()
        return self._path
