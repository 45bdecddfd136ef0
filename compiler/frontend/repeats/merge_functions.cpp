#include "compiler/frontend/repeats/merge_functions.h"

#include <unordered_map>

#include "compiler/frontend/function_index.h"
#include "compiler/frontend/repeats/structure_keys.h"

namespace onnxc::frontend {
namespace {

class Merger {
 public:
  explicit Merger(Model& model) : model_(model), index_(model.functions), kept_as_(model.functions.size()) {}

  bool run() {
    StructureKeys keys;
    std::unordered_map<std::string, size_t> by_key;
    for (const size_t position : callees_first(model_)) {
      Function& function = model_.functions[position];
      if (merged_) {
        redirect_calls(function.body.nodes, function.opsets);
        Node defaults{.attributes = std::move(function.default_attributes)};
        edit_subgraphs(defaults, [&](Graph& graph) { redirect_calls(graph.nodes, function.opsets); });
        function.default_attributes = std::move(defaults.attributes);
      }
      kept_as_[position] = by_key.try_emplace(keys.function_key(function), position).first->second;
      merged_ = merged_ || kept_as_[position] != position;
    }
    if (!merged_) return false;
    redirect_calls(model_.graph.nodes, model_.opsets);
    std::vector<Function> kept;
    for (size_t position = 0; position < kept_as_.size(); ++position) {
      if (kept_as_[position] == position) kept.push_back(std::move(model_.functions[position]));
    }
    model_.functions = std::move(kept);
    return true;
  }

 private:
  void redirect_calls(std::vector<Node>& nodes, std::vector<Opset>& opsets) {
    for (Node& node : nodes) {
      edit_subgraphs(node, [&](Graph& subgraph) { redirect_calls(subgraph.nodes, opsets); });
      const auto callee = index_.find(node);
      if (!callee || kept_as_[*callee] == *callee) continue;
      const Function& kept = model_.functions[kept_as_[*callee]];
      node.domain = kept.domain;
      node.op_type = kept.name;
      node.overload = kept.overload;
      if (!opset_version(opsets, kept.domain)) {
        opsets.push_back({kept.domain, opset_version(model_.opsets, kept.domain).value_or(1)});
      }
    }
  }

  Model& model_;
  FunctionIndex index_;
  std::vector<size_t> kept_as_;
  bool merged_ = false;
};

}  // namespace

bool merge_identical_functions(Model& model) { return model.functions.size() > 1 && Merger(model).run(); }

}  // namespace onnxc::frontend
