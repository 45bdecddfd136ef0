#pragma once

#include <optional>
#include <vector>

#include "tools/verify/reduce.h"
#include "tools/verify/verify.h"

// What a compiled model must give, and how closely.
//
// Rounded weights change results by far more than most faults do, so no tolerance can allow for them. The interpreter
// runs with the same rounded weights instead. Which weights are rounded, and what has been folded into them, depends on
// the passes before the rounding. So those run first, and the interpreter checks that they have changed nothing.
//
// Activations are rounded too: by a product with quantized weights, and in float16 models. Those errors cannot be
// repeated, since one value that rounds the other way changes all that follow. Their size is measured, and widens the
// tolerance.

namespace onnxc::driver {

/// For each output of a model; nothing for one that is not checked.
using ExpectedOutputs = std::vector<std::optional<StoredValue>>;

/// Whether this is the pass that rounds weights.
bool rounds_weights(const passes::Pass& pass);

class Expectation {
 public:
  /// `outputs` are right for the model as it is written. `options` and `pipeline` are those of the compile.
  /// `example` must outlive this.
  Expectation(const Example& example, ExpectedOutputs outputs, CompileOptions options, passes::Pipeline pipeline,
              Tolerance tolerance);

  /// Expects the results with rounded weights, if the pipeline rounds any.
  void allow_for_rounded_weights();

  [[nodiscard]] const ExpectedOutputs& outputs() const { return outputs_; }
  /// One for each output that is checked.
  std::vector<VerifiedValue> check(const std::vector<StoredValue>& results);

 private:
  /// Imports the example as the compile does, runs the first `pass_count` passes and then `edit`, and interprets it.
  /// Gives nothing if `edit` changes nothing, or if the inputs do not fit.
  [[nodiscard]] std::optional<std::vector<StoredValue>> interpret_after(
      std::string_view stage, size_t pass_count, const std::function<bool(ir::Module&)>& edit = {}) const;
  const std::vector<StoredValue>& with_rounded_weights();
  /// Returns false if there is no more to measure.
  bool measure_rounded_activations();

  const Example& example_;
  ExpectedOutputs outputs_;
  CompileOptions options_;
  /// Ends with the pass that rounds weights, or is empty.
  passes::Pipeline pipeline_;
  std::vector<Tolerance> tolerances_;
  std::vector<std::optional<double>> rounding_effects_;
  std::optional<std::vector<StoredValue>> with_rounded_weights_;
  int samples_ = 0;
};

}  // namespace onnxc::driver
