#pragma once

#include <unordered_set>

#include "passes/analysis/fixed_values.h"
#include "passes/analysis/weight_values.h"

namespace onnxc::passes {

/// Takes the division out of a Quantize that follows an integer product, by folding it into the constants before it:
///
///     quantize(sums * scale + bias, step)  =>  quantize(sums * (scale / step) + bias / step, 1)
///
/// That reaches through a ReLU or a clip, and through a residual sum of dequantized values. A value within a rounding
/// error of a tie may then go the other way, as the exact sums already let it. Any other Quantize keeps its division.
/// An object serves during one rewrite.
class Requantizing {
 public:
  Requantizing(FixedValues& fixed, const WeightValues& weights) : fixed_(fixed), weights_(weights) {}

  /// `sums * scale`, which is remembered as the result of an integer product.
  ir::Value scaled_sums(ir::Value sums, ir::Value scale);
  /// The replacement for `value`, or null.
  ir::Value fold(ir::Value value);

 private:
  /// Whether a value that is on its way to a Quantize comes from an integer product, and can take in a divisor.
  bool follows_product(ir::Value value);
  /// For a Dequantize of what fold() has made, where nothing else reads the bytes.
  [[nodiscard]] bool is_round_trip(ir::Value value) const;
  ir::Value divided(ir::Value value, ir::Value step);

  FixedValues& fixed_;
  const WeightValues& weights_;
  /// The factors of each scaled product.
  ir::ValueMap<std::pair<ir::Value, ir::Value>> products_;
  std::unordered_set<ir::Value, ir::ValueHash> folded_;
};

}  // namespace onnxc::passes
