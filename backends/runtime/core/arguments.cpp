#include "backends/runtime/core/arguments.h"

namespace onnxc::runtime {

onnxc_status check_struct(const void* item, size_t known_size, const char* type_name, onnxc_error* error) {
  // A larger size is taken for a field that was never set.
  constexpr size_t largest_size = 4096;
  const size_t size = *static_cast<const size_t*>(item);
  if (size < known_size || size > largest_size || size % alignof(size_t) != 0) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "struct_size is %zu, expected sizeof(%s)", size, type_name);
  }
  for (size_t k = known_size; k < size; ++k) {
    if (static_cast<const char*>(item)[k] == 0) continue;
    return fail(error, ONNXC_UNSUPPORTED, "a field of %s is set that this library is too old to know", type_name);
  }
  return ONNXC_OK;
}

void add_type(Text& text, const Library& library, onnxc_type type, const int64_t* shape, size_t rank) {
  const auto code = static_cast<uint32_t>(type);
  if (code < library.type_names.count && library.type_names[code] != nullptr) {
    text.add("%s ", library.type_names[code]);
  } else {
    text.add("type %d ", type);
  }
  text.add_shape(shape, rank);
}

onnxc_status Arguments::match(const onnxc_value* values, size_t count, onnxc_error* error) {
  for (onnxc_value*& value : values_) value = nullptr;
  if (values == nullptr && count != 0) return fail(error, ONNXC_INVALID_ARGUMENT, "the array of %ss is NULL", noun_);
  char* next = reinterpret_cast<char*>(const_cast<onnxc_value*>(values));
  for (size_t k = 0; k < count; ++k, next += values->struct_size) {
    if (const onnxc_status status = check_struct(next, sizeof(onnxc_value), "onnxc_value", error)) {
      return status;
    }
    auto* value = reinterpret_cast<onnxc_value*>(next);
    const size_t position = value->name == nullptr ? k : find(value->name, k);
    if (position >= ports_.count) {
      if (value->name != nullptr) return refuse_name(value->name, error);
      return fail(error, ONNXC_INVALID_ARGUMENT, "too many %ss: got %zu, and the model has %lu", noun_, count,
                  ports_.count);
    }
    if (values_[position] != nullptr) {
      return fail(error, ONNXC_INVALID_ARGUMENT, "%s %s is given twice", noun_, ports_[position].quoted_name);
    }
    values_[position] = value;
  }
  return ONNXC_OK;
}

size_t Arguments::find(const char* name, size_t guess) const {
  size_t taken = ports_.count;
  for (size_t step = 0; step < ports_.count; ++step) {
    const size_t position = (guess + step) % ports_.count;
    if (strcmp(infos_[position]->name, name) != 0) continue;
    // A model may list one output twice.
    if (values_[position] == nullptr) return position;
    taken = position;
  }
  return taken;
}

onnxc_status Arguments::refuse_name(const char* name, onnxc_error* error) const {
  Text text;
  text.add("the model has no %s ", noun_).add_quoted(name);
  for (size_t k = 0; k < ports_.count; ++k) text.add("%s%s", k == 0 ? "; it has " : ", ", ports_[k].quoted_name);
  return fail(error, ONNXC_INVALID_ARGUMENT, "%s", text.c_str());
}

}  // namespace onnxc::runtime
