#pragma once

#include "compiler/frontend/ops/common.h"

namespace onnxc::frontend::ops {

/// Decision trees, whichever operator they came from.
struct Forest {
  /// In the order of TreeEnsemble's numbers for them.
  enum class Test : uint8_t { at_most, below, at_least, above, equal, unequal, member, leaf };

  struct TreeNode {
    Test test = Test::leaf;
    int64_t feature = 0;
    double threshold = 0;
    std::vector<double> members;
    bool true_if_missing = false;
    int64_t if_true = 0;
    int64_t if_false = 0;
  };

  struct Vote {
    int64_t leaf = 0;
    int64_t target = 0;
    double weight = 0;
  };

  /// [batch, targets]: the combined votes of the leaves that each row of features reaches, or 0 where there are none.
  /// Throws UserError unless the nodes form trees.
  [[nodiscard]] Value evaluate(Value features, int64_t targets, ReduceKind combine) const;

  std::vector<TreeNode> nodes;
  Ints roots;
  std::vector<Vote> votes;
};

}  // namespace onnxc::frontend::ops
