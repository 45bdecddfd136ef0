"""Runs through the code that a library has for Python. The structs are those of backends/runtime/core/python.h."""

import ctypes
import functools
import sys
import sysconfig
from collections.abc import Callable, Sequence
from ctypes import Structure, addressof, c_size_t, c_void_p, py_object
from typing import Any

import numpy as np

from . import _interface as c
from ._values import Port

# Takes the feeds. Gives the outputs, the status of a failure, or None if the feeds need converting or checking first.
NativeRun = Callable[[object], list[Any] | int | None]
Allocator = Callable[[tuple[int, ...], int], np.ndarray]

_FUNCTIONS = (
    *("Py_IncRef", "Py_DecRef", "PyErr_Clear", "PyEval_SaveThread", "PyEval_RestoreThread"),
    *("PyObject_Type", "PyObject_GetAttr", "PyObject_RichCompareBool", "PyObject_CallFunctionObjArgs"),
    *("PyObject_GetBuffer", "PyBuffer_Release", "PyLong_FromLongLong", "PyFloat_FromDouble"),
    *("PyBytes_FromStringAndSize", "PyBytes_AsStringAndSize", "PyUnicode_AsUTF8AndSize", "PyUnicode_DecodeUTF8"),
    *("PyTuple_New", "PyTuple_SetItem", "PyList_New", "PyList_GetItem", "PyList_SetItem"),
    *("PyDict_New", "PyDict_Copy", "PyDict_Size", "PyDict_GetItem", "PyDict_SetItem"),
)
_OBJECTS = (None, dict, bytes, np.ndarray, np.empty, "dtype")
_HELD_WORDS = 11
# A call through PYFUNCTYPE keeps the GIL, and raises the exception that it finds set.
_Entry = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object)


class _Port(Structure):
    _fields_ = (("name", py_object), ("dtype", py_object), ("allocate", py_object))


class _Binding(Structure):
    _fields_ = (
        *((name, c_void_p) for name in ("interpreter", "api", "session", "error")),
        ("input_count", c_size_t),
        *((name, c_void_p) for name in ("inputs", "input_values", "held")),
        ("output_count", c_size_t),
        *((name, c_void_p) for name in ("outputs", "output_values")),
    )


@functools.cache
def _interpreter() -> "ctypes.Array[c_void_p]":
    addresses = [ctypes.cast(ctypes.pythonapi[name], c_void_p).value for name in _FUNCTIONS] + [*map(id, _OBJECTS)]
    return (c_void_p * len(addresses))(*addresses)


def find_entry(library: ctypes.CDLL) -> Callable[..., Any] | None:
    """None for an older library, and for an interpreter other than CPython with its GIL."""
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return None
    try:
        _interpreter()
        entry: Callable[..., Any] = _Entry(("onnxc_python_run_1", library))
    except AttributeError:
        return None
    return entry


def _is_array(port: Port) -> bool:
    """Of one of NumPy's own types."""
    return port.kind == c.TENSOR and not port.optional and port.dtype.isbuiltin == 1


def can_bind(inputs: Sequence[Port], outputs: Sequence[Port]) -> bool:
    return all(map(_is_array, inputs)) and all(_is_array(port) or port.kind == c.MAPS for port in outputs)


def _values(ports: Sequence[Port], named: bool) -> "ctypes.Array[c.Value]":
    values = [c.Value(ctypes.sizeof(c.Value), port.raw_name if named else None, type=port.code) for port in ports]
    return (c.Value * len(values))(*values)


class Binding:
    """Ties `run` to a session and to a choice of its outputs. It serves while this object lives."""

    def __init__(
        self,
        entry: Callable[..., Any],
        api: c.Api,
        session: c_void_p,
        failure: c.Failure,
        inputs: Sequence[Port],
        outputs: Sequence[tuple[Port, Allocator]],
        all_outputs: bool,
    ) -> None:
        self._of_inputs: tuple[Any, ...] = (
            (_Port * len(inputs))(*[_Port(port.name, port.dtype, None) for port in inputs]),
            _values(inputs, named=False),
            (c_void_p * (_HELD_WORDS * len(inputs)))(),
        )
        self._of_outputs: tuple[Any, ...] = (
            (_Port * len(outputs))(*[_Port(port.name, port.dtype, allocate) for port, allocate in outputs]),
            _values([port for port, _ in outputs], named=not all_outputs),
        )
        self._struct = _Binding(
            *(addressof(_interpreter()), addressof(api), session, addressof(failure)),
            *(len(inputs), *[addressof(part) for part in self._of_inputs]),
            *(len(outputs), *[addressof(part) for part in self._of_outputs]),
        )
        self.run: NativeRun = functools.partial(entry, addressof(self._struct))
