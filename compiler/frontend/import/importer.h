#pragma once

#include <unordered_map>

#include "compiler/frontend/import/fork_budget.h"
#include "compiler/frontend/import/function_facts.h"
#include "compiler/frontend/import/import.h"
#include "compiler/frontend/import/instance.h"
#include "compiler/frontend/import/leading_slices.h"
#include "compiler/frontend/import/scope.h"
#include "compiler/frontend/ops/region.h"

namespace onnxc::frontend {

/// Translates graphs and calls. control_flow.h has the operators that hold graphs.
class Importer {
 public:
  Importer(const Model& model, bool is_untangled) : facts_(model), forks_(model, is_untangled) {}

  /// Defines the graph's inputs as `inputs`, of which there may be fewer, and gives its outputs.
  ops::Items import_graph(Scope& scope, const Graph& graph, const ops::Items& inputs);
  /// Translates the node at `position`, and returns the position of the next to translate: an If may take some along.
  size_t import_node(Scope& scope, const Graph& graph, size_t position);

  void warn(std::string warning) { warnings_.push_back(std::move(warning)); }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  [[nodiscard]] ForkBudget& forks() { return forks_; }
  [[nodiscard]] bool allows_optional_fork() const;
  [[nodiscard]] int64_t nodes_imported() const { return nodes_imported_; }

  /// Whether a loop of so many trips may still be unrolled. Nested ones would multiply without end.
  [[nodiscard]] bool claim_unrolled_trips(int64_t trips);
  /// As ops::make_loop, for a `body` that the loops around it may translate again.
  ir::Values make_loop(const Graph& body, ir::Value limit, ir::Value go, const ir::Values& initial,
                       const ops::BuildTrip& build);

 private:
  [[nodiscard]] ir::Origin origin_of(const Node& node, const Frame& frame) const;
  ops::Items import_call(Scope& scope, const Node& node, const Function& callee, const ir::Origin& origin);
  const Function& slice_in_caller(Scope& scope, const Function& callee, const Frame& frame, ops::Items& inputs);
  std::optional<ops::Items> call_instance(Scope& scope, const Function& callee, const Frame& frame,
                                          const ops::Items& inputs);
  Signature signature_of(const Function& callee, const ops::Items& inputs, ops::BoundAttributes attributes);
  std::optional<Instance> instantiate(ir::Module& module, const Signature& signature);

  FunctionFacts facts_;
  ForkBudget forks_;
  std::vector<std::string> warnings_;
  /// Holds nothing for a signature whose calls must be translated one by one.
  std::unordered_map<Signature, std::optional<Instance>, SignatureHash> instances_;
  std::unordered_map<const Function*, std::optional<LeadingSlices>> leading_slices_;
  /// Of the bodies inside the outermost loop that is being translated.
  std::unordered_map<const Graph*, ops::ChangingAxes> changing_axes_;
  int64_t unrolled_trips_ = 0;
  int loop_depth_ = 0;
  int depth_ = 0;
  int64_t nodes_imported_ = 0;
};

}  // namespace onnxc::frontend
