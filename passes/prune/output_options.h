#pragma once

#include <string>
#include <vector>

namespace onnxc::passes {

/// The parts of the model's outputs that are wanted.
struct OutputOptions {
  /// The outputs to keep, in this order; all if empty.
  std::vector<std::string> names;
  /// The outputs of which only the last position is kept.
  std::vector<std::string> last_position;
  /// An input. Where it is zero, the outputs that have a value at each of its positions are zeros.
  std::string padding_mask;
};

}  // namespace onnxc::passes
