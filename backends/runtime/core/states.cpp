#include "backends/runtime/core/states.h"

namespace onnxc::runtime {
namespace {

/// Attention reads a cache about an eighth faster from huge pages, but they also fill the room that is not used yet.
constexpr uint64_t most_room_on_huge_pages = 256 << 20;

/// The port of state `k` among a program's inputs or outputs, which end with the states.
const Port& port_of(const Table<Port>& ports, const Library& library, size_t k) {
  return ports[ports.count - library.states.count + k];
}

void copy_rows(char* target, int64_t target_pitch, const char* source, int64_t source_pitch, int64_t count,
               int64_t bytes) {
  for (int64_t row = 0; row < count && bytes > 0; ++row) {
    memmove(target + row * target_pitch, source + row * source_pitch, bytes);
  }
}

}  // namespace

bool States::allocate() { return arguments_.allocate() && held_.allocate(library_.states.count); }

States::Rows States::rows_of(size_t k, const int64_t* shape) const {
  const State& state = library_.states[k];
  const Port& port = library_.state_ports[k];
  Rows rows{1, port.alignment, port.alignment};
  bool overflows = false;
  for (int64_t axis = 0; axis < static_cast<int64_t>(port.axes.count); ++axis) {
    const int64_t room = axis == state.axis && state.has_room != 0 ? state.capacity : shape[axis];
    if (axis < state.axis) {
      overflows |= __builtin_mul_overflow(rows.count, shape[axis], &rows.count);
    } else {
      overflows |= __builtin_mul_overflow(rows.used, shape[axis], &rows.used);
      overflows |= __builtin_mul_overflow(rows.pitch, room, &rows.pitch);
    }
  }
  int64_t bytes = 0;
  return overflows || __builtin_mul_overflow(rows.count, rows.pitch, &bytes) ? Rows{-1, 0, 0} : rows;
}

const int64_t* States::shape(size_t k, const Executor& general) {
  Held& held = held_[k];
  const int64_t first_value = library_.states[k].first_value;
  for (size_t axis = 0; !held.is_set && axis < library_.state_ports[k].axes.count; ++axis) {
    held.shape[axis] = first_value >= 0 ? model_.loaded(first_value).shape[axis]
                                        : general.value(general.program().first_shapes[k][axis]);
  }
  return held.shape;
}

onnxc_status States::reserve(size_t k, const int64_t* shape, onnxc_error* error) {
  const Rows rows = rows_of(k, shape);
  if (rows.count < 0) {
    return fail(error, ONNXC_OUT_OF_MEMORY, "state %s is too large", library_.state_ports[k].quoted_name);
  }
  const auto share = static_cast<int64_t>(most_room_on_huge_pages / library_.states.count);
  held_[k].memory().host().allow_huge_pages(library_.states[k].has_room == 0 || rows.bytes() <= share);
  return engine_.reserve(held_[k].memory(), rows.bytes(), on_both, Engine::Contents::keep, "the state", error);
}

onnxc_status States::bring(size_t k, Sides wanted, onnxc_error* error) {
  Held& held = held_[k];
  const Rows rows = rows_of(k, held.shape);
  if (!held.is_set) {
    if (const onnxc_status status = reserve(k, held.shape, error)) return status;
    char* memory = held.memory().host().data();
    if (const int64_t first_value = library_.states[k].first_value; first_value >= 0) {
      copy_rows(memory, rows.pitch, model_.loaded(first_value).memory.host().data(), rows.used, rows.count, rows.used);
    } else {
      for (int64_t row = 0; row < rows.count && rows.used > 0; ++row) memset(memory + row * rows.pitch, 0, rows.used);
    }
    held.sides = rows.used == 0 ? on_both : on_host;
  }
  return engine_.transfer(held.memory().pointer(), rows.bytes(), held.sides, wanted, error);
}

onnxc_status States::lend(Executor& executor, onnxc_error* error) {
  const Program& program = executor.program();
  for (size_t k = 0; k < library_.states.count; ++k) {
    const Port& input = port_of(program.inputs, library_, k);
    const Port& output = port_of(program.outputs, library_, k);
    if (const onnxc_status status = bring(k, input.sides, error)) return status;
    executor.cell(input.cell) = held_[k].memory().pointer().plus(0);
    executor.cell(output.cell) = held_[k].spare().pointer();
  }
  return ONNXC_OK;
}

void States::take_back(const Executor& executor) {
  for (size_t k = 0; k < library_.states.count; ++k) {
    const Port& port = port_of(executor.program().outputs, library_, k);
    Held& held = held_[k];
    held.is_set = true;
    // A merged decoder gives an empty placeholder for the encoder's keys and values once it has them.
    const bool is_placeholder = port.in_place == 0 && executor.value(port.bytes) == 0;
    if (is_placeholder && library_.states[k].ignores_empty != 0) continue;
    for (size_t axis = 0; axis < port.axes.count; ++axis) held.shape[axis] = executor.value(port.axes[axis].size);
    if (port.in_place == 0) held.current = 1 - held.current;
    held.sides = port.sides;
  }
}

void States::reset() {
  for (Held& held : held_) held.is_set = false;
}

onnxc_status States::get(const Executor& general, onnxc_value* values, size_t count, onnxc_error* error) {
  if (const onnxc_status status = arguments_.match(values, count, error)) return status;
  for (size_t k = 0; k < library_.states.count; ++k) {
    if (arguments_[k] == nullptr) continue;
    shape(k, general);
    if (const onnxc_status status = get(k, *arguments_[k], error)) return status;
  }
  return ONNXC_OK;
}

onnxc_status States::get(size_t k, onnxc_value& value, onnxc_error* error) {
  Held& held = held_[k];
  if (const onnxc_status status = bring(k, on_host, error)) return status;
  const Rows rows = rows_of(k, held.shape);
  const int64_t bytes = rows.count * rows.used;
  if (value.buffer == nullptr) {
    if (!held.spare().host().reserve(bytes))
      return fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate a copy of the state");
  } else if (value.capacity < static_cast<size_t>(bytes)) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "state %s needs %ld bytes, and its buffer holds %zu",
                library_.state_ports[k].quoted_name, bytes, value.capacity);
  }
  char* target = value.buffer != nullptr ? static_cast<char*>(value.buffer) : held.spare().host().data();
  copy_rows(target, rows.used, held.memory().host().data(), rows.pitch, rows.count, rows.used);
  value.kind = ONNXC_TENSOR;
  value.type = library_.info.states[k]->type;
  value.rank = library_.info.states[k]->rank;
  value.shape = held.shape;
  value.data = target;
  value.bytes = bytes;
  return ONNXC_OK;
}

onnxc_status States::check(size_t k, const onnxc_value& value, onnxc_error* error) const {
  const Port& port = library_.state_ports[k];
  const State& state = library_.states[k];
  if (value.kind != ONNXC_TENSOR || (value.shape == nullptr && value.rank != 0)) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "state %s: expected kind ONNXC_TENSOR and a shape", port.quoted_name);
  }
  bool fits = value.type == library_.info.states[k]->type && value.rank == port.axes.count;
  for (size_t axis = 0; fits && axis < value.rank; ++axis) {
    fits = value.shape[axis] >= port.axes[axis].min && value.shape[axis] <= port.axes[axis].max;
  }
  if (!fits) {
    Text given;
    add_type(given, library_, value.type, value.shape, value.rank);
    return fail(error, ONNXC_INVALID_ARGUMENT, "state %s: expected %s, got %s", port.quoted_name, port.type_text,
                given.c_str());
  }
  // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): with an axis, the rank is not 0.
  if (state.axis >= 0 && value.shape[state.axis] > state.capacity) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "state %s: %ld positions are more than its capacity of %ld",
                port.quoted_name, value.shape[state.axis], state.capacity);
  }
  const Rows rows = rows_of(k, value.shape);
  if (value.data != nullptr || rows.count == 0 || rows.used == 0) return ONNXC_OK;
  return fail(error, ONNXC_INVALID_ARGUMENT, "state %s: the data is NULL", port.quoted_name);
}

onnxc_status States::set(const onnxc_value* values, size_t count, onnxc_error* error) {
  if (const onnxc_status status = arguments_.match(values, count, error)) return status;
  for (size_t k = 0; k < library_.states.count; ++k) {
    if (arguments_[k] == nullptr) continue;
    if (const onnxc_status status = check(k, *arguments_[k], error)) return status;
    if (const onnxc_status status = reserve(k, arguments_[k]->shape, error)) return status;
  }
  for (size_t k = 0; k < library_.states.count; ++k) {
    const onnxc_value* value = arguments_[k];
    if (value == nullptr) continue;
    Held& held = held_[k];
    for (size_t axis = 0; axis < value->rank; ++axis) held.shape[axis] = value->shape[axis];
    const Rows rows = rows_of(k, held.shape);
    copy_rows(held.memory().host().data(), rows.pitch, static_cast<const char*>(value->data), rows.used, rows.count,
              rows.used);
    held.sides = on_host;
    held.is_set = true;
  }
  return ONNXC_OK;
}

onnxc_status States::resize(size_t k, const int64_t* shape, onnxc_error* error) {
  if (const onnxc_status status = reserve(k, shape, error)) return status;
  Held& held = held_[k];
  for (size_t axis = 0; axis < library_.state_ports[k].axes.count; ++axis) held.shape[axis] = shape[axis];
  held.sides = on_host;
  held.is_set = true;
  return ONNXC_OK;
}

void States::relocate(size_t k, int64_t kept, int64_t room) {
  Held& held = held_[k];
  if (!held.spare().host().reserve(room)) return;
  if (kept > 0) memcpy(held.spare().host().data(), data(k), kept);
  held.current = 1 - held.current;
  held.spare().~Mirror();
  new (&held.spare()) Mirror();
}

bool States::is_longer(size_t k, int64_t length) const {
  const State& state = library_.states[k];
  return state.axis >= 0 && held_[k].is_set && held_[k].shape[state.axis] > length;
}

int64_t States::length() const {
  int64_t longest = 0;
  for (size_t k = 0; k < library_.states.count; ++k) {
    if (is_longer(k, longest)) longest = held_[k].shape[library_.states[k].axis];
  }
  return longest;
}

onnxc_status States::rewind(int64_t length, onnxc_error* error) {
  const int64_t now = this->length();
  if (length < 0 || length > now) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "cannot rewind to %ld positions: the state holds %ld", length, now);
  }
  if (length == 0) reset();
  if (length == 0 || length == now) return ONNXC_OK;
  for (size_t k = 0; k < library_.states.count; ++k) {
    if (library_.states[k].rewind == State::Rewind::refuse) {
      return fail(error, ONNXC_INVALID_ARGUMENT,
                  "state %s keeps no record of earlier positions, so it cannot be rewound; save it with get_state",
                  library_.state_ports[k].quoted_name);
    }
    if (!is_longer(k, length) || library_.states[k].has_room != 0) continue;
    if (const onnxc_status status = bring(k, on_host, error)) return status;
  }
  for (size_t k = 0; k < library_.states.count; ++k) {
    if (!is_longer(k, length)) continue;
    Held& held = held_[k];
    const int64_t old_pitch = rows_of(k, held.shape).pitch;
    held.shape[library_.states[k].axis] = length;
    if (library_.states[k].has_room != 0) continue;
    const Rows rows = rows_of(k, held.shape);
    copy_rows(held.memory().host().data(), rows.pitch, held.memory().host().data(), old_pitch, rows.count, rows.used);
    held.sides = on_host;
  }
  return ONNXC_OK;
}

}  // namespace onnxc::runtime
