#pragma once

#include "passes/prune/rows.h"

namespace onnxc::passes {

/// A node that only picks rows of one operand: a Slice, a Gather, or a formula that looks up whole rows.
struct Selection {
  const ir::Node* node = nullptr;
  size_t operand = 0;
  Rows rows;
  /// The sizes of the indices afterwards.
  Shape picked;

  [[nodiscard]] ir::Value source() const { return node->operand(operand); }
  /// Adds the tables, and the checks that the node would make, to its function.
  [[nodiscard]] RowChoice make_choice() const;
  /// The node's result, from the chosen rows of its source.
  [[nodiscard]] ir::Value finish(ir::Value chosen) const;
};

/// A slice of several axes gives one for each.
std::vector<Selection> selections_by(const ir::Node& node);

}  // namespace onnxc::passes
