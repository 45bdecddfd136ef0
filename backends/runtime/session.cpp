#include "backends/runtime/session.h"

#include "backends/runtime/text.h"

namespace onnxc::runtime {
namespace {

struct Bytes {
  const void* start;
  int64_t size;
};

bool overlap(Bytes a, Bytes b) {
  const auto distance = reinterpret_cast<intptr_t>(b.start) - reinterpret_cast<intptr_t>(a.start);
  return a.size > 0 && b.size > 0 && distance < a.size && -distance < b.size;
}

onnxc_status check_alignment(const void* data, const char* noun, const Port& port, onnxc_error* error) {
  if (reinterpret_cast<uintptr_t>(data) % port.alignment == 0) return ONNXC_OK;
  return fail(error, ONNXC_INVALID_ARGUMENT, "%s %s is not aligned to %u bytes", noun, port.quoted_name,
              port.alignment);
}

}  // namespace

onnxc_status Session::start(int64_t threads, onnxc_error* error) {
  size_t axes = 0;
  for (const Port& port : program_.outputs) axes += port.axes.count;
  if (!inputs_.allocate() || !outputs_.allocate() || !output_storage_.allocate(program_.outputs.count) ||
      !output_shapes_.allocate(axes)) {
    return fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate a session");
  }
  return executor_.start(threads, error);
}

onnxc_status Session::call(bool run, const onnxc_value* inputs, size_t input_count, onnxc_value* outputs,
                           size_t output_count, onnxc_error* error) {
  if (const onnxc_status status = inputs_.match(inputs, input_count, error)) return status;
  if (const onnxc_status status = outputs_.match(outputs, output_count, error)) return status;
  for (size_t k = 0; k < program_.inputs.count; ++k) {
    if (const onnxc_status status = accept_input(k, error)) return status;
  }
  if (const onnxc_status status = executor_.update_sizes(error)) return status;
  if (const onnxc_status status = run ? execute(error) : ONNXC_OK) return status;
  describe_outputs(run);
  return ONNXC_OK;
}

onnxc_status Session::accept_input(size_t position, onnxc_error* error) {
  const Port& port = program_.inputs[position];
  const onnxc_value_info& info = *program_.input_infos[position];
  const onnxc_value* value = inputs_[position];
  if (value == nullptr) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "input %s is missing; expected %s", port.quoted_name, port.type_text);
  }
  if (value->kind != info.kind) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "input %s: expected kind ONNXC_TENSOR", port.quoted_name);
  }
  if (value->shape == nullptr && value->rank != 0) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "input %s: the shape is NULL", port.quoted_name);
  }
  if (value->type != info.type || value->rank != info.rank) return refuse_input(position, "", error);
  for (size_t k = 0; k < info.rank; ++k) {
    const Axis& axis = port.axes[k];
    const int64_t size = value->shape[k];
    const char* name = info.dimension_names[k];
    if (size < axis.min || size > axis.max) {
      if (name == nullptr) return refuse_input(position, "", error);
      return refuse_input(position, Text().add("; axis %zu must be from %ld to %ld", k, axis.min, axis.max).c_str(),
                          error);
    }
    if (name == nullptr) continue;
    if (axis.first_input == position && axis.first_axis == k) executor_.set_size(axis.size, size);
    if (size == executor_.value(axis.size)) continue;
    Text detail;
    detail.add("; ").add_quoted(name).add(" is %ld on axis %u of input %s", executor_.value(axis.size), axis.first_axis,
                                          program_.inputs[axis.first_input].quoted_name);
    return refuse_input(position, detail.c_str(), error);
  }
  return ONNXC_OK;
}

onnxc_status Session::refuse_input(size_t position, const char* detail, onnxc_error* error) const {
  const Port& port = program_.inputs[position];
  const onnxc_value& value = *inputs_[position];
  const auto type = static_cast<uint32_t>(value.type);
  Text given;
  if (type < program_.type_names.count && program_.type_names[type] != nullptr) {
    given.add("%s ", program_.type_names[type]);
  } else {
    given.add("type %d ", value.type);
  }
  return fail(error, ONNXC_INVALID_ARGUMENT, "input %s: expected %s, got %s%s", port.quoted_name, port.type_text,
              given.add_shape(value.shape, value.rank).c_str(), detail);
}

onnxc_status Session::execute(onnxc_error* error) {
  for (size_t k = 0; k < program_.inputs.count; ++k) {
    if (const onnxc_status status = place_input(k, error)) return status;
  }
  for (size_t k = 0; k < program_.outputs.count; ++k) {
    if (const onnxc_status status = place_output(k, error)) return status;
  }
  for (size_t k = 0; k < program_.outputs.count; ++k) {
    if (const onnxc_status status = refuse_overlaps(k, error)) return status;
  }
  return executor_.run(error);
}

onnxc_status Session::place_input(size_t position, onnxc_error* error) {
  const Port& port = program_.inputs[position];
  const void* data = inputs_[position]->data;
  if (data == nullptr && executor_.value(port.bytes) > 0) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "input %s: the data is NULL", port.quoted_name);
  }
  executor_.cell(port.cell) = {static_cast<char*>(const_cast<void*>(data)), nullptr};
  return check_alignment(data, "input", port, error);
}

onnxc_status Session::place_output(size_t position, onnxc_error* error) {
  const Port& port = program_.outputs[position];
  const onnxc_value* value = outputs_[position];
  if (value == nullptr || value->buffer == nullptr) {
    executor_.cell(port.cell) = {output_storage_[position].data(), &output_storage_[position]};
    return ONNXC_OK;
  }
  if (port.depends_on_data != 0) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "output %s cannot have a buffer, as its size depends on the data",
                port.quoted_name);
  }
  if (const auto bytes = static_cast<size_t>(executor_.value(port.bytes)); value->capacity < bytes) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "output %s needs %zu bytes, and its buffer holds %zu", port.quoted_name,
                bytes, value->capacity);
  }
  executor_.cell(port.cell) = {static_cast<char*>(value->buffer), nullptr};
  return check_alignment(value->buffer, "output", port, error);
}

onnxc_status Session::refuse_overlaps(size_t output, onnxc_error* error) {
  const auto memory_of = [&](const Port& port) -> Bytes {
    const Executor::Pointer& cell = executor_.cell(port.cell);
    return {cell.data, cell.storage != nullptr ? cell.storage->capacity() : executor_.value(port.bytes)};
  };
  const Port& port = program_.outputs[output];
  const Bytes written = memory_of(port);
  for (const Port& input : program_.inputs) {
    if (!overlap(written, memory_of(input))) continue;
    return fail(error, ONNXC_INVALID_ARGUMENT, "input %s overlaps the memory that output %s is written to",
                input.quoted_name, port.quoted_name);
  }
  for (size_t k = 0; k < output; ++k) {
    if (!overlap(written, memory_of(program_.outputs[k]))) continue;
    return fail(error, ONNXC_INVALID_ARGUMENT, "outputs %s and %s overlap", program_.outputs[k].quoted_name,
                port.quoted_name);
  }
  return ONNXC_OK;
}

void Session::describe_outputs(bool after_run) {
  const auto known = [&](Slot slot, uint32_t depends_on_data) {
    return after_run || depends_on_data == 0 ? executor_.value(slot) : ONNXC_UNKNOWN;
  };
  int64_t* next_size = output_shapes_.begin();
  for (size_t k = 0; k < program_.outputs.count; ++k) {
    const Port& port = program_.outputs[k];
    const int64_t* shape = next_size;
    for (const Axis& axis : port.axes) *next_size++ = known(axis.size, axis.depends_on_data);
    onnxc_value* value = outputs_[k];
    if (value == nullptr) continue;
    value->kind = program_.output_infos[k]->kind;
    value->type = program_.output_infos[k]->type;
    value->rank = port.axes.count;
    value->shape = shape;
    value->bytes = known(port.bytes, port.depends_on_data);
    value->data = after_run ? executor_.cell(port.cell).data : nullptr;
  }
}

}  // namespace onnxc::runtime
