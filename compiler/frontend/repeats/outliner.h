#pragma once

#include <string>
#include <vector>

#include "compiler/frontend/names.h"
#include "compiler/frontend/repeats/dataflow.h"

namespace onnxc::frontend {

/// Parts of a graph that are to become calls to one function.
struct Group {
  /// Lists of operations that do not float, each in topological order, with equal Wirings.
  std::vector<std::vector<Id>> instances;
  /// If empty, the instances' scope names the function.
  std::string name;
  /// For a single instance: the values that come first among the function's inputs and outputs.
  std::vector<Id> leading_inputs;
  std::vector<Id> leading_outputs;
};

struct Outlined {
  Graph graph;
  /// One for each group.
  std::vector<Function> functions;
};

/// The graph of `flow` with a call in place of each instance. No operation may be in two instances. The functions are
/// written in `opsets`, and take their names from `function_names`. Throws UserError, naming the edges, if a path
/// leaves an instance and comes back.
Outlined outline(const Dataflow& flow, const std::vector<Group>& groups, const std::vector<Opset>& opsets,
                 NamePool& function_names);

/// The names that the functions in the domain of outlined blocks have taken.
NamePool outlined_function_names(const Model& model);

/// Adds the domain of outlined blocks to `opsets`, unless it is there.
void import_outlined_domain(std::vector<Opset>& opsets);

}  // namespace onnxc::frontend
