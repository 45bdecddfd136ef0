#include "compiler/frontend/import/function_facts.h"

#include <algorithm>

#include "compiler/frontend/ops/table.h"

namespace onnxc::frontend {
namespace {

/// Below this, a block is about one fused kernel, which is shared by its structure anyway.
constexpr int64_t fewest_shared_nodes = 8;
/// Two convolutions are a whole block of a convolutional network, however few nodes join them.
constexpr int64_t fewest_shared_convolutions = 2;

bool reads_only_shape(const Node& node) {
  return node.domain.empty() && (node.op_type == "Shape" || node.op_type == "Size");
}

}  // namespace

FunctionFacts::FunctionFacts(const Model& model)
    : model_(&model), index_(model.functions), sizes_(model.functions.size()) {
  for (const size_t position : callees_first(model)) measure(model.functions[position].body, sizes_[position]);
  Size whole;
  measure(model.graph, whole);
  find_body_names();
}

void FunctionFacts::find_body_names() {
  std::vector<bool> is_reordered;
  for (const Function& function : model_->functions) {
    std::vector<std::string>& names = body_names_.emplace_back();
    for (const Node& node : function.body.nodes) {
      if (node.replaced_nodes.empty() && node.op_type != "Constant") names.push_back(display_name(node));
      names.insert(names.end(), node.replaced_nodes.begin(), node.replaced_nodes.end());
    }
    is_reordered.push_back(
        std::ranges::any_of(function.body.nodes, [](const Node& node) { return !node.replaced_nodes.empty(); }));
  }
  // Outlining inside a body may have changed its order. The call that the body was made from has the old one.
  const auto note_call = [&](const Node& node) {
    const std::optional<size_t> position = node.replaced_nodes.empty() ? std::nullopt : index_.find(node);
    if (!position || !is_reordered[*position]) return;
    std::vector<std::string>& names = body_names_[*position];
    if (std::ranges::count(node.replaced_nodes, names.front()) > 0) names = node.replaced_nodes;
  };
  for_each_node(model_->graph, note_call);
  for (const Function& function : model_->functions) for_each_node(function.body, note_call);
}

ir::Origin::Renaming FunctionFacts::renaming_for(const Node& call) const {
  const std::vector<std::string>& names = body_names_[index_.find(call).value()];
  ir::Origin::Renaming renaming;
  if (names.size() != call.replaced_nodes.size()) return renaming;
  for (size_t k = 0; k < names.size(); ++k) renaming.emplace(names[k], call.replaced_nodes[k]);
  return renaming;
}

void FunctionFacts::measure(const Graph& graph, Size& size) {
  for_each_node(graph, [&](const Node& node) {
    Size added = {.nodes = node.op_type == "Constant" ? 0 : 1, .heavy_nodes = node.op_type == "Conv" ? 1 : 0};
    if (const auto position = index_.find(node)) {
      ++sizes_[*position].call_sites;
      added = sizes_[*position];
    }
    size.nodes = std::min(size.nodes + std::max<int64_t>(added.nodes, index_.find(node) ? 1 : 0), fewest_shared_nodes);
    size.heavy_nodes = std::min(size.heavy_nodes + added.heavy_nodes, fewest_shared_convolutions);
  });
}

const Function* FunctionFacts::callee(const Node& node) const {
  const std::optional<size_t> position = index_.find(node);
  return position ? &model_->functions[*position] : nullptr;
}

bool FunctionFacts::is_small(const Function& function) const {
  return size_of(function).nodes < fewest_shared_nodes && size_of(function).heavy_nodes < fewest_shared_convolutions;
}

void FunctionFacts::find_knowable(const Graph& graph, Names& knowable) const {
  for (const Initializer& initializer : graph.initializers) knowable.insert(initializer.name);
  for (const Node& node : graph.nodes) {
    for (const Graph* subgraph : subgraphs(node)) find_knowable(*subgraph, knowable);
    const bool from_known = std::ranges::all_of(
        node.inputs, [&](const std::string& name) { return name.empty() || knowable.contains(name); });
    if (from_known || reads_only_shape(node) || callee(node)) knowable.insert(node.outputs.begin(), node.outputs.end());
  }
}

void FunctionFacts::find_needed(const Graph& graph, const Function& owner, const Names& knowable, Names& needed) {
  const auto need = [&](std::string_view name) {
    if (knowable.contains(name)) needed.insert(name);
  };
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const bool feeds_need =
        std::ranges::any_of(node->outputs, [&](const std::string& name) { return needed.contains(name); });
    for (const Graph* subgraph : subgraphs(*node)) {
      for (const ValueInfo& output : subgraph->outputs) {
        if (feeds_need) need(output.name);
      }
      find_needed(*subgraph, owner, knowable, needed);
    }
    std::vector<bool> deciding(node->inputs.size(), false);
    const int64_t opset = opset_version(owner.opsets, node->domain).value_or(0);
    if (const Function* inner = callee(*node)) {
      for (size_t k = 0; k < deciding.size(); ++k) deciding[k] = knowable.contains(node->inputs[k]);
      deciding = deciding_arguments(*inner, deciding);
    } else if (const ops::Operator* entry = ops::operator_table().find(node->domain, node->op_type, opset)) {
      for (size_t k = 0; k < deciding.size(); ++k) deciding[k] = std::ranges::count(entry->shape_inputs, k) > 0;
    }
    for (size_t k = 0; k < deciding.size(); ++k) {
      if (deciding[k] || (feeds_need && !reads_only_shape(*node))) need(node->inputs[k]);
    }
  }
}

const std::vector<bool>& FunctionFacts::deciding_arguments(const Function& function, const std::vector<bool>& known) {
  if (const auto found = deciding_.find({&function, known}); found != deciding_.end()) return found->second;
  const size_t count = std::min(known.size(), function.body.inputs.size());
  Names knowable;
  for (size_t k = 0; k < function.body.inputs.size(); ++k) {
    if (k >= count || known[k]) knowable.insert(function.body.inputs[k].name);
  }
  find_knowable(function.body, knowable);
  Names needed;
  find_needed(function.body, function, knowable, needed);
  std::vector<bool> deciding(known.size(), false);
  for (size_t k = 0; k < count; ++k) deciding[k] = needed.contains(function.body.inputs[k].name);
  return deciding_.emplace(std::pair(&function, known), std::move(deciding)).first->second;
}

}  // namespace onnxc::frontend
