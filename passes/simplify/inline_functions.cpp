#include "passes/simplify/inline_functions.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/ir/classify.h"
#include "passes/analysis/call_sites.h"
#include "passes/pipeline/matcher.h"

namespace onnxc::passes {
namespace {

/// A spelled-out norm or activation has about ten nodes. A block of a network has several contractions.
constexpr int most_work_nodes = 12;
constexpr int most_contractions = 1;
/// An imputer, a scaler and a clip, with their constants.
constexpr int64_t most_nodes_of_column = 32;

bool is_small(const ir::Function& function) {
  int work_nodes = 0;
  int contractions = 0;
  for (const auto& node : function.nodes()) {
    if (node->as<ir::Check>() != nullptr || is_literal(node->result()) || is_view(node->result())) continue;
    if (is_control(node->operation())) return false;
    ++work_nodes;
    if (ir::is_any_of<ir::MatMul, ir::Conv>(node->operation())) ++contractions;
  }
  return work_nodes <= most_work_nodes && contractions <= most_contractions;
}

/// Element-wise work on single columns of a table, which merge-columns can vectorize only across the calls.
bool maps_columns(const ir::Function& function) {
  const auto is_column = [](ir::Value value) { return std::ranges::count(value.shape(), Dim(1)) + 1 >= value.rank(); };
  return std::ranges::all_of(function.results(),
                             [](ir::Value value) { return value.rank() > 1 && value.dim(-1) == 1; }) &&
         std::ssize(function.nodes()) <= most_nodes_of_column * std::ssize(function.results()) &&
         std::ranges::all_of(function.nodes(), [&](const auto& node) {
           using namespace ir;
           return is_any_of<Constant, Dims, Map, Gather, Slice, Reshape>(node->operation()) &&
                  is_column(node->result());
         });
}

}  // namespace

bool inline_functions(ir::Module& module) {
  const auto sites = find_call_sites(module);
  std::unordered_set<const ir::Function*> to_inline;
  const auto inlined_callee = [&](const ir::Node& node) {
    const auto* call = node.as<ir::Call>();
    return call != nullptr && to_inline.contains(call->callee) ? call->callee : nullptr;
  };
  bool changed = false;
  // Callees come first. A small one holds no calls, so inlining never adds to the sites of another function.
  for (ir::Function* function : module.functions()) {
    if (std::ranges::any_of(function->nodes(), [&](const auto& node) { return inlined_callee(*node) != nullptr; })) {
      changed |= function->rewrite([&](const ir::Node& node) -> std::optional<ir::Values> {
        const ir::Function* callee = inlined_callee(node);
        if (callee == nullptr) return std::nullopt;
        return inline_body(*function, *callee, node.operands(), call_among(node.origins()));
      });
    }
    if (sites.contains(function) && (sites.at(function).size() == 1 || is_small(*function) || maps_columns(*function)))
      to_inline.insert(function);
  }
  module.remove_unused_functions();
  return changed;
}

}  // namespace onnxc::passes
