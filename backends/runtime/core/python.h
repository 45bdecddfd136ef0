#pragma once

#include "backends/runtime/interface.h"

// What tools/python/onnx_compile/_native.py lays out for python.cpp. A library needs no Python to load, since it gets
// even the interpreter's functions from there. Those are all in CPython's stable ABI. The layouts are a stored format:
// a change needs a new name for the entry point.

namespace onnxc::runtime::python {

struct Object;

/// Py_buffer.
struct Buffer {
  void* data;
  Object* owner;
  int64_t bytes;
  int64_t item_bytes;
  int read_only;
  int rank;
  char* format;
  int64_t* shape;
  int64_t* strides;
  int64_t* suboffsets;
  void* internal;
};

struct Interpreter {
  void (*Py_IncRef)(Object*);
  void (*Py_DecRef)(Object*);
  void (*PyErr_Clear)();
  void* (*PyEval_SaveThread)();
  void (*PyEval_RestoreThread)(void*);
  Object* (*PyObject_Type)(Object*);
  Object* (*PyObject_GetAttr)(Object*, Object*);
  int (*PyObject_RichCompareBool)(Object*, Object*, int);
  Object* (*PyObject_CallFunctionObjArgs)(Object*, ...);
  int (*PyObject_GetBuffer)(Object*, Buffer*, int);
  void (*PyBuffer_Release)(Buffer*);
  Object* (*PyLong_FromLongLong)(long long);
  Object* (*PyFloat_FromDouble)(double);
  Object* (*PyBytes_FromStringAndSize)(const char*, int64_t);
  int (*PyBytes_AsStringAndSize)(Object*, char**, int64_t*);
  const char* (*PyUnicode_AsUTF8AndSize)(Object*, int64_t*);
  Object* (*PyUnicode_DecodeUTF8)(const char*, int64_t, const char*);
  Object* (*PyTuple_New)(int64_t);
  int (*PyTuple_SetItem)(Object*, int64_t, Object*);
  Object* (*PyList_New)(int64_t);
  Object* (*PyList_GetItem)(Object*, int64_t);
  int (*PyList_SetItem)(Object*, int64_t, Object*);
  Object* (*PyDict_New)();
  Object* (*PyDict_Copy)(Object*);
  int64_t (*PyDict_Size)(Object*);
  Object* (*PyDict_GetItem)(Object*, Object*);
  int (*PyDict_SetItem)(Object*, Object*, Object*);

  Object* none;
  Object* dict_type;
  Object* bytes_type;
  Object* array_type;
  /// numpy.empty, and the string "dtype".
  Object* empty;
  Object* dtype_name;
};

/// An input or an output.
struct Port {
  Object* name;
  Object* dtype;
  /// Takes a shape and a number of bytes, and gives an array for a large output.
  Object* allocate;
};

/// What a run holds of an input until it ends.
struct Held {
  Buffer array;
  /// A bytes object with a copy of the strings.
  Object* strings;
};

/// The values have their types and names set. The inputs are tensors, and the outputs tensors or maps.
struct Binding {
  const Interpreter* interpreter;
  const onnxc_api* api;
  onnxc_session* session;
  onnxc_error* error;
  size_t input_count;
  const Port* inputs;
  onnxc_value* input_values;
  /// All zeros between runs.
  Held* held;
  size_t output_count;
  const Port* outputs;
  onnxc_value* output_values;
};

}  // namespace onnxc::runtime::python
