#pragma once

#include <unordered_map>

#include "compiler/frontend/import/function_facts.h"
#include "compiler/frontend/import/import.h"
#include "compiler/frontend/import/instance.h"
#include "compiler/frontend/import/scope.h"

namespace onnxc::frontend {

/// Translates graphs and calls. control_flow.h has the operators that hold graphs.
class Importer {
 public:
  Importer(const Model& model, Warn warn) : facts_(model), warn_(std::move(warn)) {}

  /// Defines the graph's inputs as `inputs`, of which there may be fewer, and gives its outputs.
  ops::Items import_graph(Scope& scope, const Graph& graph, const ops::Items& inputs);
  /// Translates the node at `position`, and returns the position of the next to translate: an If may take some along.
  size_t import_node(Scope& scope, const Graph& graph, size_t position);

  void warn(const std::string& warning) const {
    if (warn_) warn_(warning);
  }
  /// Forks translate nodes twice, and so may take exponential time. Those that are optional stop at a limit.
  void count_copied_node() { ++nodes_copied_; }
  [[nodiscard]] bool may_copy_nodes() const;

 private:
  [[nodiscard]] ir::Origin origin_of(const Node& node, const Frame& frame) const;
  ops::Items import_call(Scope& scope, const Node& node, const Function& callee, const ir::Origin& origin);
  Signature signature_of(const Function& callee, const ops::Items& inputs, ops::BoundAttributes attributes);
  std::optional<Instance> instantiate(ir::Module& module, const Signature& signature);

  FunctionFacts facts_;
  Warn warn_;
  /// Holds nothing for a signature whose calls must be translated one by one.
  std::unordered_map<Signature, std::optional<Instance>, SignatureHash> instances_;
  int depth_ = 0;
  int64_t nodes_imported_ = 0;
  int64_t nodes_copied_ = 0;
};

}  // namespace onnxc::frontend
