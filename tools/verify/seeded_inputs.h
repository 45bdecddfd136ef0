#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "tools/verify/reference.h"

namespace onnxc::driver {

/// Guesses at the inputs that are not `given`, the most telling first; a model may reject any of them. `module` is as
/// imported. Floats lie between -1 and 1, indices within the table that they index, and masks are mostly ones.
/// The guesses differ in the sizes of open dimensions, and in whether other integers are 1 or just small.
class SeededInputs {
 public:
  SeededInputs(const ir::Module& module, std::vector<std::optional<StoredValue>> given, uint64_t seed);

  /// Nothing once all guesses have been made. Throws UserError unless all strings and containers are given.
  std::optional<std::vector<StoredValue>> next();

 private:
  const ir::Module& module_;
  std::vector<std::optional<StoredValue>> given_;
  uint64_t seed_;
  size_t guess_ = 0;
  std::vector<std::vector<Tensor>> earlier_;
};

}  // namespace onnxc::driver
