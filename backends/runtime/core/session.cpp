#include "backends/runtime/core/session.h"

namespace onnxc::runtime {
namespace {

struct Bytes {
  uintptr_t start;
  int64_t size;
};

bool overlap(Bytes a, Bytes b) {
  const auto distance = static_cast<intptr_t>(b.start - a.start);
  return a.start != 0 && b.start != 0 && a.size > 0 && b.size > 0 && distance < a.size && -distance < b.size;
}

onnxc_status check_alignment(const void* data, const char* noun, const Port& port, onnxc_error* error) {
  if (reinterpret_cast<uintptr_t>(data) % port.alignment == 0) return ONNXC_OK;
  return fail(error, ONNXC_INVALID_ARGUMENT, "%s %s is not aligned to %u bytes", noun, port.quoted_name,
              port.alignment);
}

Sides side_of(const onnxc_value& value) { return value.kind == ONNXC_DEVICE_TENSOR ? on_device : on_host; }

bool fits(const Port& port, const int64_t* shape, const Array<const int64_t*>& all_shapes) {
  for (const Axis& axis : port.axes) {
    const int64_t size = *shape++;
    if (size < axis.min || size > axis.max) return false;
    if (axis.min != axis.max && size != all_shapes[axis.first_input][axis.first_axis]) return false;
  }
  return true;
}

}  // namespace

onnxc_status Session::start(int64_t threads, onnxc_error* error) {
  if (const onnxc_status status = engine_.start(threads, model_.context(), error)) return status;
  engine_.seed().set_arbitrary();
  const Table<Program>& programs = model_.flavor().programs;
  size_t axes = 0;
  for (const Port& port : library_.outputs) axes += port.axes.count;
  bool allocated = inputs_.allocate() && outputs_.allocate() && states_.allocate() &&
                   executors_.allocate(programs.count) && input_shapes_.allocate(programs[0].inputs.count) &&
                   input_memory_.allocate(library_.inputs.count) && output_memory_.allocate(library_.outputs.count) &&
                   output_shapes_.allocate(axes) && engine_.profile().totals.allocate(library_.info.launch_count);
  for (size_t k = 0; allocated && k < programs.count; ++k) {
    allocated = executors_[k].start(programs[k], engine_, model_.weights());
  }
  for (const Program& program : model_.flavor().untied)
    allocated = allocated && untied_.start(program, engine_, model_.weights());
  return allocated ? engine_.finish(error) : fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate a session");
}

onnxc_status Session::call(bool run, const onnxc_value* inputs, size_t input_count, onnxc_value* outputs,
                           size_t output_count, onnxc_error* error) {
  if (const onnxc_status status = inputs_.match(inputs, input_count, error)) return status;
  if (const onnxc_status status = outputs_.match(outputs, output_count, error)) return status;
  names_differ_ = false;
  for (size_t k = 0; k < general().program().inputs.count; ++k) {
    if (const onnxc_status status = accept_input(run, k, error)) return status;
  }
  Executor& executor = names_differ_ ? untied_ : choose_program();
  if (const onnxc_status status = names_differ_ ? prepare_untied(error) : executor.update_sizes(error)) return status;
  if (run) {
    const onnxc_status status = execute(executor, error);
    // Also after a failure, nothing may still be using the caller's memory.
    const onnxc_status finished = engine_.finish(status == ONNXC_OK ? error : nullptr);
    if (engine_.queue() != nullptr) device::forget_borrowed(engine_.queue());
    if (status != ONNXC_OK || finished != ONNXC_OK) return status != ONNXC_OK ? status : finished;
    states_.take_back(executor);
  }
  describe_outputs(executor, run);
  return ONNXC_OK;
}

onnxc_status Session::accept_input(bool run, size_t position, onnxc_error* error) {
  const size_t first_state = general().program().inputs.count - library_.states.count;
  if (position == first_state && Sequences::are_in(library_)) {
    if (const onnxc_status status = sequences_.prepare(run, general(), error)) return status;
  }
  if (position >= first_state) return accept_shape(position, states_.shape(position - first_state, general()), error);
  if (position >= library_.inputs.count) {
    return accept_shape(position, model_.loaded(position - library_.inputs.count).shape, error);
  }
  const Port& port = library_.inputs[position];
  const onnxc_value_info& info = *library_.input_infos[position];
  const onnxc_value* value = inputs_[position];
  if (value == nullptr) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "input %s is missing; expected %s", port.quoted_name, port.type_text);
  }
  if (value->kind != ONNXC_TENSOR && value->kind != ONNXC_DEVICE_TENSOR) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "input %s: expected kind ONNXC_TENSOR", port.quoted_name);
  }
  if (value->shape == nullptr && value->rank != 0) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "input %s: the shape is NULL", port.quoted_name);
  }
  if (value->type != info.type || value->rank != info.rank) {
    return refuse_input(position, value->type, value->shape, value->rank, "", error);
  }
  return accept_shape(position, value->shape, error);
}

onnxc_status Session::accept_shape(size_t position, const int64_t* shape, onnxc_error* error) {
  Executor& executor = general();
  const Table<Port>& ports = executor.program().inputs;
  const onnxc_value_info& info = *library_.input_infos[position];
  const auto refuse = [&](const Text& detail) {
    return refuse_input(position, info.type, shape, info.rank, detail.c_str(), error);
  };
  input_shapes_[position] = shape;
  for (size_t k = 0; k < info.rank; ++k) {
    const Axis& axis = ports[position].axes[k];
    const char* name = info.dimension_names[k];
    if (shape[k] < axis.min || shape[k] > axis.max) {
      return refuse(name == nullptr ? Text() : Text().add("; axis %zu must be from %ld to %ld", k, axis.min, axis.max));
    }
    if (name == nullptr) continue;
    if (axis.first_input == position && axis.first_axis == k) executor.set_size(axis.size, shape[k]);
    if (shape[k] == executor.value(axis.size) || names_differ_) continue;
    Text detail;
    detail.add("; ").add_quoted(name).add(" is %ld on axis %u of input %s", executor.value(axis.size), axis.first_axis,
                                          ports[axis.first_input].quoted_name);
    if (model_.flavor().untied.count == 0) return refuse(detail);
    names_differ_ = true;
    refuse_input(position, info.type, shape, info.rank, detail.c_str(), &difference_);
  }
  return ONNXC_OK;
}

onnxc_status Session::refuse_input(size_t position, onnxc_type type, const int64_t* shape, size_t rank,
                                   const char* detail, onnxc_error* error) const {
  const Port& port = general().program().inputs[position];
  Text given;
  add_type(given, library_, type, shape, rank);
  if (position < library_.inputs.count) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "input %s: expected %s, got %s%s", port.quoted_name, port.type_text,
                given.c_str(), detail);
  }
  return fail(error, ONNXC_INVALID_ARGUMENT, "state %s: expected %s, and it holds %s%s; reset the state to start anew",
              port.quoted_name, port.type_text, given.c_str(), detail);
}

bool Session::offer_shapes(Executor& executor) const {
  const Table<Port>& ports = executor.program().inputs;
  for (size_t k = 0; k < ports.count; ++k) {
    if (!fits(ports[k], input_shapes_[k], input_shapes_)) return false;
  }
  for (size_t k = 0; k < ports.count; ++k) {
    const int64_t* size = input_shapes_[k];
    for (const Axis& axis : ports[k].axes) executor.set_size(axis.size, *size++);
  }
  return true;
}

Executor& Session::choose_program() {
  for (Executor* executor = executors_.begin(); executor != &general(); ++executor) {
    if (offer_shapes(*executor)) return *executor;
  }
  return general();
}

onnxc_status Session::prepare_untied(onnxc_error* error) {
  if (offer_shapes(untied_) && untied_.update_sizes(nullptr) == ONNXC_OK) return ONNXC_OK;
  return fail(error, ONNXC_INVALID_ARGUMENT, "%s", difference_.message);
}

onnxc_status Session::execute(Executor& executor, onnxc_error* error) {
  const Program& program = executor.program();
  for (size_t k = 0; k < library_.inputs.count; ++k) {
    if (const onnxc_status status = place_input(executor, k, error)) return status;
  }
  for (size_t k = library_.inputs.count; k < program.inputs.count - library_.states.count; ++k) {
    executor.cell(program.inputs[k].cell) = model_.loaded(k - library_.inputs.count).memory.pointer().plus(0);
  }
  for (size_t k = 0; k < library_.outputs.count; ++k) {
    if (const onnxc_status status = place_output(executor, k, error)) return status;
  }
  for (size_t k = 0; k < library_.outputs.count; ++k) {
    if (const onnxc_status status = refuse_overlaps(executor, k, error)) return status;
  }
  if (const onnxc_status status = states_.lend(executor, error)) return status;
  if (const onnxc_status status = executor.start_run(error)) return status;
  for (size_t k = 0; k < library_.outputs.count; ++k) {
    if (outputs_[k] == nullptr) continue;
    const Port& port = program.outputs[k];
    Sides held = port.sides;
    if (const onnxc_status status = engine_.start_transfer(executor.cell(port.cell), executor.value(port.bytes), held,
                                                           side_of(*outputs_[k]), error)) {
      return status;
    }
  }
  return executor.wait_for_device(error);
}

onnxc_status Session::place(Executor& executor, const Port& port, const void* memory, Sides given, Mirror& mirror,
                            onnxc_error* error) {
  Pointer& cell = executor.cell(port.cell);
  cell = {static_cast<char*>(const_cast<void*>(memory)), 0, nullptr};
  if (engine_.queue() == nullptr) {
    if (given == on_host) return ONNXC_OK;
    return fail(error, ONNXC_INVALID_ARGUMENT, "%s is on a device, and the model runs on the CPU", port.quoted_name);
  }
  const int64_t bytes = executor.value(port.bytes);
  if (const onnxc_status status =
          engine_.reserve(mirror, bytes, on_both & ~given, Engine::Contents::drop, port.quoted_name, error)) {
    return status;
  }
  if (given == on_host) {
    cell.device = mirror.pointer().device;
    return ONNXC_OK;
  }
  char* address = nullptr;
  const onnxc_status status = bytes > 0 ? device::borrow(engine_.queue(), memory, bytes, &address, error) : ONNXC_OK;
  cell = {mirror.host().data(), reinterpret_cast<uintptr_t>(address), nullptr};
  if (status != ONNXC_OK || cell.device % device::buffer_alignment == 0) return status;
  return fail(error, ONNXC_INVALID_ARGUMENT, "%s is not aligned to %ld bytes on the device", port.quoted_name,
              device::buffer_alignment);
}

onnxc_status Session::place_input(Executor& executor, size_t position, onnxc_error* error) {
  const Port& port = executor.program().inputs[position];
  const onnxc_value& value = *inputs_[position];
  const int64_t bytes = executor.value(port.bytes);
  if (value.data == nullptr && bytes > 0) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "input %s: the data is NULL", port.quoted_name);
  }
  Sides held = side_of(value);
  if (const onnxc_status status = check_alignment(value.data, "input", port, error)) return status;
  if (const onnxc_status status = place(executor, port, value.data, held, input_memory_[position], error))
    return status;
  return engine_.transfer(executor.cell(port.cell), bytes, held, port.sides, error);
}

onnxc_status Session::place_output(Executor& executor, size_t position, onnxc_error* error) {
  const Port& port = executor.program().outputs[position];
  const onnxc_value* value = outputs_[position];
  if (value == nullptr || value->buffer == nullptr) {
    executor.cell(port.cell) = output_memory_[position].pointer();
    if (value == nullptr || side_of(*value) == on_host) return ONNXC_OK;
    return fail(error, ONNXC_INVALID_ARGUMENT, "output %s needs a buffer to be left on the device", port.quoted_name);
  }
  if (library_.outputs[position].depends_on_data != 0 || port.depends_on_data != 0) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "output %s cannot have a buffer, as its size depends on the data",
                port.quoted_name);
  }
  if (const auto bytes = static_cast<size_t>(executor.value(port.bytes)); value->capacity < bytes) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "output %s needs %zu bytes, and its buffer holds %zu", port.quoted_name,
                bytes, value->capacity);
  }
  if (const onnxc_status status = check_alignment(value->buffer, "output", port, error)) return status;
  return place(executor, port, value->buffer, side_of(*value), output_memory_[position], error);
}

onnxc_status Session::refuse_overlaps(Executor& executor, size_t output, onnxc_error* error) {
  const Program& program = executor.program();
  const auto overlaps = [&](const Port& a, const Port& b) {
    const auto memory_of = [&](const Port& port, Sides side) -> Bytes {
      const Pointer& cell = executor.cell(port.cell);
      if (cell.mirror == nullptr) {
        return {side == on_host ? reinterpret_cast<uintptr_t>(cell.host) : cell.device, executor.value(port.bytes)};
      }
      return {side == on_host ? reinterpret_cast<uintptr_t>(cell.host) : 0, cell.mirror->host().capacity()};
    };
    return overlap(memory_of(a, on_host), memory_of(b, on_host)) ||
           overlap(memory_of(a, on_device), memory_of(b, on_device));
  };
  const Port& port = program.outputs[output];
  for (size_t k = 0; k < library_.inputs.count; ++k) {
    if (!overlaps(port, program.inputs[k])) continue;
    return fail(error, ONNXC_INVALID_ARGUMENT, "input %s overlaps the memory that output %s is written to",
                program.inputs[k].quoted_name, port.quoted_name);
  }
  for (size_t k = 0; k < output; ++k) {
    if (!overlaps(port, program.outputs[k])) continue;
    return fail(error, ONNXC_INVALID_ARGUMENT, "outputs %s and %s overlap", program.outputs[k].quoted_name,
                port.quoted_name);
  }
  return ONNXC_OK;
}

void Session::describe_outputs(Executor& executor, bool after_run) {
  const auto known = [&](Slot slot, uint32_t depends_on_data) {
    return after_run || depends_on_data == 0 ? executor.value(slot) : ONNXC_UNKNOWN;
  };
  int64_t* next_size = output_shapes_.begin();
  for (size_t k = 0; k < library_.outputs.count; ++k) {
    const Port& port = executor.program().outputs[k];
    const int64_t* shape = next_size;
    for (const Axis& axis : port.axes) *next_size++ = known(axis.size, axis.depends_on_data);
    onnxc_value* value = outputs_[k];
    if (value == nullptr) continue;
    const bool on_device = value->kind == ONNXC_DEVICE_TENSOR;
    value->kind = on_device ? ONNXC_DEVICE_TENSOR : ONNXC_TENSOR;
    value->type = library_.output_infos[k]->type;
    value->rank = port.axes.count;
    value->shape = shape;
    value->bytes = known(port.bytes, library_.outputs[k].depends_on_data | port.depends_on_data);
    value->data = on_device ? value->buffer : executor.cell(port.cell).host;
    if (!after_run) value->data = nullptr;
  }
}

}  // namespace onnxc::runtime
