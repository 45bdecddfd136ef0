#include "backends/runtime/core/bundles.h"

#include "backends/runtime/core/text.h"

namespace onnxc::runtime {
namespace {

constexpr int64_t layout_width = 2 + ONNXC_LARGEST_ITEM_RANK;

/// Negative if a size is, or on overflow.
int64_t count_elements(const int64_t* shape, size_t rank) {
  int64_t count = shape == nullptr && rank != 0 ? -1 : 1;
  for (size_t axis = 0; axis < rank && count >= 0; ++axis) {
    if (shape[axis] < 0 || __builtin_mul_overflow(count, shape[axis], &count)) return -1;
  }
  return count;
}

bool is_plain(const onnxc_value_info& info) {
  return info.kind == ONNXC_TENSOR && info.type != ONNXC_STRING && info.optional == 0;
}

onnxc_status refuse(const Port& port, const char* problem, onnxc_error* error) {
  return fail(error, ONNXC_INVALID_ARGUMENT, "input %s: %s; expected %s", port.quoted_name, problem, port.type_text);
}

onnxc_status out_of_memory(onnxc_error* error) {
  return fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate memory for strings or a sequence");
}

/// A later caller may have longer structs.
const onnxc_value& item_at(const onnxc_value& sequence, size_t at) {
  return *reinterpret_cast<const onnxc_value*>(reinterpret_cast<const char*>(sequence.items) +
                                               at * sequence.items->struct_size);
}

/// Copies what a session sets, and keeps what the caller did.
void describe(onnxc_value& value, const onnxc_value& part) {
  value.type = part.type;
  value.rank = part.rank;
  value.shape = part.shape;
  value.data = part.data;
  value.bytes = part.bytes;
}

}  // namespace

bool Bundles::allocate() {
  return inputs_.allocate() && outputs_.allocate() && input_parts_.allocate(library_.inputs.count) &&
         output_parts_.allocate(library_.outputs.count) && input_memory_.allocate(library_.inputs.count) &&
         output_memory_.allocate(library_.outputs.count);
}

onnxc_status Bundles::call(Session& session, bool run, const onnxc_value* inputs, size_t input_count,
                           onnxc_value* outputs, size_t output_count, onnxc_error* error) {
  if (const onnxc_status status = inputs_.match(inputs, input_count, error)) return status;
  if (const onnxc_status status = outputs_.match(outputs, output_count, error)) return status;
  for (size_t k = 0; k < library_.caller_inputs.count; ++k) {
    if (const onnxc_status status = split_input(k, error)) return status;
  }
  for (onnxc_value& part : output_parts_) part = onnxc_output(nullptr, nullptr, 0);
  for (size_t k = 0; k < library_.caller_outputs.count; ++k) {
    const Port& port = library_.caller_outputs[k];
    if (outputs_[k] == nullptr || outputs_[k]->buffer == nullptr) continue;
    if (!is_plain(*library_.info.outputs[k])) {
      return fail(error, ONNXC_INVALID_ARGUMENT, "output %s cannot have a buffer, as it is %s", port.quoted_name,
                  port.type_text);
    }
    output_parts_[port.first_part] = onnxc_output(nullptr, outputs_[k]->buffer, outputs_[k]->capacity);
    if (outputs_[k]->kind == ONNXC_DEVICE_TENSOR) output_parts_[port.first_part].kind = ONNXC_DEVICE_TENSOR;
  }
  if (const onnxc_status status = session.call(run, input_parts_.begin(), library_.inputs.count, output_parts_.begin(),
                                               library_.outputs.count, error)) {
    return status;
  }
  for (size_t k = 0; k < library_.caller_outputs.count; ++k) {
    if (const onnxc_status status = join_output(k, run, error)) return status;
  }
  return ONNXC_OK;
}

onnxc_status Bundles::split_input(size_t position, onnxc_error* error) {
  const Port& port = library_.caller_inputs[position];
  const onnxc_value_info& info = *library_.info.inputs[position];
  const onnxc_value* value = inputs_[position];
  if (info.optional != 0) {
    static constexpr char flags[] = {0, 1};
    const bool present = value != nullptr && value->kind != ONNXC_ABSENT;
    input_parts_[port.first_part + port.part_count - 1] =
        onnxc_input(nullptr, ONNXC_BOOL, 0, nullptr, &flags[present ? 1 : 0]);
    if (!present) return split_absent(port.first_part, port.part_count - 1, error);
  }
  if (value == nullptr) return refuse(port, "it is missing", error);
  if (info.kind == ONNXC_MAP) return split_map(*value, port, info, error);
  const bool on_device = value->kind == ONNXC_DEVICE_TENSOR && is_plain(info);
  if (value->kind != info.kind && !on_device) return refuse(port, "it is of another kind", error);
  if (info.kind == ONNXC_SEQUENCE) return split_sequence(*value, port, error);
  if (info.type == ONNXC_STRING) return split_strings(*value, port, port.first_part, error);
  input_parts_[port.first_part] = onnxc_input(nullptr, value->type, value->rank, value->shape, value->data);
  input_parts_[port.first_part].kind = value->kind;
  return ONNXC_OK;
}

onnxc_status Bundles::make_part(size_t k, onnxc_error* error) {
  const onnxc_value_info& info = *library_.input_infos[k];
  Part& part = input_memory_[k];
  int64_t bytes = count_elements(part.shape, info.rank);
  if (bytes < 0 || __builtin_mul_overflow(bytes, library_.inputs[k].alignment, &bytes) ||
      !part.storage.reserve_fresh(bytes)) {
    return out_of_memory(error);
  }
  memset(part.storage.data(), 0, bytes);
  input_parts_[k] = onnxc_input(nullptr, info.type, info.rank, part.shape, part.storage.data());
  return ONNXC_OK;
}

onnxc_status Bundles::split_absent(size_t first, size_t count, onnxc_error* error) {
  for (size_t k = first; k < first + count; ++k) {
    int64_t* size = input_memory_[k].shape;
    for (const Axis& axis : library_.inputs[k].axes) *size++ = axis.min;
    if (const onnxc_status status = make_part(k, error)) return status;
  }
  return ONNXC_OK;
}

onnxc_status Bundles::split_strings(const onnxc_value& value, const Port& port, size_t k, onnxc_error* error) {
  if (value.type != ONNXC_STRING) return refuse(port, "it does not hold strings", error);
  const int64_t count = value.rank + 1 == library_.inputs[k].axes.count ? count_elements(value.shape, value.rank) : -1;
  if (count < 0) return refuse(port, "its shape does not fit", error);
  const auto* strings = static_cast<const onnxc_string*>(value.data);
  int64_t width = 0;
  for (int64_t at = 0; at < count; ++at) {
    if (strings == nullptr || (strings[at].data == nullptr && strings[at].size != 0))
      return refuse(port, "its data is NULL", error);
    if (strings[at].size > INT64_MAX) return out_of_memory(error);
    width = max(width, static_cast<int64_t>(strings[at].size));
  }
  Part& part = input_memory_[k];
  for (size_t axis = 0; axis < value.rank; ++axis) part.shape[axis] = value.shape[axis];
  part.shape[value.rank] = width;
  if (const onnxc_status status = make_part(k, error)) return status;
  for (int64_t at = 0; at < count; ++at) {
    if (strings[at].size != 0) memcpy(part.storage.data() + at * width, strings[at].data, strings[at].size);
  }
  return ONNXC_OK;
}

onnxc_status Bundles::split_map(const onnxc_value& value, const Port& port, const onnxc_value_info& info,
                                onnxc_error* error) {
  if (value.kind != ONNXC_SEQUENCE || value.item_count != 2 || value.items == nullptr)
    return refuse(port, "it is not a sequence of the keys and the values", error);
  for (size_t at = 0; at < value.item_count; ++at) {
    const onnxc_value& item = item_at(value, at);
    const size_t k = port.first_part + at;
    if (const onnxc_status status = check_struct(&item, sizeof item, "onnxc_value", error)) return status;
    if (item.kind != ONNXC_TENSOR || item.type != (at == 0 ? info.type : info.value_type))
      return refuse(port, at == 0 ? "the keys have another type" : "the values have another type", error);
    if (item.rank != 1 || item.shape == nullptr || item.shape[0] != value.items->shape[0])
      return refuse(port, "the keys and the values are not vectors of one length", error);
    input_parts_[k] = onnxc_input(nullptr, item.type, item.rank, item.shape, item.data);
    if (item.type != ONNXC_STRING) continue;
    if (const onnxc_status status = split_strings(item, port, k, error)) return status;
  }
  return ONNXC_OK;
}

onnxc_status Bundles::split_sequence(const onnxc_value& value, const Port& port, onnxc_error* error) {
  const size_t k = port.first_part;
  if (value.items == nullptr && value.item_count != 0) return refuse(port, "its items are NULL", error);
  int64_t total = 0;
  for (size_t at = 0; at < value.item_count; ++at) {
    const onnxc_value& item = item_at(value, at);
    if (const onnxc_status status = check_struct(&item, sizeof item, "onnxc_value", error)) return status;
    if (item.kind != ONNXC_TENSOR || item.type != library_.input_infos[k]->type)
      return refuse(port, "an item has another type", error);
    const int64_t count = item.rank <= ONNXC_LARGEST_ITEM_RANK ? count_elements(item.shape, item.rank) : -1;
    if (count < 0 || __builtin_add_overflow(total, count, &total))
      return refuse(port, "the shape of an item is out of range", error);
    if (count > 0 && item.data == nullptr) return refuse(port, "the data of an item is NULL", error);
  }
  input_memory_[k].shape[0] = total;
  input_memory_[k + 1].shape[0] = static_cast<int64_t>(value.item_count);
  input_memory_[k + 1].shape[1] = layout_width;
  if (const onnxc_status status = make_part(k, error)) return status;
  if (const onnxc_status status = make_part(k + 1, error)) return status;
  const int64_t element_bytes = library_.inputs[k].alignment;
  auto* row = reinterpret_cast<int64_t*>(input_memory_[k + 1].storage.data());
  int64_t start = 0;
  for (size_t at = 0; at < value.item_count; ++at, row += layout_width) {
    const onnxc_value& item = item_at(value, at);
    const int64_t count = count_elements(item.shape, item.rank);
    row[0] = start;
    row[1] = static_cast<int64_t>(item.rank);
    for (size_t axis = 0; axis < item.rank; ++axis) row[2 + axis] = item.shape[axis];
    if (count > 0) memcpy(input_memory_[k].storage.data() + start * element_bytes, item.data, count * element_bytes);
    start += count;
  }
  return ONNXC_OK;
}

onnxc_status Bundles::join_output(size_t position, bool run, onnxc_error* error) {
  if (outputs_[position] == nullptr) return ONNXC_OK;
  onnxc_value& value = *outputs_[position];
  const Port& port = library_.caller_outputs[position];
  const onnxc_value_info& info = *library_.info.outputs[position];
  value.kind = info.kind;
  value.item_count = 0;
  value.items = nullptr;
  describe(value, output_parts_[port.first_part]);
  if (is_plain(info)) return ONNXC_OK;
  const bool absent = run && info.optional != 0 &&
                      *static_cast<const char*>(output_parts_[port.first_part + port.part_count - 1].data) == 0;
  if (!run || absent || info.kind != ONNXC_TENSOR) {
    describe(value, {.type = info.type, .rank = info.rank, .shape = info.shape, .bytes = run ? 0 : ONNXC_UNKNOWN});
  }
  if (absent) value.kind = ONNXC_ABSENT;
  if (!run || absent) return ONNXC_OK;
  const bool done = info.kind == ONNXC_SEQUENCE ? join_sequence(port.first_part, value)
                    : info.kind == ONNXC_MAPS   ? join_maps(port.first_part, value)
                                                : info.type != ONNXC_STRING || join_strings(port.first_part, value);
  return done ? ONNXC_OK : out_of_memory(error);
}

bool Bundles::join_strings(size_t k, onnxc_value& value) {
  const onnxc_value& part = output_parts_[k];
  const int64_t count = count_elements(part.shape, part.rank - 1);
  int64_t bytes = 0;
  if (count < 0 || __builtin_mul_overflow(count, sizeof(onnxc_string), &bytes) ||
      !output_memory_[k].reserve_fresh(bytes))
    return false;
  auto* strings = reinterpret_cast<onnxc_string*>(output_memory_[k].data());
  const int64_t width = part.shape[part.rank - 1];
  for (int64_t at = 0; at < count; ++at) {
    onnxc_string& text = strings[at] = {static_cast<const char*>(part.data) + at * width, static_cast<size_t>(width)};
    while (text.size > 0 && text.data[text.size - 1] == '\0') --text.size;
  }
  describe(value, {.type = ONNXC_STRING, .rank = part.rank - 1, .shape = part.shape, .data = strings, .bytes = bytes});
  return true;
}

bool Bundles::join_sequence(size_t k, onnxc_value& value) {
  const onnxc_value& elements = output_parts_[k];
  const int64_t count = output_parts_[k + 1].shape[0];
  if (!output_memory_[k].reserve_fresh(count * static_cast<int64_t>(sizeof(onnxc_value)))) return false;
  auto* items = reinterpret_cast<onnxc_value*>(output_memory_[k].data());
  const int64_t element_bytes = library_.outputs[k].alignment;
  const auto* row = static_cast<const int64_t*>(output_parts_[k + 1].data);
  for (int64_t at = 0; at < count; ++at, row += layout_width) {
    items[at] = onnxc_input(nullptr, elements.type, row[1], row + 2,
                            static_cast<const char*>(elements.data) + row[0] * element_bytes);
    items[at].bytes = count_elements(row + 2, row[1]) * element_bytes;
  }
  value.item_count = count;
  value.items = items;
  return true;
}

bool Bundles::join_maps(size_t k, onnxc_value& value) {
  // The two parts are next to each other, and serve as the items.
  value.item_count = 2;
  value.items = &output_parts_[k];
  return value.type != ONNXC_STRING || join_strings(k, output_parts_[k]);
}

}  // namespace onnxc::runtime
