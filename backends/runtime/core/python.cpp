// A run from Python: from a dict of arrays to a list of results, with the interpreter's lock released in between. In
// Python itself that work takes longer than a small model does, and far longer for each string or map.

#include "backends/runtime/core/python.h"

#include "backends/runtime/core/session.h"
#include "backends/runtime/platform/libc.h"

namespace onnxc::runtime::python {
namespace {

/// Py_EQ and PyBUF_C_CONTIGUOUS.
constexpr int compare_equal = 2;
constexpr int c_contiguous = 0x38;
/// The C library serves smaller arrays from pages that it has, quicker than a call of Python could.
constexpr int64_t smallest_pooled_bytes = 16 << 10;

/// Owns a reference. Null means that an exception is set.
class Reference {
 public:
  Reference(const Interpreter& py, Object* object) : py_(py), object_(object) {}
  Reference(const Reference&) = delete;
  Reference& operator=(const Reference&) = delete;
  ~Reference() { py_.Py_DecRef(object_); }

  explicit operator bool() const { return object_ != nullptr; }
  [[nodiscard]] Object* get() const { return object_; }
  Object* release() {
    Object* object = object_;
    object_ = nullptr;
    return object;
  }

 private:
  const Interpreter& py_;
  Object* object_;
};

class Run {
 public:
  explicit Run(const Binding& binding) : binding_(binding), py_(*binding.interpreter) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  ~Run() {
    for (size_t k = 0; k < binding_.input_count; ++k) {
      py_.PyBuffer_Release(&binding_.held[k].array);
      py_.Py_DecRef(binding_.held[k].strings);
      binding_.held[k] = {};
    }
  }

  Object* run(Object* feeds) {
    if (!take_inputs(feeds)) {
      py_.PyErr_Clear();
      py_.Py_IncRef(py_.none);
      return py_.none;
    }
    Reference results(py_, py_.PyList_New(static_cast<int64_t>(binding_.output_count)));
    if (!results) return nullptr;
    for (size_t k = 0; k < binding_.output_count; ++k) {
      binding_.output_values[k].buffer = nullptr;
      binding_.output_values[k].bytes = ONNXC_UNKNOWN;
    }
    // Inferring the outputs would go through all strings once more, which costs more than a copy of the outputs.
    if (const onnxc_status status = has_strings_ ? ONNXC_OK : call(binding_.api->infer_outputs))
      return py_.PyLong_FromLongLong(status);
    if (!give_buffers(results.get())) return nullptr;
    void* thread = py_.PyEval_SaveThread();
    const onnxc_status status = call(binding_.api->run);
    py_.PyEval_RestoreThread(thread);
    if (status != ONNXC_OK) return py_.PyLong_FromLongLong(status);
    return copy_other_outputs(results.get()) ? results.release() : nullptr;
  }

 private:
  onnxc_status call(decltype(onnxc_api::run) function) const {
    return function(binding_.session, binding_.input_values, binding_.input_count, binding_.output_values,
                    binding_.output_count, binding_.error);
  }

  bool has_type(Object* object, Object* type) const {
    return object != nullptr && Reference(py_, py_.PyObject_Type(object)).get() == type;
  }

  bool take_inputs(Object* feeds) {
    if (!has_type(feeds, py_.dict_type) || py_.PyDict_Size(feeds) != static_cast<int64_t>(binding_.input_count))
      return false;
    for (size_t k = 0; k < binding_.input_count; ++k) {
      Object* array = py_.PyDict_GetItem(feeds, binding_.inputs[k].name);
      if (!has_type(array, py_.array_type)) return false;
      const Reference dtype(py_, py_.PyObject_GetAttr(array, py_.dtype_name));
      Held& held = binding_.held[k];
      if (!dtype || py_.PyObject_RichCompareBool(dtype.get(), binding_.inputs[k].dtype, compare_equal) != 1 ||
          py_.PyObject_GetBuffer(array, &held.array, c_contiguous) != 0 ||
          reinterpret_cast<uintptr_t>(held.array.data) % held.array.item_bytes != 0) {
        return false;
      }
      onnxc_value& value = binding_.input_values[k];
      value.rank = held.array.rank;
      value.shape = held.array.shape;
      value.data = held.array.data;
      if (value.type == ONNXC_STRING && !take_strings(held, value)) return false;
    }
    return true;
  }

  /// The data is null unless `text` is bytes, or a str that UTF-8 can encode.
  onnxc_string bytes_of(Object* text) const {
    int64_t size = 0;
    char* bytes = nullptr;
    if (text == nullptr) return {};
    if (has_type(text, py_.bytes_type)) py_.PyBytes_AsStringAndSize(text, &bytes, &size);
    const char* data = bytes != nullptr ? bytes : py_.PyUnicode_AsUTF8AndSize(text, &size);
    return {data, static_cast<size_t>(size)};
  }

  /// They are copied, since another thread may replace them in their array during the run.
  bool take_strings(Held& held, onnxc_value& value) {
    has_strings_ = true;
    auto* const* texts = static_cast<Object* const*>(held.array.data);
    const int64_t count = held.array.bytes / held.array.item_bytes;
    size_t bytes = count * sizeof(onnxc_string);
    for (int64_t at = 0; at < count; ++at) {
      const onnxc_string text = bytes_of(texts[at]);
      if (text.data == nullptr) return false;
      bytes += text.size;
    }
    held.strings = py_.PyBytes_FromStringAndSize(nullptr, static_cast<int64_t>(bytes + alignof(onnxc_string)));
    char* memory = nullptr;
    int64_t capacity = 0;
    if (held.strings == nullptr || py_.PyBytes_AsStringAndSize(held.strings, &memory, &capacity) != 0) return false;
    memory += -reinterpret_cast<uintptr_t>(memory) % alignof(onnxc_string);
    auto* strings = reinterpret_cast<onnxc_string*>(memory);
    char* next = memory + count * sizeof(onnxc_string);
    for (int64_t at = 0; at < count; ++at) {
      const onnxc_string text = bytes_of(texts[at]);
      strings[at] = {static_cast<char*>(memcpy(next, text.data, text.size)), text.size};
      next += text.size;
    }
    value.data = strings;
    return true;
  }

  /// Puts an array for output `k` into `results`, and gives its memory, or null.
  void* add_array(Object* results, size_t k) const {
    const onnxc_value& value = binding_.output_values[k];
    const Reference shape(py_, py_.PyTuple_New(static_cast<int64_t>(value.rank)));
    if (!shape) return nullptr;
    for (int64_t axis = 0; axis < static_cast<int64_t>(value.rank); ++axis) {
      Object* size = py_.PyLong_FromLongLong(value.shape[axis]);
      if (size == nullptr || py_.PyTuple_SetItem(shape.get(), axis, size) != 0) return nullptr;
    }
    Object* array = nullptr;
    if (value.type == ONNXC_STRING || value.bytes < smallest_pooled_bytes) {
      array = py_.PyObject_CallFunctionObjArgs(py_.empty, shape.get(), binding_.outputs[k].dtype, nullptr);
    } else if (const Reference bytes{py_, py_.PyLong_FromLongLong(value.bytes)}) {
      array = py_.PyObject_CallFunctionObjArgs(binding_.outputs[k].allocate, shape.get(), bytes.get(), nullptr);
    }
    Buffer buffer{};
    if (!put(results, static_cast<int64_t>(k), array) || py_.PyObject_GetBuffer(array, &buffer, c_contiguous) != 0)
      return nullptr;
    void* data = buffer.data;
    py_.PyBuffer_Release(&buffer);
    return data;
  }

  /// Takes over the reference to `item`, which may be null.
  bool put(Object* list, int64_t at, Object* item) const {
    return item != nullptr && py_.PyList_SetItem(list, at, item) == 0;
  }

  bool give_buffers(Object* results) const {
    for (size_t k = 0; k < binding_.output_count; ++k) {
      onnxc_value& value = binding_.output_values[k];
      // An empty output may still have a dimension that only the run tells.
      if (value.bytes == ONNXC_UNKNOWN || value.bytes == 0) continue;
      value.buffer = add_array(results, k);
      value.capacity = value.bytes;
      if (value.buffer == nullptr) return false;
    }
    return true;
  }

  bool copy_other_outputs(Object* results) const {
    for (size_t k = 0; k < binding_.output_count; ++k) {
      const onnxc_value& value = binding_.output_values[k];
      if (value.buffer != nullptr) continue;
      if (value.kind == ONNXC_MAPS) {
        if (!put(results, static_cast<int64_t>(k), maps_of(value.items[0], value.items[1]))) return false;
        continue;
      }
      void* data = add_array(results, k);
      if (data == nullptr) return false;
      if (value.type == ONNXC_STRING) {
        if (!copy_strings(value, static_cast<Object**>(data))) return false;
      } else {
        // The threads that wrote the output have it in their caches. A copy on the host cannot fail.
        const Pointer target{static_cast<char*>(data)};
        const Pointer source{static_cast<char*>(const_cast<void*>(value.data))};
        session_of(binding_.session).engine().copy(target, source, value.bytes, on_host, binding_.error);
      }
    }
    return true;
  }

  /// Element `at` of a tensor of strings or of int64.
  [[nodiscard]] Object* label_at(const onnxc_value& labels, int64_t at) const {
    if (labels.type != ONNXC_STRING) return py_.PyLong_FromLongLong(static_cast<const int64_t*>(labels.data)[at]);
    const onnxc_string& text = static_cast<const onnxc_string*>(labels.data)[at];
    return py_.PyUnicode_DecodeUTF8(text.data, static_cast<int64_t>(text.size), "surrogateescape");
  }

  bool copy_strings(const onnxc_value& strings, Object** elements) const {
    for (int64_t at = 0; at < strings.bytes / static_cast<int64_t>(sizeof(onnxc_string)); ++at) {
      Object* text = label_at(strings, at);
      if (text == nullptr) return false;
      py_.Py_DecRef(elements[at]);
      elements[at] = text;
    }
    return true;
  }

  /// Each is a copy of one that has the keys already, so that none grows as it is filled.
  [[nodiscard]] Object* maps_of(const onnxc_value& labels, const onnxc_value& scores) const {
    const int64_t count = labels.shape[0];
    const Reference keys(py_, py_.PyList_New(count));
    const Reference blank(py_, keys ? py_.PyDict_New() : nullptr);
    Reference maps(py_, blank ? py_.PyList_New(scores.shape[0]) : nullptr);
    if (!maps) return nullptr;
    for (int64_t at = 0; at < count; ++at) {
      Object* key = label_at(labels, at);
      if (!put(keys.get(), at, key) || py_.PyDict_SetItem(blank.get(), key, py_.none) != 0) return nullptr;
    }
    const auto* next = static_cast<const float*>(scores.data);
    for (int64_t row = 0; row < scores.shape[0]; ++row) {
      Object* map = py_.PyDict_Copy(blank.get());
      if (!put(maps.get(), row, map)) return nullptr;
      for (int64_t at = 0; at < count; ++at) {
        const Reference score(py_, py_.PyFloat_FromDouble(*next++));
        if (!score || py_.PyDict_SetItem(map, py_.PyList_GetItem(keys.get(), at), score.get()) != 0) return nullptr;
      }
    }
    return maps.release();
  }

  const Binding& binding_;
  const Interpreter& py_;
  bool has_strings_ = false;
};

}  // namespace

/// Gives a list of the outputs, or the status of a failure. It gives None, and has done nothing, unless `feeds` is a
/// dict of just the inputs, each a dense and aligned array of the right type.
extern "C" [[gnu::visibility("default")]] Object* onnxc_python_run_1(const Binding* binding, Object* feeds) {
  return Run(*binding).run(feeds);
}

}  // namespace onnxc::runtime::python
