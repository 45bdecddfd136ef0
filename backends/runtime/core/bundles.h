#pragma once

#include "backends/runtime/core/session.h"

namespace onnxc::runtime {

/// Serves a model with strings, sequences, optionals or maps among its inputs and outputs. It turns the caller's values
/// into the plain tensors that ir::Bundle describes, which are all that a Session knows, and back.
class Bundles {
 public:
  explicit Bundles(const Library& library)
      : library_(library),
        inputs_("input", library.caller_inputs, library.info.inputs),
        outputs_("output", library.caller_outputs, library.info.outputs) {}
  [[nodiscard]] bool allocate();

  /// Without `run`, it only describes the outputs.
  onnxc_status call(Session& session, bool run, const onnxc_value* inputs, size_t input_count, onnxc_value* outputs,
                    size_t output_count, onnxc_error* error);

 private:
  struct Part {
    Storage storage;
    int64_t shape[most_axes];
  };

  onnxc_status split_input(size_t position, onnxc_error* error);
  onnxc_status split_absent(size_t first, size_t count, onnxc_error* error);
  /// Into input part `k`.
  onnxc_status split_strings(const onnxc_value& value, const Port& port, size_t k, onnxc_error* error);
  onnxc_status split_map(const onnxc_value& value, const Port& port, const onnxc_value_info& info, onnxc_error* error);
  onnxc_status split_sequence(const onnxc_value& value, const Port& port, onnxc_error* error);
  /// Makes input part `k` zeros of its stored shape, in memory of the session.
  onnxc_status make_part(size_t k, onnxc_error* error);

  onnxc_status join_output(size_t position, bool run, onnxc_error* error);
  [[nodiscard]] bool join_strings(size_t k, onnxc_value& value);
  [[nodiscard]] bool join_sequence(size_t k, onnxc_value& value);
  [[nodiscard]] bool join_maps(size_t k, onnxc_value& value);

  const Library& library_;
  Arguments inputs_;
  Arguments outputs_;
  Array<onnxc_value> input_parts_;
  Array<onnxc_value> output_parts_;
  Array<Part> input_memory_;
  Array<Storage> output_memory_;
};

}  // namespace onnxc::runtime
