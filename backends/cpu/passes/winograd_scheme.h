#pragma once

#include <functional>

#include "compiler/ir/function.h"
#include "passes/pipeline/target_facts.h"

namespace onnxc::passes {

/// One of Winograd's ways to compute `tile` neighbouring outputs of a convolution of `taps` taps. Each transform is a
/// matrix, given by its entry at a row and a column.
struct WinogradScheme {
  using Matrix = std::function<double(int64_t, int64_t)>;

  int64_t tile = 0;
  int64_t taps = 3;
  Matrix input;    ///< span by span
  Matrix weights;  ///< span by taps
  Matrix output;   ///< tile by span
  /// For winograd_conv(): the batched product of the transformed input and weights.
  std::function<ir::Value(ir::Value, ir::Value)> multiply;

  // Costs, in cycles of one core.
  double products_per_lane = 0;  ///< In a cycle.
  double weight_bytes = 0;       ///< Of one transformed weight.
  double input_cycles = 0;       ///< To transform a vector of a square tile's inputs.
  double output_cycles = 0;      ///< Likewise for its outputs.

  [[nodiscard]] int64_t span() const { return tile + taps - 1; }
};

/// What a scheme does to a convolution.
struct WinogradGain {
  /// Those saved in a run, beyond a margin for the errors of the estimate. Negative if it is slower.
  double cycles = -1;
  double added_bytes = 0;
};

// In the functions that make a convolution, the input and the result, which has `shape`, are channels last.

/// For square tiles, with the transforms along both axes of a 2-D convolution.
WinogradGain winograd_gain(const WinogradScheme& scheme, const ir::Node& conv, const TargetFacts& target);
/// Whether the Conv node has a window that the scheme takes so, and would gain by it.
bool winograd_pays(const WinogradScheme& scheme, const ir::Node& conv, const TargetFacts& target);
/// As one PackedConv, for the float32 scheme of WinogradMatrices. The weights are as a Conv takes them.
ir::Value packed_winograd_conv(const WinogradScheme& scheme, const ir::Conv& op, ir::Value input, ir::Value weights,
                               bool are_fixed, const TargetFacts& target);
/// As formulas around a batched product, for any scheme. The weights are taps first.
ir::Value winograd_conv(const WinogradScheme& scheme, const ir::Conv& op, ir::Value input, ir::Value weights,
                        const Shape& shape);

/// With the transforms along one spatial axis of a convolution of any rank. A kernel that is longer than the scheme's
/// is cut into segments, which requires that the scheme has as many taps as its tile has outputs.
WinogradGain winograd_gain_along(int64_t axis, const WinogradScheme& scheme, const ir::Node& conv,
                                 const TargetFacts& target);
/// The weights are as a Conv takes them.
ir::Value winograd_conv_along(int64_t axis, const WinogradScheme& scheme, ir::Conv op, ir::Value input,
                              ir::Value weights, const Shape& shape);

}  // namespace onnxc::passes
