#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/frontend/import/unsupported.h"
#include "compiler/frontend/model.h"
#include "compiler/frontend/repeats/find_repeats.h"

namespace onnxc::frontend {

struct OperatorCount {
  std::string domain;
  std::string op_type;
  int64_t nodes = 0;
};

struct BlockSummary {
  Block block;
  /// The constants that any of its calls reads, each once.
  int64_t weight_bytes = 0;
};

/// What `inspect` says about a model. Nodes are counted with calls expanded.
struct ModelSummary {
  int64_t ir_version = 0;
  std::string producer;
  std::vector<Opset> opsets;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  /// Without Constant and Identity nodes, like Block::nodes.
  int64_t nodes = 0;
  int64_t weight_bytes = 0;
  /// The nodes that are left once common subexpressions are merged, of which the blocks have their shares.
  int64_t distinct_nodes = 0;
  /// The most frequent first.
  std::vector<OperatorCount> operators;
  std::vector<UnsupportedOperator> unsupported;
  std::vector<BlockSummary> blocks;
  double detection_seconds = 0;

  /// Between 0 and 1.
  [[nodiscard]] double node_share(const BlockSummary& summary) const;
  [[nodiscard]] double weight_share(const BlockSummary& summary) const;
};

/// Looks for repeats as a compile would.
ModelSummary summarize(Model model);

std::string to_json(const ModelSummary& summary);

}  // namespace onnxc::frontend
