#pragma once

#include <unordered_map>

#include "compiler/ir/ops.h"

namespace onnxc::passes {

/// Recovers the indices at which a formula reads its operands from the positions of its loads. Dividing a position by
/// the extents simplifies only if each index is seen to be in range, and for a window over padding or a part of a
/// concatenation that follows only from the selects around the load.
class LoadIndices {
 public:
  explicit LoadIndices(const ir::Expr& formula);

  /// `load` is one of the formula's with a symbolic position, and `shape` has as many elements as its operand.
  /// The indices are right wherever the load happens.
  [[nodiscard]] std::vector<Dim> of(const ir::Expr& load, const Shape& shape) const;

 private:
  /// For each part, sizes that are not negative whenever it is evaluated.
  std::unordered_map<ir::Expr, std::vector<Dim>, ir::ExprHash> facts_;
};

}  // namespace onnxc::passes
