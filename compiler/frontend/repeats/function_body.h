#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "compiler/frontend/repeats/dataflow.h"

namespace onnxc::frontend {

/// One value or operation from each instance of a block.
using Column = std::vector<Id>;

/// What the instances of a block have in common, and what each must pass for the rest. It has no outputs yet, because
/// those depend on what the other blocks read.
struct FunctionBody {
  Graph graph;
  /// For each of the graph's inputs, the argument of each call.
  std::vector<Column> arguments;
  /// For each of the graph's nodes, the operation that it stands for in each instance.
  std::vector<Column> origins;
  /// The body's name for each result of the first instance's members.
  std::unordered_map<Id, std::string> inner_names;
};

/// `instances` must have equal Wirings. `leading_inputs`, values that the first instance reads, become the first
/// parameters; then come the run-time values, and last the weights.
FunctionBody build_body(const Dataflow& flow, const std::vector<std::vector<Id>>& instances,
                        std::span<const Id> leading_inputs);

}  // namespace onnxc::frontend
