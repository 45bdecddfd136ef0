#pragma once

#include "backends/runtime/arguments.h"
#include "backends/runtime/executor.h"

namespace onnxc::runtime {

/// Checks what a caller passes, and gives it to an executor.
class Session {
 public:
  explicit Session(const Program& program)
      : program_(program),
        inputs_("input", program.inputs, program.input_infos),
        outputs_("output", program.outputs, program.output_infos),
        executor_(program) {}
  onnxc_status start(int64_t threads, onnxc_error* error);

  /// Without `run`, it only describes the outputs.
  onnxc_status call(bool run, const onnxc_value* inputs, size_t input_count, onnxc_value* outputs, size_t output_count,
                    onnxc_error* error);

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] Executor& executor() { return executor_; }
  [[nodiscard]] const Executor& executor() const { return executor_; }

 private:
  onnxc_status execute(onnxc_error* error);
  void describe_outputs(bool after_run);
  onnxc_status accept_input(size_t position, onnxc_error* error);
  onnxc_status refuse_input(size_t position, const char* detail, onnxc_error* error) const;
  onnxc_status place_input(size_t position, onnxc_error* error);
  onnxc_status place_output(size_t position, onnxc_error* error);
  onnxc_status refuse_overlaps(size_t output, onnxc_error* error);

  const Program& program_;
  Arguments inputs_;
  Arguments outputs_;
  Array<Storage> output_storage_;
  Array<int64_t> output_shapes_;
  Executor executor_;
};

}  // namespace onnxc::runtime
