#pragma once

#include <functional>

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// One of Winograd's ways to compute a square tile of a 3 by 3 convolution. Each transform is a matrix that is applied
/// along both axes, given by its entry at a row and a column.
struct WinogradScheme {
  using Matrix = std::function<double(int64_t, int64_t)>;
  static constexpr int64_t taps = 3;

  int64_t tile = 0;
  Matrix input;    ///< span by span
  Matrix weights;  ///< span by taps
  Matrix output;   ///< tile by span
  /// The batched product of the transformed input and weights.
  std::function<ir::Value(ir::Value, ir::Value)> multiply;

  // Costs on Zen 3, in cycles of one core.
  double products_per_lane = 0;  ///< In a cycle.
  double weight_bytes = 0;       ///< Of one transformed weight.
  double input_cycles = 0;       ///< To transform a vector of a tile's inputs.
  double output_cycles = 0;      ///< Likewise for its outputs.

  [[nodiscard]] int64_t span() const { return tile + taps - 1; }
};

/// Whether the Conv node has a window that the scheme takes, and would gain by it.
bool winograd_pays(const WinogradScheme& scheme, const ir::Node& conv, const TargetFacts& target);

/// The input and the result, which has `shape`, are channels last, and the weights taps first.
ir::Value winograd_conv(const WinogradScheme& scheme, const ir::Conv& op, ir::Value input, ir::Value weights,
                        const Shape& shape);

}  // namespace onnxc::passes
