#pragma once

#include <array>

#include "compiler/frontend/import/importer.h"

namespace onnxc::frontend {

/// A node that is translated in two ways, between which the run chooses. Side 0 is for when the condition holds.
struct Fork {
  /// A boolean scalar.
  ir::Value condition;
  /// Defines the node's outputs in a scope, and returns the position of the next node to translate there.
  std::function<size_t(Scope&, size_t side)> import_side;
  /// For messages, such as "with the then_branch".
  std::array<std::string, 2> side_names;
  /// Whether a side whose own nodes are invalid fails only the runs that take it.
  bool tolerates_faults = false;
  /// The side that fails the run if nothing else settles the rank of an output.
  std::optional<size_t> rare_side;
  /// A size that the condition compares with 1.
  std::optional<Dim> tested_size;
  /// Of the condition, if the graph gives it one.
  std::string_view condition_name;
};

/// Makes an If. Where its sides differ in rank, the nodes that follow go into both, until the ranks agree again. A side
/// that those nodes do not fit fails the runs that take it. Returns the position of the next node to translate.
size_t import_fork(Importer& importer, Scope& scope, const Graph& graph, size_t position, const Fork& fork);

size_t import_if(Importer& importer, Scope& scope, ops::Op& op, const Graph& graph, size_t position);

}  // namespace onnxc::frontend
