#include "compiler/frontend/inspect/summary.h"

#include <algorithm>
#include <chrono>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/repeats/greatest_first.h"
#include "compiler/frontend/repeats/operator_traits.h"

namespace onnxc::frontend {
namespace {

std::vector<OperatorCount> count_operators(const Model& model) {
  const FunctionIndex index(model.functions);
  std::map<std::pair<std::string, std::string>, int64_t> counts;
  const auto count = [&](const Graph& graph, int64_t runs) {
    for_each_node(graph, [&](const Node& node) {
      if (!index.find(node)) counts[{node.domain, node.op_type}] += runs;
    });
  };
  count(model.graph, 1);
  for (const Block& block : list_blocks(model)) count(model.functions[block.function].body, block.calls);
  std::vector<OperatorCount> operators;
  for (const auto& [name, nodes] : counts) operators.push_back({name.first, name.second, nodes});
  sort_greatest_first(operators, [](const OperatorCount& entry) { return entry.nodes; });
  return operators;
}

/// Follows constants through calls, to find those that each function reads.
class WeightTally {
 public:
  explicit WeightTally(const Model& model)
      : model_(model), index_(model.functions), by_function_(model.functions.size()) {
    Scope scope;
    visit(model.graph, scope);
  }

  [[nodiscard]] int64_t total() const { return bytes_of(all_); }
  [[nodiscard]] int64_t of_function(size_t position) const { return bytes_of(by_function_[position]); }

 private:
  /// A constant is known by the address of the initializer or node that defines it.
  using Weights = std::unordered_set<const void*>;
  using Scope = std::unordered_map<std::string_view, const void*>;

  [[nodiscard]] int64_t bytes_of(const Weights& weights) const {
    int64_t bytes = 0;
    for (const void* weight : weights) bytes += sizes_.at(weight);
    return bytes;
  }

  void define(Scope& scope, std::string_view name, const void* definition, const Tensor& tensor) {
    scope[name] = definition;
    sizes_[definition] = std::ssize(tensor.bytes());
  }

  void visit(const Graph& graph, Scope& scope) {
    for (const Initializer& initializer : graph.initializers)
      define(scope, initializer.name, &initializer, initializer.value);
    for (const Node& node : graph.nodes) {
      if (const auto constant = constant_value(node); constant && !node.outputs.empty()) {
        define(scope, node.outputs.front(), &node, *constant);
      } else if (const auto callee = index_.find(node)) {
        visit_call(node, *callee, scope);
      } else {
        note_reads(node, scope);
      }
      for (const Graph* subgraph : subgraphs(node)) visit(*subgraph, scope);
    }
  }

  void note_reads(const Node& node, Scope& scope) {
    for (const std::string& input : node.inputs) {
      const auto found = scope.find(input);
      if (found == scope.end()) continue;
      const void* weight = found->second;
      all_.insert(weight);
      for (const size_t function : active_) by_function_[function].insert(weight);
      if (is_standard(node, "Identity") && !node.outputs.empty()) scope[node.outputs.front()] = weight;
    }
  }

  void visit_call(const Node& call, size_t callee, const Scope& outer) {
    const Graph& body = model_.functions[callee].body;
    Scope scope;
    for (size_t i = 0; i < std::min(call.inputs.size(), body.inputs.size()); ++i) {
      if (const auto found = outer.find(call.inputs[i]); found != outer.end())
        scope[body.inputs[i].name] = found->second;
    }
    active_.push_back(callee);
    visit(body, scope);
    active_.pop_back();
  }

  const Model& model_;
  FunctionIndex index_;
  std::unordered_map<const void*, int64_t> sizes_;
  Weights all_;
  std::vector<Weights> by_function_;
  std::vector<size_t> active_;
};

double share(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

double ModelSummary::node_share(const BlockSummary& summary) const {
  return share(summary.block.nodes * summary.block.calls, distinct_nodes);
}

double ModelSummary::weight_share(const BlockSummary& summary) const {
  return share(summary.weight_bytes, weight_bytes);
}

ModelSummary summarize(Model model) {
  ModelSummary summary{
      .ir_version = model.ir_version,
      .producer = model.producer_name + (model.producer_version.empty() ? "" : " ") + model.producer_version,
      .opsets = model.opsets,
      .outputs = model.graph.outputs,
      .nodes = expanded_node_count(model),
      .operators = count_operators(model),
      .unsupported = unsupported_operators(model)};
  for (const ValueInfo* input : fed_inputs(model.graph)) summary.inputs.push_back(*input);
  const auto start = std::chrono::steady_clock::now();
  std::vector<Block> blocks = find_repeats(model, {.find_near_misses = true});
  summary.detection_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  summary.distinct_nodes = expanded_node_count(model);
  const WeightTally weights(model);
  summary.weight_bytes = weights.total();
  for (Block& block : blocks) {
    const int64_t bytes = weights.of_function(block.function);
    summary.blocks.push_back({std::move(block), bytes});
  }
  return summary;
}

}  // namespace onnxc::frontend
