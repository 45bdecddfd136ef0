#pragma once

#include "backends/runtime/core/program.h"
#include "backends/runtime/core/text.h"
#include "backends/runtime/platform/memory.h"

namespace onnxc::runtime {

/// Checks the struct_size at `item`. A struct of a later version is accepted if its added fields are zero.
onnxc_status check_struct(const void* item, size_t known_size, const char* type_name, onnxc_error* error);

/// Copies a caller's struct into `options`, or zeros for null.
template <class Options>
onnxc_status read_options(const Options* given, const char* type_name, Options& options, onnxc_error* error) {
  options = {};
  if (given == nullptr) return ONNXC_OK;
  if (const onnxc_status status = check_struct(given, sizeof options, type_name, error)) return status;
  options = *given;
  return ONNXC_OK;
}

/// For a message: "int64 [2, 3]".
void add_type(Text& text, const Library& library, onnxc_type type, const int64_t* shape, size_t rank);

/// The values that a caller gave for a model's inputs, or for its outputs, by position in the model.
class Arguments {
 public:
  /// `noun` is "input", "output" or "state".
  Arguments(const char* noun, const Table<Port>& ports, const onnxc_value_info* const* infos)
      : noun_(noun), ports_(ports), infos_(infos) {}
  [[nodiscard]] bool allocate() { return values_.allocate(ports_.count); }

  /// Matches each of `values` to a port, by its name or its place.
  onnxc_status match(const onnxc_value* values, size_t count, onnxc_error* error);
  /// Null if the caller gave none.
  onnxc_value* operator[](size_t position) const { return values_[position]; }

 private:
  /// The number of ports if there is none. The search starts at `guess`.
  [[nodiscard]] size_t find(const char* name, size_t guess) const;
  onnxc_status refuse_name(const char* name, onnxc_error* error) const;

  const char* noun_;
  const Table<Port>& ports_;
  const onnxc_value_info* const* infos_;
  Array<onnxc_value*> values_;
};

}  // namespace onnxc::runtime
